//! Finds the real client behind `server.trusted_proxies`, from the headers in `server.trusted_headers`.

use std::net::IpAddr;

use conf::{Networks, Server, is_private};

use crate::message::{Name, Request, RequestHead, forwarded};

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
        fields.list(Name::XRealIp).next_back().and_then(forwarded::address)
    } else if states(Name::Forwarded) {
        last_untrusted(forwarded::parameter(fields, "for"), &server.trusted_proxies)
    } else {
        None
    };
    let scheme = if states(Name::XForwardedProto) {
        fields.list(Name::XForwardedProto).next()
    } else if states(Name::Forwarded) {
        forwarded::parameter(fields, "proto").next_back()
    } else {
        None
    };
    client.ip = ip.unwrap_or(client.ip);
    if let Some(scheme) = scheme {
        client.https = scheme.eq_ignore_ascii_case(b"https") || scheme.eq_ignore_ascii_case(b"wss");
    }
}

/// Whether the client is on loopback or a private network, and no forwarding header says otherwise.
pub fn is_local(request: &Request) -> bool {
    is_private(request.client.ip) && forwarded::public_clients(&request.fields).next().is_none()
}

/// Returns the last hop that is not a trusted proxy. Each proxy appends its peer, so that is the client, which may have
/// forged any earlier hop.
fn last_untrusted<'a>(hops: impl DoubleEndedIterator<Item = &'a [u8]>, trusted: &Networks) -> Option<IpAddr> {
    let mut client = None;
    for hop in hops.rev().map_while(forwarded::address) {
        client = Some(hop);
        if !trusted.contains(hop) {
            break;
        }
    }
    client
}
