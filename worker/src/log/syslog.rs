//! Sends log lines to a syslog daemon. This blocks, so it runs in the offload pool.

use std::{
    io::{self, ErrorKind},
    net::ToSocketAddrs,
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use conf::Address;
use ipc::syslog;
use socket2::Socket;

use super::write::Loss;

/// How long the address of a host name is used before the next lookup, and how long after a failed lookup.
const RESOLVE_EVERY: Duration = Duration::from_secs(30);
const RETRY_EVERY: Duration = Duration::from_secs(1);

/// A datagram socket to a syslog daemon.
pub struct Syslog {
    socket: Socket,
    address: &'static Address,
    /// When the host name is next looked up, and why the last lookup failed.
    lookup: Mutex<(Instant, Option<String>)>,
}

impl Syslog {
    pub fn new(socket: Socket, address: &'static Address) -> Self {
        Self { socket, address, lookup: Mutex::new((Instant::now(), None)) }
    }

    /// Sends each line, which starts with its priority, as one datagram.
    pub fn write(&self, lines: &[u8]) -> Option<Loss> {
        let (lookup_error, header) = (self.resolve_if_due(), syslog::header(self.address));
        let mut loss = None;
        for line in lines.split_inclusive(|&byte| byte == b'\n') {
            if let Err(error) = self.send(&syslog::datagram(&header, line)) {
                let cause = || lookup_error.clone().unwrap_or_else(|| error.to_string());
                loss.get_or_insert_with(|| (0, cause())).0 += 1;
            }
        }
        loss
    }

    /// Sends one datagram. An error means that one was lost: this one or, over UDP, an earlier one.
    fn send(&self, datagram: &[u8]) -> io::Result<()> {
        let Err(error) = self.socket.send(datagram) else { return Ok(()) };
        // The daemon may have restarted, and then has a new socket at the same path.
        syslog::connect(&self.socket, self.address)?;
        self.socket.send(datagram)?;
        // Over UDP, a refusal is the ICMP answer to an earlier datagram.
        let is_udp = !matches!(self.address, Address::Unix(_));
        if is_udp && error.kind() == ErrorKind::ConnectionRefused { Err(error) } else { Ok(()) }
    }

    /// Connects the socket to a current address of the host name, if there is a name. If that fails, the last address
    /// stays in use, and the result says why.
    fn resolve_if_due(&self) -> Option<String> {
        let Address::Name(host, port) = self.address else { return None };
        let mut lookup = self.lookup.lock().unwrap_or_else(PoisonError::into_inner);
        if lookup.0 <= Instant::now() {
            // The lowest address is IPv4 if there is one, and is the same in all workers.
            let connect = || match (host.as_str(), *port).to_socket_addrs()?.min() {
                Some(address) => syslog::connect_udp(&self.socket, address),
                None => Err(io::Error::other("the name has no address")),
            };
            let error = connect().err().map(|error| error.to_string());
            *lookup = (Instant::now() + if error.is_some() { RETRY_EVERY } else { RESOLVE_EVERY }, error);
        }
        lookup.1.clone()
    }
}
