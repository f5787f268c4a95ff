//! Who the client is, and whether `allow` and `deny` let it in.

use std::net::{IpAddr, SocketAddr};

use conf::Settings;
use ipnet::IpNet;

use crate::http::{Name, Refusal, Request, Status};

/// Believes a trusted peer about the client. Each hop appends to X-Forwarded-For, so the client is the last entry
/// that is not trusted itself: whatever stands before it, the client may have written.
pub fn identify(request: &mut Request, trusted: &[IpNet]) {
    let Request { client, fields, .. } = request;
    client.trusted = contains(trusted, client.peer);
    if !client.trusted {
        return;
    }
    for hop in fields.list(Name::XForwardedFor).rev().map_while(address) {
        client.ip = hop;
        if !contains(trusted, hop) {
            break;
        }
    }
    if let Some(scheme) = fields.list(Name::XForwardedProto).next() {
        client.https = scheme.eq_ignore_ascii_case(b"https") || scheme.eq_ignore_ascii_case(b"wss");
    }
}

pub fn admit(client: IpAddr, settings: &Settings) -> Result<(), Refusal> {
    if contains(&settings.deny, client) {
        Err(Refusal::new(Status::FORBIDDEN, "the client's address is listed in deny"))
    } else if settings.allow.as_ref().is_some_and(|allowed| !contains(allowed, client)) {
        Err(Refusal::new(Status::FORBIDDEN, "the client's address is not listed in allow"))
    } else {
        Ok(())
    }
}

pub fn contains(networks: &[IpNet], address: IpAddr) -> bool {
    networks.iter().any(|network| network.contains(&address))
}

/// Some balancers add the port, or brackets.
fn address(hop: &[u8]) -> Option<IpAddr> {
    let hop = str::from_utf8(hop).ok()?;
    let address = hop.trim_matches(['[', ']']).parse().or_else(|_| hop.parse().map(|address: SocketAddr| address.ip()));
    address.ok().map(|address: IpAddr| address.to_canonical())
}
