//! Finds the real client behind `server.trusted_proxies`, from `server.client_ip_header` or `trusted_headers`.

use std::net::IpAddr;

use conf::{Networks, Server, is_private};
use smallvec::SmallVec;

use crate::message::{Field, Fields, Name, Request, RequestHead, forwarded};

/// Takes the client's address and scheme from a trusted peer.
#[inline(always)]
pub fn identify(request: &mut Request, server: &'static Server) {
    request.client.trusted = server.trusted_proxies.contains(request.client.peer);
    if request.client.trusted || server.client_ip_header.is_some() {
        follow_claims(request, server);
    }
}

fn follow_claims(request: &mut Request, server: &'static Server) {
    let Request { client, head: RequestHead { fields, .. }, .. } = request;
    let stated =
        server.client_ip_header.as_deref().and_then(|name| from_ip_header(name, fields, client.trusted, server));
    if !client.trusted {
        return;
    }
    client.trusted_headers = &server.trusted_headers;
    let states = |name: Name| fields.has(name) && client.trusts_header(name.as_str());
    let ip = if stated.is_some() {
        stated
    } else if states(Name::XForwardedFor) {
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

/// Reads `server.client_ip_header`, and drops the forged ones, which an app would trust too.
fn from_ip_header(name: &str, fields: &mut Fields, is_trusted: bool, server: &Server) -> Option<IpAddr> {
    // The well-known headers stay, to count against an unlisted proxy. No app gets them from such a peer.
    let is_known = |field: Field<'_>| field.names_client() || field.known == Name::Forwarded;
    let is_forged = |field: Field<'_>| field.is_like(name) && !(is_trusted && field.is(name)) && !is_known(field);
    if fields.iter().any(is_forged) {
        fields.retain(|field| !is_forged(field));
    }
    if !is_trusted {
        return None;
    }
    if name.eq_ignore_ascii_case("Forwarded") {
        return last_untrusted(forwarded::parameter(fields, "for"), &server.trusted_proxies);
    }
    // CloudFront appends the port even to an IPv6 address with no brackets.
    let has_port = name.eq_ignore_ascii_case("CloudFront-Viewer-Address");
    let hops = fields.named(name).flat_map(|value| value.split(|&byte| byte == b',')).map(<[u8]>::trim_ascii);
    let hops: SmallVec<[_; 4]> =
        hops.map(|hop| &hop[..memchr::memrchr(b':', hop).filter(|_| has_port).unwrap_or(hop.len())]).collect();
    last_untrusted(hops.into_iter(), &server.trusted_proxies)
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
