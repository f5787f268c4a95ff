//! The UDP sockets for HTTP/3.
//!
//! An address has one SO_REUSEPORT group. Each generation gets a *bank* of consecutive sockets in it, one for each
//! worker, so an old worker keeps receiving the packets of its connections. No socket is closed while the group is in
//! use, because the kernel would move the last one into the gap, and connection ids name sockets by their index. The
//! bank of a generation that has exited is reused instead.

mod saved;
mod steering;

use std::{
    io::{self, ErrorKind},
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    ops::Range,
    os::fd::{AsFd, BorrowedFd},
};

use conf::{Config, ListenAddress, Listener, Report};
use ipc::{
    Time,
    quic::{ALT_SVC_LIFETIME, SocketInfo},
};
use serde::{Deserialize, Serialize};
use socket2::{Domain, Socket, Type};

pub use self::saved::SavedQuicSockets;
use self::steering::Steering;

/// The size that is asked for each socket's buffers, which all its connections share. The kernel caps it at
/// `net.core.rmem_max` and `net.core.wmem_max`.
const BUFFER_SIZE: usize = 4 << 20;

/// The sockets of all generations that have a worker.
#[derive(Default)]
pub struct QuicSockets {
    groups: Vec<Group>,
    /// Until when clients may remember an `Alt-Svc` of ours.
    announced_until: Time,
}

/// The sockets of one address.
struct Group {
    address: UdpAddress,
    /// The sockets in the order of their `bind` calls, which is how the kernel numbers them.
    sockets: Vec<Socket>,
    banks: Vec<Bank>,
    secret: [u8; 32],
    attached: Option<Steering>,
}

/// An address to bind.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct UdpAddress {
    address: SocketAddr,
    dual_stack: bool,
}

/// The sockets that one generation has in a group.
#[derive(Clone, Serialize, Deserialize)]
struct Bank {
    generation: u64,
    /// The index of the group's address in that generation's `Config::listeners`.
    listener: usize,
    sockets: Range<u16>,
}

impl QuicSockets {
    /// Gives a new generation a bank for each of its listeners with HTTP/3.
    pub fn add_generation(&mut self, generation: u64, config: &Config, workers: usize) -> Result<(), Report> {
        UdpAddress::all(config).try_for_each(|(index, listener, address)| {
            let added = self.group(address).and_then(|group| group.add_bank(generation, index, workers));
            added.map_err(|error| bind_report(config, listener, &error))
        })
    }

    /// Returns the sockets of one worker.
    pub fn of_worker(&self, generation: u64, slot: usize) -> Vec<(SocketInfo, BorrowedFd<'_>)> {
        let own = self.groups.iter().filter_map(|group| {
            let bank = group.banks.iter().find(|bank| bank.generation == generation)?;
            let index = bank.sockets.clone().nth(slot)?;
            Some((
                SocketInfo { listener: bank.listener, index, secret: group.secret },
                group.sockets[usize::from(index)].as_fd(),
            ))
        });
        own.collect()
    }

    /// Returns the time until which clients may remember that this server had HTTP/3.
    pub fn announced_until(&self) -> Time {
        self.announced_until
    }

    /// Frees the banks and closes the groups that no worker uses any more, and steers packets to the rest. New clients go
    /// to the generation `serving`. `is_read` tells whether a generation has, or is about to get, a worker in a slot.
    pub fn update(&mut self, serving: u64, is_read: impl Fn(u64, usize) -> bool, now: Time) -> io::Result<()> {
        if self.groups.iter().any(|group| group.banks.iter().any(|bank| bank.generation == serving)) {
            self.announced_until = now + ALT_SVC_LIFETIME;
        }
        for group in &mut self.groups {
            group.banks.retain(|bank| (0..bank.sockets.len()).any(|slot| is_read(bank.generation, slot)));
        }
        self.groups.retain(|group| !group.banks.is_empty());
        self.groups.iter_mut().map(|group| group.steer(serving, &is_read)).fold(Ok(()), Result::and)
    }

    /// Returns the group for `address`, which has no socket yet if it is new.
    fn group(&mut self, address: UdpAddress) -> io::Result<&mut Group> {
        if let Some(index) = self.groups.iter().position(|group| group.address == address) {
            return Ok(&mut self.groups[index]);
        }
        address.check_free(self.groups.iter().map(|group| group.address))?;
        let mut secret = [0; 32];
        getrandom::fill(&mut secret).map_err(|error| io::Error::other(error.to_string()))?;
        Ok(self.groups.push_mut(Group { address, sockets: Vec::new(), banks: Vec::new(), secret, attached: None }))
    }
}

impl Group {
    /// Takes the first gap that is large enough, and binds the sockets that it lacks.
    fn add_bank(&mut self, generation: u64, listener: usize, workers: usize) -> io::Result<()> {
        self.banks.sort_by_key(|bank| bank.sockets.start);
        let mut start = 0;
        for bank in &self.banks {
            if start + workers > bank.sockets.start.into() {
                start = bank.sockets.end.into();
            }
        }
        let end = u16::try_from(start + workers).map_err(|_| io::Error::other("too many old workers are draining"))?;
        while self.sockets.len() < end.into() {
            self.sockets.push(self.address.bind(true)?);
        }
        self.banks.push(Bank { generation, listener, sockets: start as u16..end });
        Ok(())
    }

    fn steer(&mut self, serving: u64, is_read: impl Fn(u64, usize) -> bool) -> io::Result<()> {
        let read = |bank: &Bank| -> Vec<_> {
            bank.sockets
                .clone()
                .enumerate()
                .filter(|(slot, _)| is_read(bank.generation, *slot))
                .map(|(_, index)| index)
                .collect()
        };
        // Without a bank of the serving generation, the newest one takes new clients: it is starting, or refuses them.
        let Some(bank) = self.banks.iter().max_by_key(|bank| (bank.generation == serving, bank.generation)) else {
            return Ok(());
        };
        let steering = Steering::new(self.banks.iter().flat_map(read).collect(), read(bank));
        if self.attached.as_ref() == Some(&steering) {
            return Ok(());
        }
        self.attached.insert(steering).attach(&self.sockets[0])
    }
}

impl UdpAddress {
    /// Returns the listeners of `config` that have HTTP/3, each with its index and its address.
    fn all(config: &Config) -> impl Iterator<Item = (usize, &Listener, Self)> {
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
    fn check_free(self, mut holds: impl Iterator<Item = Self>) -> io::Result<()> {
        let (ip, port) = (self.address.ip(), self.address.port());
        let overlaps =
            |own: Self| own.address.port() == port && (own.address.ip().is_unspecified() || ip.is_unspecified());
        self.bind(holds.any(overlaps)).map(drop)
    }

    fn bind(self, reuse_port: bool) -> io::Result<Socket> {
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

fn bind_report(config: &Config, listener: &Listener, error: &io::Error) -> Report {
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
