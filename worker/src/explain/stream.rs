//! Describes what a `[[stream]]` would do with a connection or a datagram.

use std::net::IpAddr;

use conf::{AccessRules, Config, ListenAddress, Listener, ListenerKind, Protocol, ProxyProtocol, Site, Stream};

use super::{Explanation, Question};
use crate::access::guard;

/// Answers a question about `tcp://HOST:PORT` or `udp://HOST:PORT`. Returns `None` for any other URL.
pub fn answer(config: &Config, question: &Question) -> Option<Result<String, String>> {
    let (scheme, rest) = conf::split_scheme(question.url.trim())?;
    let scheme = ["tcp", "udp"].into_iter().find(|known| known.eq_ignore_ascii_case(scheme))?;
    Some(answer_for(config, scheme, rest.trim_end_matches('/'), question.client))
}

fn answer_for(config: &Config, scheme: &str, address: &str, client: IpAddr) -> Result<String, String> {
    let (host, listener) = find_listener(config, scheme, address)?;
    let mut text = Explanation::default();
    text.line("request", format_args!("{} to {address}, from {client}", scheme.to_uppercase()));
    text.line("listener", format_args!("{}  {}", config.locate(listener.origin), listener.name()));
    match listener.hosts.find(&host).map(|index| &config.sites[index]) {
        Some(site @ Site { stream: Some(stream), .. }) => describe(&mut text, config, listener, (site, stream), client),
        Some(site) => {
            text.line("site", format_args!("{}  {}", config.locate(site.origin), site.name));
            let scheme = if listener.tls { "https" } else { "http" };
            text.line("answer", format_args!("HTTP, and no stream; ask for {scheme}://{address}/"));
        }
        None => text.line("answer", format_args!("closed: nothing on this address has {host:?} in its hosts")),
    }
    Ok(text.0)
}

/// Returns the host of `address`, and the listener that would get its connections.
fn find_listener<'a>(config: &'a Config, scheme: &str, address: &str) -> Result<(String, &'a Listener), String> {
    let listeners = config.listeners.iter().filter(|it| (it.kind == ListenerKind::Datagram) == (scheme == "udp"));
    if let Some(listener) = listeners.clone().find(|it| address.starts_with("unix:") && it.name() == address) {
        return Ok((String::new(), listener));
    }
    let split = address.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse::<u16>().ok()?)));
    let (host, port) = split.ok_or_else(|| format!("{scheme}://{address} has no port; write {scheme}://HOST:PORT"))?;
    let (ip, host) = (host.trim_matches(['[', ']']).parse::<IpAddr>().ok(), host.trim_end_matches('.').to_lowercase());
    // A host name may stand for any address of this machine.
    let rank = |listener: &'a Listener| {
        let is_exact = match listener.address {
            ListenAddress::Any(own) if own == port => false,
            ListenAddress::Tcp(own) if own.port() == port && ip == Some(own.ip()) => true,
            ListenAddress::Tcp(own) if own.port() == port && (ip.is_none() || own.ip().is_unspecified()) => false,
            _ => return None,
        };
        Some(((is_exact, listener.hosts.find(&host).map(|site| !config.sites[site].hosts.is_empty())), listener))
    };
    let (_, listener) = listeners.rev().filter_map(rank).max_by_key(|&(rank, _)| rank).ok_or_else(|| {
        let all: Vec<_> = config.listeners.iter().map(Listener::name).collect();
        format!("nothing listens for {scheme} on {address}; there is {}", all.join(", "))
    })?;
    Ok((host, listener))
}

pub fn describe(
    text: &mut Explanation,
    config: &Config,
    listener: &Listener,
    (site, stream): (&Site, &Stream),
    client: IpAddr,
) {
    text.line("stream", format_args!("{}  {}", config.locate(site.origin), site.name));
    text.settings(config, site, None);
    text.0.push('\n');
    if listener.proxy_protocol {
        text.line("if", "a trusted proxy sends a PROXY header; else it is closed");
    }
    if let Err(refusal) = guard::check_ip(client.to_canonical(), AccessRules::of(&site.settings)) {
        text.line("refused", refusal.reason);
        return text.line("answer", if stream.udp.is_some() { "dropped" } else { "closed" });
    }
    if let Some(limit) = &site.settings.concurrency_limit {
        text.line("if", format_args!("the client is within concurrency_limit ({} open); else it is closed", limit.max));
    }
    if let Some(udp) = stream.udp {
        text.line("if", format_args!("the worker has fewer than {} flows in use; else it is dropped", udp.max_flows));
    }
    match &site.tls {
        Some(tls) if tls.client_ca.is_some() => {
            text.line("tls", "ends here, and needs a certificate from tls.client_ca")
        }
        Some(_) => text.line("tls", "ends here"),
        None if listener.tls => text.line("tls", "passthrough: selected by the server name, and not decrypted"),
        None => {}
    }
    let upstream = &config.upstreams[stream.upstream];
    text.upstream(upstream);
    if let Some(version) = upstream.proxy_protocol {
        text.line(
            "",
            format_args!("with a PROXY header of version {}", if version == ProxyProtocol::V1 { 1 } else { 2 }),
        );
    }
    if matches!(upstream.protocol, Protocol::Https(_)) {
        text.line("", "over TLS");
    }
}
