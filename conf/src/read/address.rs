//! Reads listen addresses, upstream addresses, host names and networks.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    path::PathBuf,
};

use ipnet::IpNet;

use super::{Context, Node, ValueError};
use crate::{
    model::{Address, ListenAddress, parse_network},
    url,
};

/// The size of `sun_path` without its final NUL; see unix(7).
const MAX_SOCKET_PATH: usize = 107;

/// The UDP port of syslog (RFC 5426 section 3.3).
const SYSLOG_PORT: u16 = 514;

const UPSTREAM_FORMS: &str = r#"write such as "127.0.0.1:3000", "https://example.com" or "unix:/run/app.sock""#;

/// The URL scheme of an upstream address.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scheme {
    Http,
    Https,
    H2c,
}

impl fmt::Display for Scheme {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Http => "http://",
            Self::Https => "https://",
            Self::H2c => "h2c://",
        })
    }
}

/// A parsed upstream address or URL.
pub(crate) struct Endpoint<'a> {
    pub scheme: Option<Scheme>,
    pub address: Address,
    /// The host and port as written.
    pub authority: &'a str,
    /// The path and query after the authority.
    pub target: &'a str,
}

impl<'a> Endpoint<'a> {
    pub fn parse(text: &'a str, context: &Context) -> Result<Self, ValueError> {
        let (scheme, rest) = parse_scheme(text)?;
        if let Some(path) = strip_unix(rest) {
            let address = Address::Unix(context.socket_path(path)?);
            return Ok(Self { scheme, address, authority: "localhost", target: "" });
        }
        let (authority, target) = url::split_authority(rest);
        if authority.contains('@') {
            let hint = "send them in an Authorization header, with `request_headers`";
            return Err(ValueError::new("an address cannot hold a user and password", hint));
        }
        let error = |why: &str| ValueError::new(format!("`{text}` is not an address: {why}"), UPSTREAM_FORMS);
        let (host, port) = split_port(authority);
        let port = match (port, scheme) {
            (Some(port), _) => parse_port(port).ok_or_else(|| error("a port is a number from 1 to 65535"))?,
            (None, Some(Scheme::Https)) => 443,
            (None, Some(_)) => 80,
            (None, None) if authority.is_empty() && !target.is_empty() => return Err(error("a socket needs `unix:`")),
            (None, None) => return Err(error("it has no port")),
        };
        let address = match parse_ip(host) {
            Some(ip) => Address::Ip(SocketAddr::new(ip, port)),
            None if host.is_empty() && scheme.is_none() => Address::Ip((Ipv4Addr::LOCALHOST, port).into()),
            // A final dot is kept, because it stops the resolver from trying its search domains.
            None if is_host_name(host) => Address::Name(host.to_ascii_lowercase(), port),
            None => return Err(error("its host is neither a name nor an IP address (IPv6 goes in brackets)")),
        };
        Ok(Self { scheme, address, authority, target })
    }

    /// Rejects an address that has a path, because a proxied request keeps its own path.
    pub fn without_path(self) -> Result<Self, ValueError> {
        if matches!(self.target, "" | "/") {
            return Ok(self);
        }
        let path = self.target.trim_end_matches('/');
        let hint = format!(r#"drop it; a route can change the path with rewrite = "{path}{{path}}""#);
        Err(ValueError::new(
            format!("an upstream's address cannot have a path, and this one has `{}`", self.target),
            hint,
        ))
    }
}

impl Context {
    fn socket_path(&self, path: &str) -> Result<PathBuf, ValueError> {
        let path = self.resolve(path)?;
        if path.as_os_str().len() > MAX_SOCKET_PATH {
            let message = format!("{} is too long for a unix socket", path.display());
            return Err(ValueError::new(message, format!("the kernel takes {MAX_SOCKET_PATH} bytes at most")));
        }
        Ok(path)
    }
}

impl<'a> Node<'a> {
    pub fn socket_path(self) -> Option<PathBuf> {
        let text = self.text()?;
        self.check(self.context.socket_path(strip_unix(text).unwrap_or(text)))
    }

    pub fn endpoint(self) -> Option<Endpoint<'a>> {
        self.check(Endpoint::parse(self.text()?.trim(), self.context).and_then(Endpoint::without_path))
    }

    /// Reads what follows `syslog:` in a log's destination: `HOST`, `HOST:PORT` or `unix:PATH`.
    pub fn syslog_address(self, text: &str) -> Option<Address> {
        if let Some(path) = strip_unix(text) {
            return self.check(self.context.socket_path(path)).map(Address::Unix);
        }
        let (host, port) = split_port(text);
        match (parse_ip(host), port.map_or(Some(SYSLOG_PORT), parse_port)) {
            (Some(ip), Some(port)) => Some(Address::Ip((ip, port).into())),
            (None, Some(port)) if is_host_name(host) => Some(Address::Name(host.to_ascii_lowercase(), port)),
            _ => self.reject(
                format!("`{text}` is not the address of a syslog server"),
                r#"write "syslog", "syslog:192.0.2.7:514" for UDP, or "syslog:unix:/path""#,
            ),
        }
    }

    pub fn listen_address(self) -> Option<ListenAddress> {
        let text = self.text()?.trim();
        if strip_unix(text).is_some() {
            return self.socket_path().map(ListenAddress::Unix);
        }
        let (host, port) = split_port(text);
        let address = port.and_then(parse_port).and_then(|port| match host {
            "" | "*" => Some(ListenAddress::Any(port)),
            _ if host.eq_ignore_ascii_case("localhost") => Some(ListenAddress::Tcp((Ipv4Addr::LOCALHOST, port).into())),
            _ => Some(ListenAddress::Tcp((parse_ip(host)?, port).into())),
        });
        let forms =
            r#"write a port from 1 to 65535, or such as "127.0.0.1:8080", "[::1]:8080" or "unix:/run/web.sock""#;
        let hint = match text.rsplit_once([' ', '/']) {
            Some((_, "ssl")) => "addresses for TLS go in `listen_tls`",
            Some((_, "udp")) => "write the address alone, and give the [[stream]] `udp = true`",
            _ => forms,
        };
        address.or_else(|| self.reject(format!("`{text}` is not an address to listen on"), hint))
    }

    /// Reads an entry of `hosts`, and normalizes it for the host lookup.
    pub fn site_host(self) -> Option<String> {
        let text = self.text()?.trim();
        let host = match text.rsplit_once(':') {
            Some((host, port)) if parse_port(port).is_some() && text.parse::<Ipv6Addr>().is_err() => host,
            _ => text,
        };
        if let Ok(ip) = host.trim_matches(['[', ']']).parse::<Ipv6Addr>() {
            return Some(format!("[{ip}]"));
        }
        let name = host.strip_prefix("*.").or(host.strip_suffix(".*")).unwrap_or(host);
        if host != "_" && (is_host_name(name) || parse_ip(host).is_some()) {
            return Some(host.trim_end_matches('.').to_ascii_lowercase());
        }
        let hint = match host {
            "*" | "_" => "a site without `hosts` takes every host that no other site has",
            _ if host.contains('/') => "write the name alone, with no scheme and no path",
            _ if host.contains([' ', ',']) => r#"write a list: ["example.com", "www.example.com"]"#,
            _ if !host.is_ascii() => "write its ASCII form (xn--...), which is what browsers send",
            _ => r#"write such as "example.com", "*.example.com" or "auth.*""#,
        };
        self.reject(format!("`{text}` is not a host name"), hint)
    }

    /// Reads a TLS server name: a host name or an IP address.
    pub fn server_name(self) -> Option<String> {
        let text = self.text()?.trim();
        if is_host_name(text) || text.parse::<IpAddr>().is_ok() {
            return Some(text.to_ascii_lowercase());
        }
        self.expected("a host name or an IP address", "")
    }

    pub fn network(self) -> Option<IpNet> {
        let text = self.text()?.trim();
        parse_network(text).or_else(|| {
            let forms = r#"write such as "192.0.2.7", "10.0.0.0/8" or "2001:db8::/32""#;
            let hint = if self.is("all") {
                r#"everyone is ["0.0.0.0/0", "::/0"], and `allow` shuts out the rest"#
            } else if matches!(self.key, "allow" | "deny") && (text.starts_with(['/', '.']) || text.ends_with(".txt")) {
                r#"to read networks from a file, write { file = "banned.txt" }"#
            } else {
                forms
            };
            self.reject(format!("`{text}` is not an IP address or network"), hint)
        })
    }
}

fn parse_scheme(text: &str) -> Result<(Option<Scheme>, &str), ValueError> {
    let Some((name, rest)) = url::split_scheme(text) else { return Ok((None, text)) };
    match name.to_ascii_lowercase().as_str() {
        "http" => Ok((Some(Scheme::Http), rest)),
        "https" => Ok((Some(Scheme::Https), rest)),
        "h2c" => Ok((Some(Scheme::H2c), rest)),
        "unix" => Ok((None, text)),
        other => {
            let hint = match other {
                "ws" | "wss" => "write http:// or https://; WebSockets need no setting",
                "grpc" | "grpcs" => "for gRPC write h2c://, or https:// with TLS",
                "tcp" | "udp" => "write the address with no scheme; a [[stream]] relays TCP, or UDP with `udp = true`",
                "fcgi" | "fastcgi" => "give the address, with no scheme, to `php`",
                "uwsgi" => "give the address, with no scheme, to `uwsgi`",
                _ => "the schemes are http://, https:// and h2c://",
            };
            Err(ValueError::new(format!("unknown scheme `{name}://`"), hint))
        }
    }
}

fn strip_unix(text: &str) -> Option<&str> {
    text.split_once(':').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("unix")).map(|(_, path)| path)
}

/// Splits `host:port`. A bare number is a port.
fn split_port(text: &str) -> (&str, Option<&str>) {
    match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') => (host, Some(port)),
        None if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()) => ("", Some(text)),
        _ => (text, None),
    }
}

fn parse_port(text: &str) -> Option<u16> {
    text.parse().ok().filter(|&port| port > 0)
}

fn parse_ip(host: &str) -> Option<IpAddr> {
    match host.strip_prefix('[') {
        Some(rest) => rest.strip_suffix(']')?.parse().ok().map(IpAddr::V6),
        None => host.parse().ok().map(IpAddr::V4),
    }
}

/// Whether `host` is a valid host name (RFC 1123 section 2.1). Underscores are allowed, for container names.
fn is_host_name(host: &str) -> bool {
    let host = host.strip_suffix('.').unwrap_or(host);
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    let is_numeric = host.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    host.len() <= 253 && !is_numeric && host.split('.').all(is_label)
}
