//! Chooses where `turnpike serve` and `turnpike proxy` listen, and describes that to the user.

use std::{
    io::{self, ErrorKind},
    net::{Ipv4Addr, TcpListener},
    path::{self, PathBuf},
};

use conf::{CommandSite, Config, Issuer, ListenAddress, host_address, is_within};
use serde::{Deserialize, Serialize};

use crate::cli::Listen;

/// What `--host` adds to the arguments.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Https {
    hosts: Vec<String>,
    /// Whether port 80 answers challenges and redirects.
    has_port_80: bool,
    state_dir: Option<PathBuf>,
}

/// Returns the address to listen on, and the settings for HTTPS if there is a `--host`.
///
/// A name that only this machine resolves is served on loopback, and on port 8443 if this user may not bind 443.
pub fn choose(Listen { address, hosts, state_dir }: Listen) -> io::Result<(String, Option<Https>)> {
    if hosts.is_empty() {
        return Ok((address.unwrap_or("127.0.0.1:8080".into()), None));
    }
    let names: Vec<_> = hosts.iter().map(|host| host.trim_end_matches('.').to_ascii_lowercase()).collect();
    let is_loopback = names.iter().all(|name| match host_address(name) {
        Some(address) => address.is_loopback(),
        None => is_within(name, "localhost") || is_within(name, "test"),
    });
    let is_public = names.iter().any(|name| Issuer::of(name) == Issuer::Acme);
    let has_port_80 = is_public && address.is_none();
    let address = address.unwrap_or_else(|| {
        let is_denied = |error: io::Error| error.kind() == ErrorKind::PermissionDenied;
        let port =
            if !is_public && TcpListener::bind((Ipv4Addr::LOCALHOST, 443)).is_err_and(is_denied) { 8443 } else { 443 };
        let interface = match names.iter().find(|name| host_address(name).is_some()) {
            _ if !is_loopback => String::new(),
            Some(name) if name.contains(':') => "[::1]".into(),
            name => name.cloned().unwrap_or("127.0.0.1".into()),
        };
        format!("{interface}:{port}")
    });
    Ok((address, Some(Https { hosts, has_port_80, state_dir: state_dir.map(path::absolute).transpose()? })))
}

/// Returns the site for the result of [`choose`].
pub fn site<'a>(listen: &'a str, https: Option<&'a Https>) -> CommandSite<'a> {
    https.map_or(listen.into(), |https| CommandSite {
        listen: https.has_port_80.then_some(":80"),
        listen_tls: Some(listen),
        hosts: &https.hosts,
        state_dir: https.state_dir.as_deref(),
    })
}

/// Returns the URL of a site with `--host`.
pub fn https_url(config: &Config) -> Option<String> {
    let host = config.sites.first()?.hosts.first()?;
    Some(match config.listeners.iter().find(|listener| listener.tls)?.address {
        ListenAddress::Any(port) if port != 443 => format!("https://{host}:{port}/"),
        ListenAddress::Tcp(address) if address.port() != 443 => format!("https://{host}:{}/", address.port()),
        _ => format!("https://{host}/"),
    })
}
