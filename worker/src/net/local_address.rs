//! Our own end of a client's connection.

use std::{
    net::{IpAddr, Ipv4Addr},
    os::fd::{AsFd, AsRawFd, RawFd},
};

use nix::sys::socket::{SockaddrStorage, getsockname};

use super::Stream;

/// The address that a client connected to. It is looked up on demand, since that takes a system call and few requests
/// need it.
#[derive(Debug, Clone, Copy, Default)]
pub struct LocalAddress(Option<Origin>);

/// Where a `LocalAddress` comes from: a known address, or a socket to ask.
#[derive(Debug, Clone, Copy)]
enum Origin {
    Known(IpAddr),
    Socket(RawFd),
}

impl LocalAddress {
    pub fn known(ip: IpAddr) -> Self {
        Self(Some(Origin::Known(ip.to_canonical())))
    }

    /// The result is valid while `stream` is open, which a client's connection is until its requests have ended.
    pub fn of(stream: &Stream) -> Self {
        Self(Some(Origin::Socket(stream.io().as_fd().as_raw_fd())))
    }

    /// Returns the IP address, which for a unix socket is loopback.
    pub fn ip(self) -> Option<IpAddr> {
        let own: SockaddrStorage = match self.0? {
            Origin::Known(ip) => return Some(ip),
            Origin::Socket(socket) => getsockname(socket).ok()?,
        };
        Some(match (own.as_sockaddr_in(), own.as_sockaddr_in6()) {
            (Some(v4), _) => v4.ip().into(),
            (_, Some(v6)) => v6.ip().to_canonical(),
            _ => Ipv4Addr::LOCALHOST.into(),
        })
    }
}
