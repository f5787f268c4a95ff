//! Allocates ports that no other test, in this process or another, can be given.

use std::{
    fs, mem,
    net::{Ipv4Addr, SocketAddr},
    os::{
        linux::net::SocketAddrExt,
        unix::net::{self, UnixDatagram},
    },
    sync::LazyLock,
};

use socket2::{Domain, Socket, Type};

use super::raise_descriptor_limit;

/// The ports outside the ephemeral range, which the kernel never gives to an outgoing connection.
static CANDIDATES: LazyLock<Vec<u16>> = LazyLock::new(|| {
    // Each claim holds a descriptor, and the usual soft limit is 1024.
    raise_descriptor_limit();

    let range = fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").unwrap();
    let ends: Vec<u16> = range.split_whitespace().map(|end| end.parse().unwrap()).collect();
    (10_000..=u16::MAX).filter(|port| !(ends[0]..=ends[1]).contains(port)).collect()
});

/// Returns a port that nothing listens on, and reserves it until this process exits.
pub fn free_port() -> u16 {
    let tries = (0..1000).filter_map(|_| fastrand::choice(&*CANDIDATES).copied());
    tries.filter(|&port| claim(port)).find(|&port| is_unused(port)).expect("no free port outside ip_local_port_range")
}

/// `127.0.0.1` with a [`free_port`].
pub fn free_address() -> String {
    format!("127.0.0.1:{}", free_port())
}

/// Locks a port by binding an abstract socket name. Such a name has the same scope as a port, the network namespace,
/// and the kernel frees it however the process ends.
fn claim(port: u16) -> bool {
    let name = net::SocketAddr::from_abstract_name(format!("turnpike-test-port-{port}")).unwrap();
    UnixDatagram::bind_addr(&name).map(mem::forget).is_ok()
}

/// Probes a port by binding it. The socket never listens, so a copy that a parallel test's fork holds for a moment does
/// not block the server's bind.
fn is_unused(port: u16) -> bool {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_reuse_address(true).unwrap();
    socket.bind(&SocketAddr::from((Ipv4Addr::UNSPECIFIED, port)).into()).is_ok()
}
