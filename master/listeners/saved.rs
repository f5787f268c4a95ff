//! Saves the listeners for an upgrade, and restores them in the new binary.

use std::{io, net::SocketAddr, os::fd::RawFd, path::PathBuf, rc::Rc};

use conf::{Config, ListenAddress, ListenerKind, Report};
use serde::{Deserialize, Serialize};

use super::{Group, GroupSockets, Listeners, bind_report, tcp, udp};
use crate::{
    inherited_fds::InheritedFds,
    socket_file::{self, BindError, SocketFile},
    sys,
};

/// [`Listeners`], as saved in the upgrade state.
#[derive(Serialize, Deserialize)]
pub struct SavedListeners {
    groups: Vec<SavedGroup>,
    workers: usize,
}

/// The name and sockets of one listener, as saved in the upgrade state.
#[derive(Serialize, Deserialize)]
struct SavedGroup {
    name: String,
    sockets: SavedGroupSockets,
}

/// The address and descriptors of one listener, as saved in the upgrade state.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum SavedGroupSockets {
    Tcp { address: SocketAddr, all: Vec<RawFd> },
    Unix { path: PathBuf, socket: RawFd },
    Udp { address: SocketAddr, all: Vec<RawFd> },
}

impl Listeners {
    pub fn save<'a>(&'a self, fds: &mut InheritedFds<'a>) -> SavedListeners {
        let groups = self.groups.iter().map(|group| {
            let sockets = match &group.sockets {
                GroupSockets::Tcp(address, all) => {
                    SavedGroupSockets::Tcp { address: *address, all: all.iter().map(|s| fds.add(s)).collect() }
                }
                GroupSockets::Udp(address, all) => {
                    SavedGroupSockets::Udp { address: *address, all: all.iter().map(|s| fds.add(s)).collect() }
                }
                GroupSockets::Unix(file) => SavedGroupSockets::Unix { path: file.path.clone(), socket: fds.add(file) },
            };
            SavedGroup { name: group.name.clone(), sockets }
        });
        SavedListeners { groups: groups.collect(), workers: self.workers }
    }

    pub fn restore(saved: SavedListeners) -> io::Result<Self> {
        let groups = saved.groups.into_iter().map(|SavedGroup { name, sockets }| {
            let sockets = match sockets {
                SavedGroupSockets::Tcp { address, all } => GroupSockets::Tcp(address, inherit_all(all)?),
                SavedGroupSockets::Udp { address, all } => GroupSockets::Udp(address, inherit_all(all)?),
                SavedGroupSockets::Unix { path, socket } => {
                    GroupSockets::Unix(SocketFile::adopt(sys::inherit(socket)?, path).into())
                }
            };
            Ok(Group { name, sockets })
        });
        Ok(Self { groups: groups.collect::<io::Result<_>>()?, workers: saved.workers })
    }
}

fn inherit_all(numbers: Vec<RawFd>) -> io::Result<Vec<Rc<socket2::Socket>>> {
    numbers.into_iter().map(|number| Ok(Rc::new(sys::inherit(number)?.into()))).collect()
}

impl SavedListeners {
    /// Checks, without listening, that the addresses which `config` adds to these listeners are free.
    pub fn check_new_addresses(&self, config: &Config) -> Result<(), Report> {
        let held = self.groups.iter().filter_map(|group| match group.sockets {
            SavedGroupSockets::Tcp { address, .. } => Some(address),
            _ => None,
        });
        let held_udp = self.groups.iter().filter_map(|group| match group.sockets {
            SavedGroupSockets::Udp { address, .. } => Some(address),
            _ => None,
        });
        let is_new = |listener: &&conf::Listener| self.groups.iter().all(|group| group.name != listener.name());
        config.listeners.iter().filter(is_new).try_for_each(|listener| {
            let free = match &listener.address {
                address if listener.kind == ListenerKind::Datagram => {
                    udp::bind_group(address, 1, held_udp.clone()).map(drop).map_err(BindError::from)
                }
                ListenAddress::Unix(path) => socket_file::is_stale(path).map(drop),
                &ListenAddress::Any(port) => tcp::bind_any(port, held.clone()).map(drop).map_err(BindError::from),
                &ListenAddress::Tcp(address) => {
                    tcp::bind_first(address, false, held.clone()).map(drop).map_err(BindError::from)
                }
            };
            free.map_err(|error| bind_report(config, listener, &error))
        })
    }
}
