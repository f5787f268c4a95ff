//! The configs behind `turnpike serve` and `turnpike proxy`, built by the same loader as any other.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
};

use crate::{
    document::{Data, Entry, Value},
    files::Files,
    load,
    model::{Action, Address, Config, IfMissing, ListenAddress, Symlinks},
    read::Context,
    report::Report,
    source::Origin,
};

/// Builds a config that serves the files in `dir` with listings, and revalidates its cache on every request.
pub fn serve(dir: &Path, listen: &str, symlinks: Symlinks) -> Result<(Config, Report), Report> {
    let context = Context::new(Path::new(""))?;
    let root = context.base.join(dir).components().collect::<PathBuf>().into();
    if let Err(error) = fs::read_dir(&root) {
        context.error(Origin::default(), format!("cannot serve {}: {error}", dir.display()), "");
    }
    // The directory is set after loading, because its name may not be valid UTF-8.
    let symlinks = text(if symlinks == Symlinks::Inside { "inside" } else { "follow" });
    let route = table([("root", text("/")), ("listing", text("true")), ("symlinks", symlinks)]);
    let server = table([("file_cache", table([("check_every", text("0s"))]))]);
    let (mut config, report) = build(context, table([("server", server), ("site", site(listen, route))]))?;
    config.sites[0].routes[0].action = Action::Files { root, if_missing: IfMissing::NotFound };
    // Accept only local host names. Otherwise any web page could read the directory by DNS rebinding.
    for listener in &mut config.listeners {
        listener.hosts.local_only = matches!(listener.address, ListenAddress::Tcp(own) if own.ip().is_loopback());
    }
    Ok((config, report))
}

/// Builds a config that proxies every request to one of these addresses.
pub fn proxy(upstreams: &[String], listen: &str) -> Result<(Config, Report), Report> {
    let servers = value(Data::List(upstreams.iter().map(|address| text(address)).collect()));
    let upstream = table([("app", table([("servers", servers)]))]);
    let site = site(listen, table([("proxy", text("app"))]));
    let (config, mut report) = build(Context::new(Path::new(""))?, table([("upstream", upstream), ("site", site)]))?;
    let listener = &config.listeners[0].address;
    let Some(own) = config.upstreams[0].servers.iter().find(|server| connects_to(&server.address, listener)) else {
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

fn build(context: Context, main: Value) -> Result<(Config, Report), Report> {
    load::build(context, &Files::from(main))
}

fn site(listen: &str, route: Value) -> Value {
    table([("listen", text(listen)), ("route", route)])
}

fn table<const N: usize>(entries: [(&str, Value); N]) -> Value {
    value(Data::Table(entries.map(|(key, value)| Entry { key: key.into(), origin: Origin::default(), value }).into()))
}

fn text(text: &str) -> Value {
    value(Data::Text(text.to_owned().into()))
}

fn value(data: Data) -> Value {
    Value { origin: Origin::default(), data }
}
