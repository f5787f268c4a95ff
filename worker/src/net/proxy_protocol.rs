//! The PROXY protocol header, versions 1 and 2, with which a layer-4 balancer names the client.

use std::{future::poll_fn, io, net::SocketAddr, os::fd::AsRawFd};

use conf::{Networks, is_private};
use nix::sys::socket::{MsgFlags, recv};
use proxy_header::{Error, ParseConfig, ProxyHeader};

use crate::runtime::{Interest, Io};

/// The longest header that is accepted. Version 2 allows 64 KiB, but balancers send a few hundred bytes.
const MAX_HEADER: usize = 8 << 10;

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
pub async fn read(socket: &Io) -> io::Result<Option<SocketAddr>> {
    let invalid = || io::Error::new(io::ErrorKind::InvalidData, "no valid PROXY header came (proxy_protocol is on)");
    poll_fn(|_| {
        socket.poll_call(Interest::Read, |fd| {
            let mut bytes = [0; MAX_HEADER];
            let seen = recv(fd.as_raw_fd(), &mut bytes, MsgFlags::MSG_PEEK)?;
            let config = ParseConfig { include_tlvs: false, allow_v1: true, allow_v2: true };
            let (client, length) = match ProxyHeader::parse(&bytes[..seen], config) {
                _ if seen == 0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok((header, length)) => (header.proxied_address().map(|address| address.source), length),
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
