//! The PROXY protocol header, versions 1 and 2, with which a layer-4 balancer names the client.

use std::{future::poll_fn, io, net::SocketAddr, os::fd::AsRawFd};

use nix::sys::socket::{MsgFlags, recv};
use proxy_header::{Error, ParseConfig, ProxyHeader};

use crate::runtime::{Interest, Io};

/// Version 2 allows 64 KiB, but balancers send a few hundred bytes.
const MAX_HEADER: usize = 8 << 10;

/// Reads the header and not a byte more. Gives `None` for a connection of the balancer's own, such as a health check.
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
                Err(Error::BufferTooShort) if seen < MAX_HEADER && !socket.is(Interest::PeerDone) => {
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
