//! The PROXY protocol header, versions 1 and 2, with which a layer-4 balancer names the client. We read it from
//! balancers, and send it to backends.

use std::{
    future::poll_fn,
    io,
    net::{IpAddr, SocketAddr},
    os::fd::AsRawFd,
};

use conf::{Networks, ProxyProtocol, is_private};
use nix::sys::socket::{MsgFlags, recv};
use proxy_header::{Error, ParseConfig, ProxiedAddress, ProxyHeader};

use crate::runtime::{Interest, Io};

/// The longest header that is accepted. Version 2 allows 64 KiB, but balancers send a few hundred bytes.
const MAX_HEADER: usize = 8 << 10;

/// The two ends of a client's connection.
#[derive(Debug, Clone, Copy)]
pub struct Addresses {
    pub source: SocketAddr,
    pub destination: SocketAddr,
}

impl Addresses {
    /// Returns both in one family, as a header needs: IPv4 if both are, and else IPv6.
    fn in_one_family(self) -> [SocketAddr; 2] {
        let both = [self.source, self.destination];
        let is_ipv4 = both.iter().all(|address| address.ip().to_canonical().is_ipv4());
        both.map(|address| match address.ip().to_canonical() {
            IpAddr::V4(ip) if !is_ipv4 => (ip.to_ipv6_mapped(), address.port()).into(),
            ip => (ip, address.port()).into(),
        })
    }
}

/// Returns the header for a connection to a backend. With no `addresses`, it says that the connection is our own.
pub fn stream_header(version: ProxyProtocol, addresses: Option<Addresses>) -> Vec<u8> {
    let addresses = addresses.map(Addresses::in_one_family);
    encode(version, addresses.map(|[source, destination]| ProxiedAddress::stream(source, destination)))
}

/// Returns the header for each datagram to a backend.
pub fn datagram_header(addresses: Addresses) -> Vec<u8> {
    let [source, destination] = addresses.in_one_family();
    encode(ProxyProtocol::V2, Some(ProxiedAddress::datagram(source, destination)))
}

fn encode(version: ProxyProtocol, address: Option<ProxiedAddress>) -> Vec<u8> {
    let (header, mut bytes) = (address.map_or_else(ProxyHeader::with_local, ProxyHeader::with_address), Vec::new());
    let encoded =
        if version == ProxyProtocol::V1 { header.encode_v1(&mut bytes) } else { header.encode_v2(&mut bytes) };
    encoded.expect("the addresses are of one family, and version 1 gets no datagram");
    bytes
}

/// Fails unless the peer may name a client: it is one of `trusted`, or if that is empty, on loopback or a private
/// network. A peer on a unix socket has no address, and always may.
pub fn check_sender(peer: Option<SocketAddr>, trusted: &Networks) -> io::Result<()> {
    match peer.map(|peer| peer.ip().to_canonical()) {
        Some(ip) if !(trusted.contains(ip) || trusted.is_empty() && is_private(ip)) => Err(io::Error::new(
            io::ErrorKind::InvalidData,
            "it is not in server.trusted_proxies, so it may not send a PROXY header",
        )),
        _ => Ok(()),
    }
}

/// Reads the header and not a byte more. Returns `None` for a connection of the balancer's own, such as a health check.
pub async fn read(socket: &Io) -> io::Result<Option<Addresses>> {
    let invalid = || io::Error::new(io::ErrorKind::InvalidData, "no valid PROXY header came (proxy_protocol is on)");
    poll_fn(|_| {
        socket.poll_call(Interest::Read, |fd| {
            let mut bytes = [0; MAX_HEADER];
            let seen = recv(fd.as_raw_fd(), &mut bytes, MsgFlags::MSG_PEEK)?;
            let config = ParseConfig { include_tlvs: false, allow_v1: true, allow_v2: true };
            let (client, length) = match ProxyHeader::parse(&bytes[..seen], config) {
                _ if seen == 0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok((header, length)) => (
                    header
                        .proxied_address()
                        .map(|&ProxiedAddress { source, destination, .. }| Addresses { source, destination }),
                    length,
                ),
                Err(Error::BufferTooShort) if seen < MAX_HEADER && !socket.is(Interest::ReadClosed) => {
                    return Err(io::ErrorKind::WouldBlock.into());
                }
                Err(_) => return Err(invalid()),
            };
            recv(fd.as_raw_fd(), &mut bytes[..length], MsgFlags::empty())?;
            Ok(client)
        })
    })
    .await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_trusted_proxies_only_private_peers_may_send_the_header() {
        let may_send = |peer: &str| check_sender(Some(peer.parse().unwrap()), &Networks::default()).is_ok();
        assert!(["127.0.0.2:1", "10.1.1.1:1", "[::ffff:192.168.0.1]:1", "[fd00::1]:1"].into_iter().all(may_send));
        assert!(!["192.0.2.1:1", "172.32.0.1:1", "[2001:db8::1]:1"].into_iter().any(may_send));
    }
}
