//! Binds the sockets of an SO_REUSEPORT group, and steers connections among them.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
};

use nix::sys::socket::{setsockopt, sockopt::AttachReusePortCbpf};
use socket2::{Domain, Socket, Type};

/// Binds the first socket for `port` on all addresses: dual-stack, or IPv4 alone if the kernel has no IPv6.
pub fn bind_any(port: u16, held: impl Iterator<Item = SocketAddr> + Clone) -> io::Result<(SocketAddr, Socket)> {
    match bind_first((Ipv6Addr::UNSPECIFIED, port).into(), true, held.clone()) {
        Err(error) if error.raw_os_error() == Some(libc::EAFNOSUPPORT) => {
            bind_first((Ipv4Addr::UNSPECIFIED, port).into(), false, held)
        }
        bound => bound,
    }
}

/// Binds the first socket of a group, and returns it with its address.
///
/// SO_REUSEPORT is left off for the bind, or a second server would silently share the port. The exception is an
/// address that overlaps one that this server already holds.
pub fn bind_first(
    address: SocketAddr,
    dual_stack: bool,
    mut held: impl Iterator<Item = SocketAddr>,
) -> io::Result<(SocketAddr, Socket)> {
    Ok((address, bind(address, dual_stack, held.any(|own| overlaps(own, address)))?))
}

/// Whether two different addresses compete for the same packets.
pub fn overlaps(one: SocketAddr, other: SocketAddr) -> bool {
    one.port() == other.port() && (one.ip().is_unspecified() || other.ip().is_unspecified())
}

pub fn bind(address: SocketAddr, dual_stack: bool, reuse_port: bool) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    socket.set_reuse_address(true)?;
    socket.set_reuse_port(reuse_port)?;
    // Accepted sockets inherit TCP_NODELAY from the listener.
    socket.set_tcp_nodelay(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(!dual_stack)?;
    }
    socket.bind(&address.into())?;
    Ok(socket)
}

/// Attaches a classic BPF program to the group of `member`, so that the kernel picks at random among its first `count`
/// sockets (SO_ATTACH_REUSEPORT_CBPF in socket(7)).
pub fn steer(member: &Socket, count: usize) -> io::Result<()> {
    let instruction = |code: u32, k: u32| libc::sock_filter { code: code as u16, jt: 0, jf: 0, k };
    let mut program = [
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, (libc::SKF_AD_OFF + libc::SKF_AD_RANDOM) as u32),
        instruction(libc::BPF_ALU | libc::BPF_MOD | libc::BPF_K, count as u32),
        instruction(libc::BPF_RET | libc::BPF_A, 0),
    ];
    let program = libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr() };
    Ok(setsockopt(member, AttachReusePortCbpf, &program)?)
}
