//! Our own end of a client's connection.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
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
    Known(IpAddr, u16),
    Socket(RawFd),
}

impl LocalAddress {
    pub fn known(address: SocketAddr) -> Self {
        Self(Some(Origin::Known(address.ip().to_canonical(), address.port())))
    }

    /// The result is valid while `stream` is open, which a client's connection is until its requests have ended.
    pub fn of(stream: &Stream) -> Self {
        Self(Some(Origin::Socket(stream.io().as_fd().as_raw_fd())))
    }

    /// Returns the IP address, which for a unix socket is loopback.
    pub fn ip(self) -> Option<IpAddr> {
        self.address().map(|address| address.ip())
    }

    /// Returns the IP address and the port, which for a unix socket is zero.
    pub fn address(self) -> Option<SocketAddr> {
        let own: SockaddrStorage = match self.0? {
            Origin::Known(ip, port) => return Some((ip, port).into()),
            Origin::Socket(socket) => getsockname(socket).ok()?,
        };
        Some(match (own.as_sockaddr_in(), own.as_sockaddr_in6()) {
            (Some(v4), _) => (v4.ip(), v4.port()).into(),
            (_, Some(v6)) => (v6.ip().to_canonical(), v6.port()).into(),
            _ => (Ipv4Addr::LOCALHOST, 0).into(),
        })
    }
}
