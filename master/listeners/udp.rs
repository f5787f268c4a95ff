//! Binds the sockets of a UDP stream. They form an SO_REUSEPORT group, in which the kernel's hash keeps each client
//! with one socket for as long as the group keeps its size.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
};

use conf::ListenAddress;
use nix::sys::socket::{setsockopt, sockopt};
use socket2::{Domain, Socket, Type};

/// Datagrams wait in this buffer while a reload hands their flows over. net.core.rmem_max may allow less.
const RECEIVE_BUFFER: usize = 2 << 20;

/// Binds `count` sockets. `held` are the UDP addresses that this server already has.
pub fn bind_group(
    address: &ListenAddress,
    count: usize,
    held: impl Iterator<Item = SocketAddr> + Clone,
) -> io::Result<(SocketAddr, Vec<Socket>)> {
    let group = |address: SocketAddr, dual_stack| {
        // As with a TCP listener, the first bind shows whether another process has the port.
        let first = bind(address, dual_stack, held.clone().any(|own| super::tcp::overlaps(own, address)))?;
        first.set_reuse_port(true)?;
        let others = (1..count).map(|_| bind(address, dual_stack, true));
        Ok((address, [Ok(first)].into_iter().chain(others).collect::<io::Result<_>>()?))
    };
    match *address {
        ListenAddress::Tcp(address) => group(address, false),
        ListenAddress::Any(port) => group((Ipv6Addr::UNSPECIFIED, port).into(), true).or_else(|error: io::Error| {
            let has_ipv6 = error.raw_os_error() != Some(libc::EAFNOSUPPORT);
            if has_ipv6 { Err(error) } else { group((Ipv4Addr::UNSPECIFIED, port).into(), false) }
        }),
        ListenAddress::Unix(_) => Err(io::ErrorKind::Unsupported.into()),
    }
}

/// SO_REUSEADDR stays off, since for UDP it would let any process take the port over.
fn bind(address: SocketAddr, dual_stack: bool, reuse_port: bool) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM.nonblocking(), None)?;
    socket.set_reuse_port(reuse_port)?;
    socket.set_recv_buffer_size(RECEIVE_BUFFER)?;
    if address.is_ipv6() {
        socket.set_only_v6(!dual_stack)?;
        setsockopt(&socket, sockopt::Ipv6RecvPacketInfo, &true)?;
    } else {
        setsockopt(&socket, sockopt::Ipv4PacketInfo, &true)?;
    }
    socket.bind(&address.into())?;
    Ok(socket)
}
