//! Finds the real client behind `server.trusted_proxies`, from the headers in `server.trusted_headers`.

use std::net::{IpAddr, SocketAddr};

use conf::{Networks, Server, is_private};

use crate::message::{Fields, Name, Request, RequestHead};

/// Takes the client's address and scheme from a trusted peer.
pub fn identify(request: &mut Request, server: &'static Server) {
    let Request { client, head: RequestHead { fields, .. }, .. } = request;
    client.trusted = server.trusted_proxies.contains(client.peer);
    if !client.trusted {
        return;
    }
    client.trusted_headers = &server.trusted_headers;
    let states = |name: Name| fields.has(name) && client.trusts_header(name.as_str());
    let ip = if states(Name::XForwardedFor) {
        last_untrusted(fields.list(Name::XForwardedFor), &server.trusted_proxies)
    } else if states(Name::XRealIp) {
        fields.list(Name::XRealIp).next_back().and_then(address)
    } else if states(Name::Forwarded) {
        last_untrusted(forwarded(fields, "for"), &server.trusted_proxies)
    } else {
        None
    };
    let scheme = if states(Name::XForwardedProto) {
        fields.list(Name::XForwardedProto).next()
    } else if states(Name::Forwarded) {
        forwarded(fields, "proto").next_back()
    } else {
        None
    };
    client.ip = ip.unwrap_or(client.ip);
    if let Some(scheme) = scheme {
        client.https = scheme.eq_ignore_ascii_case(b"https") || scheme.eq_ignore_ascii_case(b"wss");
    }
}

/// Whether the client is on loopback or a private network.
///
/// A private peer may be a proxy that is not trusted. Its headers are not believed in the client's favour, but a public
/// or unreadable address in them counts against it.
pub fn is_local(request: &Request) -> bool {
    let Request { client, head: RequestHead { fields, .. }, .. } = request;
    let named =
        fields.iter().filter(|field| field.names_client()).flat_map(|field| field.value.split(|&it| it == b','));
    let mut hops = named.map(<[u8]>::trim_ascii).chain(forwarded(fields, "for"));
    is_private(client.ip) && hops.all(|hop| address(hop).is_some_and(is_private))
}

/// Returns the last hop that is not a trusted proxy. Each proxy appends its peer, so that is the client, which may have
/// forged any earlier hop.
fn last_untrusted<'a>(hops: impl DoubleEndedIterator<Item = &'a [u8]>, trusted: &Networks) -> Option<IpAddr> {
    let mut client = None;
    for hop in hops.rev().map_while(address) {
        client = Some(hop);
        if !trusted.contains(hop) {
            break;
        }
    }
    client
}

/// Returns the value of one parameter in each element of `Forwarded` that has it (RFC 7239 section 4).
fn forwarded<'a>(fields: &'a Fields, name: &'static str) -> impl DoubleEndedIterator<Item = &'a [u8]> {
    let pairs = fields.list(Name::Forwarded).flat_map(|element| element.split(|&byte| byte == b';'));
    pairs.filter_map(move |pair| {
        let (key, value) = pair.split_at(memchr::memchr(b'=', pair)?);
        key.trim_ascii().eq_ignore_ascii_case(name.as_bytes()).then(|| match value[1..].trim_ascii() {
            [b'"', quoted @ .., b'"'] => quoted,
            token => token,
        })
    })
}

/// Parses the address of a hop. Some balancers add the port, or brackets.
fn address(hop: &[u8]) -> Option<IpAddr> {
    let hop = str::from_utf8(hop).ok()?;
    let address = hop.trim_matches(['[', ']']).parse().or_else(|_| hop.parse().map(|address: SocketAddr| address.ip()));
    address.ok().map(|address: IpAddr| address.to_canonical())
}
