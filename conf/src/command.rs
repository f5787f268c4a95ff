//! The configs behind `turnpike serve` and `turnpike proxy`, built by the same loader as any other.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::{
    document::{Data, Entry, Value},
    files::Files,
    load,
    model::{Action, Address, Config, FileRef, IfMissing, ListenAddress, Symlinks},
    read::Context,
    report::Report,
    source::Origin,
};

/// Where the one site of a command listens.
#[derive(Clone, Copy)]
pub struct CommandSite<'a> {
    /// The address for plain HTTP.
    pub listen: Option<&'a str>,
    /// The address for HTTPS, with automatic certificates for `hosts`.
    pub listen_tls: Option<&'a str>,
    /// The site's hosts. Empty for a default site.
    pub hosts: &'a [String],
    /// Overrides the default of `server.state_dir`.
    pub state_dir: Option<&'a Path>,
}

/// Converts an address for plain HTTP.
impl<'a> From<&'a str> for CommandSite<'a> {
    fn from(listen: &'a str) -> Self {
        Self { listen: Some(listen), listen_tls: None, hosts: &[], state_dir: None }
    }
}

/// Builds a config that serves the files in `dir` with listings, and revalidates its cache on every request.
pub fn serve<'a>(dir: &Path, site: impl Into<CommandSite<'a>>, symlinks: Symlinks) -> Result<(Config, Report), Report> {
    let context = Context::new(Path::new(""))?;
    let root: Arc<Path> = context.base.join(dir).components().collect::<PathBuf>().into();
    if let Err(error) = fs::read_dir(&root) {
        context.error(Origin::default(), format!("cannot serve {}: {error}", dir.display()), "");
    }
    // The directory is set after loading, because its name may not be valid UTF-8.
    let symlinks = text(if symlinks == Symlinks::Inside { "inside" } else { "follow" });
    let route = table([("root", text("/")), ("listing", text("true")), ("symlinks", symlinks)]);
    let server = table([("file_cache", table([("check_every", text("0s"))]))]);
    let (mut config, report) = build(context, ("server", server), site.into(), route)?;
    config.sites[0].routes[0].action = Action::Files { root: root.into(), if_missing: IfMissing::NotFound };
    // Accept only local host names. Otherwise any web page could read the directory by DNS rebinding.
    for listener in &mut config.listeners {
        listener.hosts.local_only = matches!(listener.address, ListenAddress::Tcp(own) if own.ip().is_loopback());
    }
    Ok((config, report))
}

/// Builds a config that proxies every request to one of these addresses.
pub fn proxy<'a>(upstreams: &[String], site: impl Into<CommandSite<'a>>) -> Result<(Config, Report), Report> {
    let servers = value(Data::List(upstreams.iter().map(|address| text(address)).collect()));
    let upstream = table([("app", table([("servers", servers)]))]);
    let route = table([("proxy", text("app"))]);
    let (config, mut report) = build(Context::new(Path::new(""))?, ("upstream", upstream), site.into(), route)?;
    let is_own = |address| config.listeners.iter().any(|listener| connects_to(address, &listener.address));
    let Some(own) = config.upstreams[0].servers.iter().find(|server| is_own(&server.address)) else {
        return Ok((config, report));
    };
    let message = format!("{} is where this proxy itself would listen; give --listen another address", own.address);
    report.push(config.error(Origin::default(), message));
    Err(report)
}

/// Whether a connection to `address` would reach `listener`, as far as that is known without a DNS lookup.
fn connects_to(address: &Address, listener: &ListenAddress) -> bool {
    let target: SocketAddr = match address {
        Address::Ip(address) => *address,
        Address::Name(host, port) if host == "localhost" => (Ipv4Addr::LOCALHOST, *port).into(),
        Address::Name(..) => return false,
        Address::Unix(path) => return matches!(listener, ListenAddress::Unix(own) if own == path),
    };
    let is_local_at = |port| target.ip().is_loopback() && target.port() == port;
    match listener {
        ListenAddress::Any(port) => is_local_at(*port),
        ListenAddress::Tcp(own) if own.ip().is_unspecified() => {
            own.is_ipv4() == target.is_ipv4() && is_local_at(own.port())
        }
        ListenAddress::Tcp(own) => *own == target,
        ListenAddress::Unix(_) => false,
    }
}

/// Loads a config of one site with one route, and the top-level table `other`.
fn build(context: Context, other: (&str, Value), site: CommandSite, route: Value) -> Result<(Config, Report), Report> {
    let hosts = (!site.hosts.is_empty()).then(|| value(Data::List(site.hosts.iter().map(|host| text(host)).collect())));
    let keys = [
        ("hosts", hosts),
        ("listen", site.listen.map(text)),
        ("listen_tls", site.listen_tls.map(text)),
        ("tls", site.listen_tls.map(|_| text("auto"))),
        ("route", Some(route)),
    ];
    let keys = table(keys.into_iter().filter_map(|(key, value)| Some((key, value?))));
    let (mut config, report) = load::build(context, &Files::from(table([other, ("site", keys)])))?;
    if let Some(dir) = site.state_dir {
        config.server.state_dir = Some(FileRef { path: dir.into(), origin: Origin::default() });
    }
    Ok((config, report))
}

fn table<'a>(entries: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    let entry = |(key, value): (&str, Value)| Entry { key: key.into(), origin: Origin::default(), value };
    value(Data::Table(entries.into_iter().map(entry).collect()))
}

fn text(text: &str) -> Value {
    value(Data::Text(text.to_owned().into()))
}

fn value(data: Data) -> Value {
    Value { origin: Origin::default(), data }
}
