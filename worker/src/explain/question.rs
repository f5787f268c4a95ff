//! Turns a URL on the command line into the request that a client would send, and finds the listener that would get it.

use std::net::IpAddr;

use conf::{Config, ListenAddress, Listener, ListenerKind};
use percent_encoding::{CONTROLS, utf8_percent_encode};

use crate::{
    message::{Client, Refusal, Request},
    prepare::Prepared,
    proto::h1::parse_request,
};

/// A request, as the operator describes it.
pub struct Question {
    /// The method, in any letter case.
    pub method: String,
    /// The URL. The scheme defaults to `http`, and the host to `localhost`.
    pub url: String,
    /// Lines such as `Name: value`.
    pub headers: Vec<String>,
    /// The client's address.
    pub client: IpAddr,
}

type ParsedRequest = Result<(&'static Listener, Request), Refusal>;

impl Question {
    /// Builds the request with the server's own parser, which may refuse it. The outer error is a fault in the
    /// question.
    pub(super) fn to_request(&self, prepared: &'static Prepared) -> Result<ParsedRequest, String> {
        let (tls, authority, target) = self.split_url()?;
        let head = self.head(authority, target)?;
        let head = match parse_request(head.as_bytes(), prepared.config.server.max_header_size) {
            Ok(parsed) => parsed.ok_or("the method is missing")?.0,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let listener = listener(&prepared.config, tls, authority, &head.host())?;
        let mut request = Request::new(head, Client::new(self.client.to_canonical(), tls));
        // Over TLS the client is taken to have the certificate that the site asks for.
        let site = listener.hosts.find(&request.host()).filter(|_| listener.tls);
        request.client.client_ca = site.and_then(|site| prepared.tls.client_ca(site));
        Ok(Ok((listener, request)))
    }

    fn split_url(&self) -> Result<(bool, &str, &str), String> {
        let url = self.url.trim().split('#').next().unwrap_or_default();
        let (scheme, rest) = conf::split_scheme(url).unwrap_or(("http", url));
        let tls = match scheme.to_ascii_lowercase().as_str() {
            "http" | "ws" => false,
            "https" | "wss" => true,
            _ => {
                return Err(format!(
                    "{url} is neither an http nor an https URL, nor tcp://HOST:PORT or udp://HOST:PORT"
                ));
            }
        };
        let (authority, target) = conf::split_authority(rest);
        let authority = authority.rsplit('@').next().filter(|host| !host.is_empty()).unwrap_or("localhost");
        Ok((tls, authority, target))
    }

    fn head(&self, authority: &str, target: &str) -> Result<String, String> {
        if let Some(header) = self.headers.iter().find(|header| !header.contains(':') || header.contains(['\r', '\n']))
        {
            return Err(format!("the header {header:?} is not of the form 'Name: value'"));
        }
        let target = utf8_percent_encode(target.strip_prefix('/').unwrap_or(target), const { &CONTROLS.add(b' ') });
        let has_host = self.headers.iter().any(|header| header.to_ascii_lowercase().starts_with("host:"));
        let host = (!has_host).then(|| format!("Host: {authority}"));
        let lines: String = host.iter().chain(&self.headers).flat_map(|line| [line, "\r\n"]).collect();
        Ok(format!("{} /{target} HTTP/1.1\r\n{lines}\r\n", self.method.to_ascii_uppercase()))
    }
}

/// Finds the listener for a URL. A URL with no port may be that of a proxy in front, so any listener will do if none
/// has the scheme's port. The listener on the URL's IP address is preferred, and then one that has the host in `hosts`.
fn listener<'a>(config: &'a Config, tls: bool, authority: &str, host: &str) -> Result<&'a Listener, String> {
    let named_port = authority.rsplit_once(':').and_then(|(_, port)| port.parse::<u16>().ok());
    let port = named_port.unwrap_or(if tls { 443 } else { 80 });
    let is_on_port = |listener: &Listener| match listener.address {
        ListenAddress::Any(own) => own == port,
        ListenAddress::Tcp(own) => own.port() == port,
        ListenAddress::Unix(_) => false,
    };
    let fit = |listener: &&Listener| {
        let is_exact = [authority, &format!("{authority}:{port}")].contains(&&*listener.address.to_string());
        let site = listener.hosts.find(host).map(|site| !config.sites[site].hosts.is_empty());
        (listener.tls == tls, is_on_port(listener), is_exact, site)
    };
    let could_be = |it: &&Listener| if named_port.is_some() { is_on_port(it) && it.tls == tls } else { tls || !it.tls };
    config
        .listeners
        .iter()
        .rev()
        .filter(|it| it.kind != ListenerKind::Datagram)
        .filter(could_be)
        .max_by_key(fit)
        .ok_or_else(|| {
            let describe = |it: &Listener| format!("{}{}", it.name(), if it.tls { " with TLS" } else { "" });
            let all: Vec<_> = config.listeners.iter().map(describe).collect();
            format!(
                "nothing listens for {} on port {port}; there is {}",
                if tls { "https" } else { "http" },
                all.join(", ")
            )
        })
}
