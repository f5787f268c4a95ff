//! The listening sockets. The master holds them, so connections queue while a worker is replaced.
//!
//! A TCP address has one SO_REUSEPORT socket for each worker. Closing one would reset what is queued on it, so when
//! the worker count shrinks, the surplus sockets stay open and are shared out among the workers, and a small BPF
//! program steers new connections to the others. Generations share sockets: one closes with the last that holds it.

use std::{
    io::{self, ErrorKind},
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    os::fd::{AsFd, BorrowedFd, RawFd},
    path::PathBuf,
    rc::Rc,
};

use anyhow::Result;
use conf::{Config, ListenAddress, Report};
use nix::sys::socket::{setsockopt, sockopt::AttachReusePortCbpf};
use serde::{Deserialize, Serialize};
use socket2::{Domain, Socket, Type};

use crate::{
    socket_file::{self, BACKLOG, SocketFile},
    sys,
    upgrade::Bequest,
};

/// As for a TCP port, anyone may connect. The directory's permissions narrow that.
const UNIX_MODE: u32 = 0o666;

/// The sockets of one generation, in the order of its config's listeners.
#[derive(Default)]
pub struct Listeners {
    groups: Vec<Group>,
    workers: usize,
}

#[derive(Clone)]
struct Group {
    /// As the config spells it.
    name: String,
    sockets: Sockets,
}

#[derive(Clone)]
enum Sockets {
    /// In the order in which they began to listen, which is how the kernel numbers them.
    Tcp(SocketAddr, Vec<Rc<Socket>>),
    Unix(Rc<SocketFile>),
}

/// [`Listeners`] on their way through an upgrade.
#[derive(Serialize, Deserialize)]
pub struct Legacy {
    groups: Vec<LegacyGroup>,
    workers: usize,
}

#[derive(Serialize, Deserialize)]
struct LegacyGroup {
    name: String,
    sockets: LegacySockets,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum LegacySockets {
    Tcp { address: SocketAddr, all: Vec<RawFd> },
    Unix { path: PathBuf, socket: RawFd },
}

impl Listeners {
    /// The listeners for `config`: those of `self` that it still names and that can be reached, and new ones.
    pub fn successor(&self, config: &Config, workers: usize) -> Result<Self, Report> {
        let mut next = Self { groups: Vec::new(), workers };
        for listener in &config.listeners {
            let name = listener.address.to_string();
            let sockets = match self.groups.iter().find(|group| group.name == name && group.sockets.is_reachable()) {
                Some(group) => Ok(group.sockets.clone()),
                None => listen(&listener.address, self.addresses().chain(next.addresses())),
            };
            match sockets.and_then(|sockets| sockets.grown(self.workers, workers)) {
                Ok(sockets) => next.groups.push(Group { name, sockets }),
                Err(error) => return Err(refusal(config, listener, &error)),
            }
        }
        Ok(next)
    }

    /// Spreads new connections over one socket for each worker.
    pub fn steer(&self) -> io::Result<()> {
        self.groups.iter().try_for_each(|group| match &group.sockets {
            Sockets::Tcp(_, sockets) if sockets.len() > 1 => steer(&sockets[0], self.workers),
            _ => Ok(()),
        })
    }

    /// What the worker in `slot` accepts from, each with its index in the config's listeners.
    pub fn of_slot(&self, slot: usize) -> Vec<(usize, BorrowedFd<'_>)> {
        let mut own = Vec::new();
        for (index, group) in self.groups.iter().enumerate() {
            match &group.sockets {
                Sockets::Tcp(_, all) => {
                    own.extend(all.iter().skip(slot).step_by(self.workers).map(|s| (index, s.as_fd())))
                }
                Sockets::Unix(file) => own.push((index, file.as_fd())),
            }
        }
        own
    }

    /// Each address as the config spells it.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.groups.iter().map(|group| group.name.as_str())
    }

    /// The TCP addresses, as they are bound.
    pub fn addresses(&self) -> impl Iterator<Item = SocketAddr> {
        self.groups.iter().filter_map(|group| match group.sockets {
            Sockets::Tcp(address, _) => Some(address),
            Sockets::Unix(_) => None,
        })
    }

    pub fn legacy<'a>(&'a self, bequest: &mut Bequest<'a>) -> Legacy {
        let groups = self.groups.iter().map(|group| {
            let sockets = match &group.sockets {
                Sockets::Tcp(address, all) => {
                    LegacySockets::Tcp { address: *address, all: all.iter().map(|s| bequest.add(s)).collect() }
                }
                Sockets::Unix(file) => LegacySockets::Unix { path: file.path.clone(), socket: bequest.add(file) },
            };
            LegacyGroup { name: group.name.clone(), sockets }
        });
        Legacy { groups: groups.collect(), workers: self.workers }
    }

    pub fn resume(legacy: Legacy) -> io::Result<Self> {
        let groups = legacy.groups.into_iter().map(|LegacyGroup { name, sockets }| {
            let sockets = match sockets {
                LegacySockets::Tcp { address, all } => {
                    let all = all.into_iter().map(|number| Ok(Rc::new(sys::inherit(number)?.into())));
                    Sockets::Tcp(address, all.collect::<io::Result<_>>()?)
                }
                LegacySockets::Unix { path, socket } => {
                    Sockets::Unix(SocketFile::adopt(sys::inherit(socket)?, path).into())
                }
            };
            Ok(Group { name, sockets })
        });
        Ok(Self { groups: groups.collect::<io::Result<_>>()?, workers: legacy.workers })
    }
}

impl Legacy {
    /// Finds out, without listening, whether the addresses that `config` adds to these are free.
    pub fn admit(&self, config: &Config) -> Result<(), Report> {
        let held = self.groups.iter().filter_map(|group| match group.sockets {
            LegacySockets::Tcp { address, .. } => Some(address),
            LegacySockets::Unix { .. } => None,
        });
        let is_new =
            |listener: &&conf::Listener| self.groups.iter().all(|group| group.name != listener.address.to_string());
        config.listeners.iter().filter(is_new).try_for_each(|listener| {
            let free = match &listener.address {
                ListenAddress::Unix(path) => socket_file::is_stale(path).map(drop),
                address => bind_first(address, held.clone()).map(drop),
            };
            free.map_err(|error| refusal(config, listener, &error))
        })
    }
}

impl Sockets {
    fn is_reachable(&self) -> bool {
        match self {
            Self::Tcp(..) => true,
            Self::Unix(file) => file.is_in_place(),
        }
    }

    /// With a socket for each of `workers`. Those that are added get no connection until [`Listeners::steer`], so
    /// they can be closed again if the reload fails.
    fn grown(mut self, serving: usize, workers: usize) -> io::Result<Self> {
        if let Self::Tcp(address, sockets) = &mut self
            && sockets.len() < workers
        {
            if Rc::strong_count(&sockets[0]) > 1 {
                // Without steering, connections merely wait in the new sockets for the new workers.
                _ = steer(&sockets[0], serving);
            }
            let dual_stack = address.is_ipv6() && !sockets[0].only_v6()?;
            while sockets.len() < workers {
                let socket = bind(*address, dual_stack, true)?;
                socket.listen(BACKLOG)?;
                sockets.push(socket.into());
            }
        }
        Ok(self)
    }
}

fn listen(address: &ListenAddress, held: impl Iterator<Item = SocketAddr>) -> io::Result<Sockets> {
    if let ListenAddress::Unix(path) = address {
        return Ok(Sockets::Unix(SocketFile::bind(path, UNIX_MODE)?.into()));
    }
    let socket = bind_first(address, held)?;
    socket.set_reuse_port(true)?;
    socket.listen(BACKLOG)?;
    let bound = socket.local_addr()?.as_socket().ok_or(ErrorKind::InvalidData)?;
    Ok(Sockets::Tcp(bound, vec![socket.into()]))
}

/// Binds the first socket of a TCP address. With SO_REUSEPORT a second server would share the port in silence, so it
/// goes without, unless the address overlaps one that is `held` by this server.
fn bind_first(address: &ListenAddress, mut held: impl Iterator<Item = SocketAddr>) -> io::Result<Socket> {
    let (address, dual_stack) = match *address {
        ListenAddress::Any(port) => ((Ipv6Addr::UNSPECIFIED, port).into(), true),
        ListenAddress::Tcp(address) => (address, false),
        ListenAddress::Unix(_) => return Err(ErrorKind::InvalidInput.into()),
    };
    let shared =
        held.any(|own| own.port() == address.port() && (own.ip().is_unspecified() || address.ip().is_unspecified()));
    match bind(address, dual_stack, shared) {
        Err(error) if dual_stack && error.raw_os_error() == Some(libc::EAFNOSUPPORT) => {
            bind((Ipv4Addr::UNSPECIFIED, address.port()).into(), false, shared)
        }
        bound => bound,
    }
}

fn bind(address: SocketAddr, dual_stack: bool, shared: bool) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    socket.set_reuse_address(true)?;
    socket.set_reuse_port(shared)?;
    // Accepted sockets inherit it.
    socket.set_tcp_nodelay(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(!dual_stack)?;
    }
    socket.bind(&address.into())?;
    Ok(socket)
}

/// Has the kernel pick at random among the first `count` sockets of the group that `member` is in (socket(7)).
fn steer(member: &Socket, count: usize) -> io::Result<()> {
    let instruction = |code: u32, k: u32| libc::sock_filter { code: code as u16, jt: 0, jf: 0, k };
    let mut program = [
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, (libc::SKF_AD_OFF + libc::SKF_AD_RANDOM) as u32),
        instruction(libc::BPF_ALU | libc::BPF_MOD | libc::BPF_K, count as u32),
        instruction(libc::BPF_RET | libc::BPF_A, 0),
    ];
    let program = libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr() };
    Ok(setsockopt(member, AttachReusePortCbpf, &program)?)
}

fn refusal(config: &Config, listener: &conf::Listener, error: &io::Error) -> Report {
    let cause = match (error.kind(), &listener.address) {
        (ErrorKind::AddrInUse, _) => "the address is in use; stop the program that has it, or listen elsewhere".into(),
        (ErrorKind::AddrNotAvailable, _) => "this machine has no such address".into(),
        (ErrorKind::PermissionDenied, ListenAddress::Any(_) | ListenAddress::Tcp(_)) => {
            "permission denied; a port below 1024 needs root or CAP_NET_BIND_SERVICE".into()
        }
        _ => error.to_string(),
    };
    let mut report = Report::default();
    report.push(config.error(listener.origin, format!("cannot listen on {}: {cause}", listener.address)));
    report
}
