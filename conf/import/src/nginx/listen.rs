//! The `listen` lines of a server.

use std::net::IpAddr;

use super::Scope;
use crate::{
    findings::Problem,
    syntax::{Directive, Error},
};

/// The parameters of `listen` that take no value.
const FLAGS: &str =
    "default default_server ssl http2 http3 spdy quic proxy_protocol deferred bind reuseport multipath udp";

#[derive(Clone)]
pub struct Listen<'a> {
    /// The address as Turnpike writes it. A port alone stands for `0.0.0.0` and `[::]` together.
    pub address: String,
    pub port: Option<u16>,
    pub is_tls: bool,
    /// The line, or the server itself if it has none.
    pub line: &'a Directive,
}

impl<'a> Listen<'a> {
    /// Reads all lines of a server. One without any listens on port 80.
    pub fn of(server: &Scope<'a>) -> Result<Vec<Self>, Error> {
        let implied = Self { address: "80".into(), port: Some(80), is_tls: false, line: server.block() };
        let lines = server.own("listen").iter().map(|&line| {
            let (address, port) =
                address(line.arg(0)).ok_or_else(|| line.position.error(format!("`{line}` has no valid address")))?;
            // nginx refuses this too. After a forgotten `;`, the next directive would be lost, and it may be a guard.
            let is_known = |arg: &&String| arg.contains('=') || FLAGS.split(' ').any(|flag| flag == *arg);
            if let Some(unknown) = line.args[1..].iter().find(|arg| !is_known(arg)) {
                let unknown = unknown.escape_debug();
                return Err(line.position.error(format!("`listen` has no parameter `{unknown}`; is a `;` missing?")));
            }
            // The obsolete `ssl on` was meant for port 443, and is often left beside a `listen 80`.
            let is_tls = line.has_arg("ssl") || line.has_arg("quic") || server.is_on("ssl") && port != Some(80);
            Ok(Self { address, port, is_tls, line })
        });
        Ok(if server.own("listen").is_empty() { vec![implied] } else { lines.collect::<Result<_, _>>()? })
    }

    /// Returns the problem with a line that names a host, for which the loopback address stands in.
    pub fn problem(&self) -> Option<Problem> {
        let host = self.line.arg(0).split(':').next().filter(|host| !["localhost", "unix"].contains(host))?;
        is_host_name(host)
            .then(|| Problem::new(self.line, "`listen` takes no host name; put its address for 127.0.0.1"))
    }

    pub fn is_default(&self) -> bool {
        self.line.has_arg("default_server") || self.line.has_arg("default")
    }

    /// If the line names all addresses of only one IP family, returns whether that is IPv6.
    pub fn wildcard_family(&self) -> Option<bool> {
        let is_ipv6 = self.line.arg(0).starts_with('[');
        let is_wildcard = self.line.name == "listen" && self.address.parse::<u16>().is_ok();
        (is_wildcard && self.line.option("ipv6only") != Some("off")).then_some(is_ipv6)
    }
}

fn address(text: &str) -> Option<(String, Option<u16>)> {
    if text.starts_with("unix:") {
        return Some((text.into(), None));
    }
    let (host, port) = match text.rsplit_once(':') {
        Some(split) if !text.ends_with(']') => split,
        _ if text.bytes().all(|byte| byte.is_ascii_digit()) => ("*", text),
        _ => (text, "80"),
    };
    let port = port.parse().ok().filter(|&port| port > 0)?;
    let address = match host {
        "*" | "0.0.0.0" | "[::]" => format!("{port}"),
        _ if is_host_name(host) => format!("127.0.0.1:{port}"),
        _ => host.trim_matches(['[', ']']).parse::<IpAddr>().map(|_| format!("{host}:{port}")).ok()?,
    };
    Some((address, Some(port)))
}

/// Whether a text may be a name in DNS, and is no IP address.
pub fn is_host_name(text: &str) -> bool {
    text.contains(|each: char| each.is_ascii_alphabetic())
        && text.chars().all(|each| each.is_ascii_alphanumeric() || "-_.".contains(each))
}
