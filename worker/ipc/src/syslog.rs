//! Syslog in the BSD format (RFC 3164), which the master and the workers both send.
//!
//! The master makes one datagram socket for each syslog destination, and its workers inherit it. So whichever process
//! connects the socket does that for all. The master relies on this for a host name, since it never asks DNS itself.

use std::{
    fmt, io,
    net::{IpAddr, SocketAddr},
    process,
};

use conf::{Address, Level};
use jiff::Timestamp;
use socket2::{Domain, SockAddr, Socket, Type};

use crate::log::{MAX_MESSAGE, level_name, one_line, zone};

/// Returns the PRI part for the facility `local7`, which nginx uses too.
pub fn priority(level: Level) -> &'static str {
    match level {
        Level::Error => "<187>",
        Level::Warn => "<188>",
        Level::Info => "<190>",
        Level::Debug => "<191>",
    }
}

/// Formats a line of the error log for [`datagram`]. The time and the process id go into the header.
pub fn error_line(level: Level, message: fmt::Arguments<'_>) -> String {
    format!("{}{}: {}\n", priority(level), level_name(level), one_line(&message.to_string(), MAX_MESSAGE))
}

/// Returns the time and the tag for messages that leave now. A local daemon adds the host name itself.
pub fn header(to: &Address) -> String {
    let time = Timestamp::now().to_zoned_datetime(zone().clone());
    let host = match to {
        Address::Unix(_) => String::new(),
        _ => nix::unistd::gethostname().map_or("localhost".into(), |name| name.to_string_lossy().into_owned()) + " ",
    };
    format!("{} {host}turnpike[{}]: ", time.strftime("%b %e %H:%M:%S"), process::id())
}

/// Builds the message for a line that starts with its [`priority`].
pub fn datagram(header: &str, line: &[u8]) -> Vec<u8> {
    let (priority, text) = line.split_at(priority(Level::Info).len().min(line.len()));
    [priority, header.as_bytes(), text.strip_suffix(b"\n").unwrap_or(text)].concat()
}

/// Makes the socket for a destination, and connects it if that needs no DNS and the daemon is there. For a host name it
/// is a dual-stack socket, unless the kernel lacks IPv6.
pub fn open(to: &Address) -> io::Result<Socket> {
    let new = |domain| Socket::new(domain, Type::DGRAM, None);
    let socket = match to {
        Address::Unix(_) => new(Domain::UNIX),
        Address::Ip(address) => new(Domain::for_address(*address)),
        Address::Name(..) => new(Domain::IPV6)
            .and_then(|socket| socket.set_only_v6(false).map(|()| socket))
            .or_else(|_| new(Domain::IPV4)),
    }?;
    // A send connects again, and reports the error if it persists.
    _ = connect(&socket, to);
    Ok(socket)
}

/// Connects the socket to a path or an IP address. Does nothing for a host name.
pub fn connect(socket: &Socket, to: &Address) -> io::Result<()> {
    match to {
        Address::Unix(path) => socket.connect(&SockAddr::unix(path)?),
        Address::Ip(address) => connect_udp(socket, *address),
        Address::Name(..) => Ok(()),
    }
}

/// Connects a UDP socket to `address`, unless that is its peer already.
pub fn connect_udp(socket: &Socket, mut address: SocketAddr) -> io::Result<()> {
    if let (IpAddr::V4(ip), true) = (address.ip(), socket.local_addr()?.is_ipv6()) {
        address.set_ip(ip.to_ipv6_mapped().into());
    }
    match socket.peer_addr().ok().and_then(|peer| peer.as_socket()) {
        Some(peer) if peer == address => return Ok(()),
        // Without this, the socket would keep the source address that suited its last peer.
        Some(_) => rustix::net::connect_unspec(socket)?,
        None => {}
    }
    socket.connect(&address.into())
}
