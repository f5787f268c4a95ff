//! The listening sockets. The master holds them, so connections queue while a worker is replaced.
//!
//! A TCP address has one SO_REUSEPORT socket for each worker. Closing one would reset the connections queued on it. So
//! when the worker count shrinks, the surplus sockets stay open and are divided among the workers, and a BPF program
//! steers new connections to the other sockets. Generations share sockets, and the last one closes them.

mod quic;
mod saved;
mod tcp;
mod udp;

use std::{
    io::{self, ErrorKind},
    net::SocketAddr,
    os::fd::{AsFd, BorrowedFd},
    rc::Rc,
};

use conf::{Config, ListenAddress, ListenerKind, Report};
use nix::sys::stat::fstat;
use socket2::Socket;

pub use self::{
    quic::{QuicSockets, SavedQuicSockets},
    saved::SavedListeners,
};
use crate::socket_file::{BACKLOG, BindError, SocketFile};

/// Anyone may connect to a unix listener, as to a TCP port. The directory's permissions can restrict that.
const UNIX_MODE: u32 = 0o666;

/// The sockets of one generation, in the order of its config's listeners.
#[derive(Default)]
pub struct Listeners {
    groups: Vec<Group>,
    workers: usize,
}

/// The sockets of one listener.
#[derive(Clone)]
struct Group {
    /// The listener's address as the config spells it, with `/udp` after it for UDP.
    name: String,
    sockets: GroupSockets,
}

/// The sockets of a listener, by address family.
#[derive(Clone)]
enum GroupSockets {
    /// An SO_REUSEPORT group. Its sockets are in the order of their `listen` calls, which is how the kernel numbers
    /// them.
    Tcp(SocketAddr, Vec<Rc<Socket>>),
    Unix(Rc<SocketFile>),
    /// The group of a UDP stream. It never changes its size, which would send clients to other workers.
    Udp(SocketAddr, Vec<Rc<Socket>>),
}

impl Listeners {
    /// Returns the listeners for `config`. Those of `self` are reused if they are still reachable, and the rest are
    /// bound.
    pub fn successor(&self, config: &Config, workers: usize) -> Result<Self, Report> {
        let mut next = Self { groups: Vec::new(), workers };
        for listener in &config.listeners {
            let name = listener.name();
            let sockets = match self.groups.iter().find(|group| group.name == name && group.sockets.is_reachable()) {
                Some(group) => Ok(group.sockets.clone()),
                None if listener.kind == ListenerKind::Datagram => {
                    udp::bind_group(&listener.address, workers, self.udp_addresses().chain(next.udp_addresses()))
                        .map(|(address, all)| GroupSockets::Udp(address, all.into_iter().map(Rc::new).collect()))
                        .map_err(BindError::from)
                }
                None => listen(&listener.address, self.addresses().chain(next.addresses())),
            };
            match sockets.and_then(|sockets| Ok(sockets.grow_to(self.workers, workers)?)) {
                Ok(sockets) => next.groups.push(Group { name, sockets }),
                Err(error) => return Err(bind_report(config, listener, &error)),
            }
        }
        Ok(next)
    }

    /// Spreads new connections over one socket for each worker.
    pub fn steer(&self) -> io::Result<()> {
        self.groups.iter().try_for_each(|group| match &group.sockets {
            GroupSockets::Tcp(_, sockets) if sockets.len() > 1 => tcp::steer(&sockets[0], self.workers),
            _ => Ok(()),
        })
    }

    /// Returns the sockets that the worker in `slot` accepts from, each with its index in `Config::listeners`.
    pub fn of_slot(&self, slot: usize) -> Vec<(usize, BorrowedFd<'_>)> {
        let mut own = Vec::new();
        for (index, group) in self.groups.iter().enumerate() {
            match &group.sockets {
                GroupSockets::Tcp(_, all) | GroupSockets::Udp(_, all) => {
                    own.extend(all.iter().skip(slot).step_by(self.workers).map(|s| (index, s.as_fd())))
                }
                GroupSockets::Unix(file) => own.push((index, file.as_fd())),
            }
        }
        own
    }

    /// Returns each address as the config spells it.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.groups.iter().map(|group| group.name.as_str())
    }

    /// Returns the bound TCP addresses.
    pub fn addresses(&self) -> impl Iterator<Item = SocketAddr> + Clone {
        self.groups.iter().filter_map(|group| match group.sockets {
            GroupSockets::Tcp(address, _) => Some(address),
            GroupSockets::Unix(_) | GroupSockets::Udp(..) => None,
        })
    }

    /// Returns the inode of each socket of a UDP stream, with the slot of the worker that reads it.
    pub fn udp_sockets(&self) -> impl Iterator<Item = (u64, usize)> {
        let sockets = self.udp_groups().flat_map(|(_, all)| all.iter().enumerate());
        sockets.filter_map(|(index, socket)| Some((fstat(socket).ok()?.st_ino, index % self.workers)))
    }

    fn udp_addresses(&self) -> impl Iterator<Item = SocketAddr> + Clone {
        self.udp_groups().map(|(address, _)| address)
    }

    fn udp_groups(&self) -> impl Iterator<Item = (SocketAddr, &[Rc<Socket>])> + Clone {
        self.groups.iter().filter_map(|group| match &group.sockets {
            GroupSockets::Udp(address, all) => Some((*address, &all[..])),
            _ => None,
        })
    }
}

impl GroupSockets {
    fn is_reachable(&self) -> bool {
        match self {
            Self::Tcp(..) | Self::Udp(..) => true,
            Self::Unix(file) => file.is_in_place(),
        }
    }

    /// Adds sockets until there is one for each of `workers`. The new ones get no connection until
    /// [`Listeners::steer`], so they can be closed again if the reload fails.
    fn grow_to(mut self, serving: usize, workers: usize) -> io::Result<Self> {
        if let Self::Tcp(address, sockets) = &mut self
            && sockets.len() < workers
        {
            if Rc::strong_count(&sockets[0]) > 1 {
                // If steering fails, connections only wait in the new sockets until the new workers start.
                _ = tcp::steer(&sockets[0], serving);
            }
            let dual_stack = address.is_ipv6() && !sockets[0].only_v6()?;
            while sockets.len() < workers {
                let socket = tcp::bind(*address, dual_stack, true)?;
                socket.listen(BACKLOG)?;
                sockets.push(socket.into());
            }
        }
        Ok(self)
    }
}

/// Opens the first socket of a new listener. `held` are the TCP addresses that this server already listens on.
fn listen(address: &ListenAddress, held: impl Iterator<Item = SocketAddr> + Clone) -> Result<GroupSockets, BindError> {
    let (address, socket) = match address {
        &ListenAddress::Any(port) => tcp::bind_any(port, held)?,
        &ListenAddress::Tcp(address) => tcp::bind_first(address, false, held)?,
        ListenAddress::Unix(path) => return Ok(GroupSockets::Unix(SocketFile::bind(path, UNIX_MODE)?.into())),
    };
    socket.set_reuse_port(true)?;
    socket.listen(BACKLOG)?;
    Ok(GroupSockets::Tcp(address, vec![socket.into()]))
}

fn bind_report(config: &Config, listener: &conf::Listener, error: &BindError) -> Report {
    let is_tcp = !matches!(listener.address, ListenAddress::Unix(_));
    let cause = match error {
        BindError::Os(error) if error.kind() == ErrorKind::AddrNotAvailable => {
            "this machine has no such address".into()
        }
        BindError::Os(error) if error.kind() == ErrorKind::PermissionDenied && is_tcp => {
            "permission denied; a port below 1024 needs root or CAP_NET_BIND_SERVICE".into()
        }
        error => error.to_string(),
    };
    config.error(listener.origin, format!("cannot listen on {}: {cause}", listener.name())).into()
}
