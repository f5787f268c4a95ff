//! UDP sockets for relaying: the one that faces all clients, and one for each client towards its backend.
//!
//! Unlike those for QUIC, they let the kernel fragment a long datagram, since a relay cannot choose the size.

use std::{
    io::{self, IoSlice, IoSliceMut},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    os::fd::{AsFd, AsRawFd, OwnedFd},
    task::{Poll, ready},
};

use nix::sys::{
    socket::{ControlMessage, ControlMessageOwned, MsgFlags, SockaddrStorage, recvmsg, sendmsg},
    stat::fstat,
};
use socket2::{Domain, SockRef, Socket, Type};

use crate::runtime::{self, Interest, Io};

/// A buffer of this size holds any datagram.
pub const MAX_DATAGRAM: usize = 64 << 10;

/// The two ends of a client's datagrams, as the socket spells them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct UdpPath {
    pub client: SocketAddr,
    /// The address that the client sent to. A client ignores a reply from any other.
    pub local: IpAddr,
}

/// A socket that the master has bound, with IP_PKTINFO or IPV6_RECVPKTINFO on.
pub struct UdpListener {
    io: Io,
    /// The socket's inode, by which every process knows it.
    pub id: u64,
    pub address: SocketAddr,
}

impl UdpListener {
    pub fn new(socket: OwnedFd) -> io::Result<Self> {
        let address = SockRef::from(&socket).local_addr()?.as_socket().ok_or(io::ErrorKind::InvalidInput)?;
        Ok(Self { id: fstat(&socket)?.st_ino, address, io: Io::for_reading(socket)? })
    }

    /// Closes this process's descriptor, and removes the socket from epoll, since other processes may still hold it.
    pub fn close(self) {
        drop(self.io.into_fd());
    }

    /// Receives one datagram into `bytes`, and returns its length and its path.
    pub fn poll_receive(&self, bytes: &mut [u8]) -> Poll<io::Result<(usize, UdpPath)>> {
        let received = ready!(self.io.poll_call(Interest::Read, |socket| {
            let (mut parts, mut control) = ([IoSliceMut::new(bytes)], Control([0; _]));
            let message =
                recvmsg::<SockaddrStorage>(socket.as_raw_fd(), &mut parts, Some(&mut control.0), MsgFlags::empty())?;
            let local = message.cmsgs()?.find_map(|control| match control {
                ControlMessageOwned::Ipv4PacketInfo(info) => {
                    Some(Ipv4Addr::from(info.ipi_spec_dst.s_addr.to_ne_bytes()).into())
                }
                ControlMessageOwned::Ipv6PacketInfo(info) => Some(Ipv6Addr::from(info.ipi6_addr.s6_addr).into()),
                _ => None,
            });
            let client = message.address.as_ref().and_then(socket_address).ok_or(io::ErrorKind::InvalidData)?;
            Ok((message.bytes, UdpPath { client, local: local.unwrap_or(self.address.ip()) }))
        }));
        runtime::spend(0);
        Poll::Ready(received)
    }

    /// Sends one datagram back along `path`. It never waits: with a full buffer it fails with `WouldBlock`.
    pub fn send(&self, bytes: &[u8], path: UdpPath) -> io::Result<()> {
        let (socket, to) = (self.io.as_fd().as_raw_fd(), SockaddrStorage::from(path.client));
        let send =
            |from: &[ControlMessage]| sendmsg(socket, &[IoSlice::new(bytes)], from, MsgFlags::empty(), Some(&to));
        match path.local {
            ip if ip == self.address.ip() || ip.to_canonical().is_multicast() => send(&[]),
            IpAddr::V4(ip) => send(&[ControlMessage::Ipv4PacketInfo(&libc::in_pktinfo {
                ipi_ifindex: 0,
                ipi_spec_dst: libc::in_addr { s_addr: u32::from_ne_bytes(ip.octets()) },
                ipi_addr: libc::in_addr { s_addr: 0 },
            })]),
            IpAddr::V6(ip) => send(&[ControlMessage::Ipv6PacketInfo(&libc::in6_pktinfo {
                ipi6_ifindex: 0,
                ipi6_addr: libc::in6_addr { s6_addr: ip.octets() },
            })]),
        }?;
        Ok(())
    }
}

/// Room for one control message with packet information, aligned as a `cmsghdr`.
#[repr(align(8))]
struct Control([u8; 64]);

fn socket_address(address: &SockaddrStorage) -> Option<SocketAddr> {
    address.as_sockaddr_in().map(|&v4| v4.into()).or_else(|| address.as_sockaddr_in6().map(|&v6| v6.into()))
}

/// A socket that is connected to one backend. It has a source port of its own, and receives from no other address.
pub struct UdpConnection(Io);

impl UdpConnection {
    pub fn new(socket: OwnedFd) -> io::Result<Self> {
        let io = Io::for_reading(socket)?;
        // Epoll reports a datagram that is there already.
        io.clear_ready(Interest::Read);
        Ok(Self(io))
    }

    pub fn connect(address: SocketAddr) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(address), Type::DGRAM.nonblocking(), None)?;
        socket.connect(&address.into())?;
        Self::new(socket.into())
    }

    /// Sends `parts` as one datagram. It never waits: with a full buffer it fails with `WouldBlock`.
    pub fn send(&self, parts: [&[u8]; 2]) -> io::Result<()> {
        SockRef::from(&self.0).send_vectored(&parts.map(IoSlice::new)).map(drop)
    }

    /// Receives one datagram into `bytes`, and returns its length. An ICMP error for an earlier `send` shows here too.
    pub fn poll_receive(&self, bytes: &mut [u8]) -> Poll<io::Result<usize>> {
        let flags = MsgFlags::empty();
        self.0.poll_transfer(Interest::Read, |socket| Ok(nix::sys::socket::recv(socket.as_raw_fd(), bytes, flags)?))
    }

    /// Returns the socket, removed from epoll.
    pub fn into_fd(self) -> OwnedFd {
        self.0.into_fd()
    }
}
