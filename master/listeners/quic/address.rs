//! Binds the UDP port that goes with a TLS listener.

use std::{
    io::{self, ErrorKind},
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
};

use conf::{Config, ListenAddress, Listener, Report};
use serde::{Deserialize, Serialize};
use socket2::{Domain, Socket, Type};

use crate::listeners::tcp::overlaps;

/// The size that is asked for each socket's buffers, which all its connections share. The kernel caps it at
/// `net.core.rmem_max` and `net.core.wmem_max`.
const BUFFER_SIZE: usize = 4 << 20;

/// An address to bind.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct UdpAddress {
    pub address: SocketAddr,
    pub dual_stack: bool,
}

impl UdpAddress {
    /// Returns the listeners of `config` that have HTTP/3, each with its index and its address.
    pub fn all(config: &Config) -> impl Iterator<Item = (usize, &Listener, Self)> {
        let listeners = config.listeners.iter().enumerate().filter(|(_, listener)| listener.http3);
        listeners.filter_map(|(index, listener)| Some((index, listener, Self::of(&listener.address)?)))
    }

    fn of(address: &ListenAddress) -> Option<Self> {
        let has_ipv6 = || {
            Socket::new(Domain::IPV6, Type::DGRAM, None).err().and_then(|it| it.raw_os_error())
                != Some(libc::EAFNOSUPPORT)
        };
        match *address {
            ListenAddress::Any(port) if has_ipv6() => {
                Some(Self { address: (Ipv6Addr::UNSPECIFIED, port).into(), dual_stack: true })
            }
            ListenAddress::Any(port) => Some(Self { address: (Ipv4Addr::UNSPECIFIED, port).into(), dual_stack: false }),
            ListenAddress::Tcp(address) => Some(Self { address, dual_stack: false }),
            ListenAddress::Unix(_) => None,
        }
    }

    /// Fails if another program has the port. With SO_REUSEPORT alone, a second server would silently share it. An
    /// address that overlaps one of those that this server `holds` cannot be tested.
    pub fn check_free(self, mut holds: impl Iterator<Item = Self>) -> io::Result<()> {
        self.bind(holds.any(|own| overlaps(own.address, self.address))).map(drop)
    }

    pub fn bind(self, reuse_port: bool) -> io::Result<Socket> {
        let socket = Socket::new(Domain::for_address(self.address), Type::DGRAM.nonblocking(), None)?;
        socket.set_reuse_port(reuse_port)?;
        socket.set_recv_buffer_size(BUFFER_SIZE)?;
        socket.set_send_buffer_size(BUFFER_SIZE)?;
        if self.address.is_ipv6() {
            socket.set_only_v6(!self.dual_stack)?;
        }
        socket.bind(&self.address.into())?;
        Ok(socket)
    }
}

pub fn bind_report(config: &Config, listener: &Listener, error: &io::Error) -> Report {
    let cause = match error.kind() {
        ErrorKind::AddrInUse => "the UDP port is already in use".into(),
        _ => error.to_string(),
    };
    let message = format!("cannot listen on UDP {} for HTTP/3: {cause}", listener.address);
    config
        .error(listener.origin, message)
        .hint("`ss -ulpn` shows who has it; `server.http3 = false` goes without")
        .into()
}
