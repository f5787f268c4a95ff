//! Reads the addresses in `Forwarded`, `X-Forwarded-For` and their like.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use conf::is_private;

use super::{Fields, Name};

/// Returns the public addresses that any forwarding header names. An address that cannot be parsed counts as 0.0.0.0.
///
/// Anyone can write these headers, so they may count against a client but never in its favour.
pub fn public_clients(fields: &Fields) -> impl Iterator<Item = IpAddr> {
    let named =
        fields.iter().filter(|field| field.names_client()).flat_map(|field| field.value.split(|&it| it == b','));
    let hops = named.map(<[u8]>::trim_ascii).chain(parameter(fields, "for"));
    hops.map(|hop| address(hop).unwrap_or(Ipv4Addr::UNSPECIFIED.into())).filter(|&hop| !is_private(hop))
}

/// Returns the value of one parameter in each element of `Forwarded` that has it (RFC 7239 section 4).
pub fn parameter<'a>(fields: &'a Fields, name: &'static str) -> impl DoubleEndedIterator<Item = &'a [u8]> {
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
pub fn address(hop: &[u8]) -> Option<IpAddr> {
    let hop = str::from_utf8(hop).ok()?;
    let address = hop.trim_matches(['[', ']']).parse().or_else(|_| hop.parse().map(|address: SocketAddr| address.ip()));
    address.ok().map(|address: IpAddr| address.to_canonical())
}
