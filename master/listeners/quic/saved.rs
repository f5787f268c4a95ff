//! Saves the UDP sockets for an upgrade, and restores them in the new binary.

use std::{io, os::fd::RawFd};

use conf::{Config, Report};
use ipc::Time;
use serde::{Deserialize, Serialize};

use super::{Bank, Group, QuicSockets, UdpAddress, bind_report};
use crate::{inherited_fds::InheritedFds, sys};

/// [`QuicSockets`], as saved in the upgrade state.
#[derive(Default, Serialize, Deserialize)]
pub struct SavedQuicSockets {
    groups: Vec<SavedGroup>,
    announced_until: Time,
}

/// The sockets of one address, as saved in the upgrade state.
#[derive(Serialize, Deserialize)]
struct SavedGroup {
    address: UdpAddress,
    sockets: Vec<RawFd>,
    banks: Vec<Bank>,
    secret: [u8; 32],
}

impl QuicSockets {
    pub fn save<'a>(&'a self, fds: &mut InheritedFds<'a>) -> SavedQuicSockets {
        let groups = self.groups.iter().map(|group| SavedGroup {
            address: group.address,
            sockets: group.sockets.iter().map(|socket| fds.add(socket)).collect(),
            banks: group.banks.clone(),
            secret: group.secret,
        });
        SavedQuicSockets { groups: groups.collect(), announced_until: self.announced_until }
    }

    pub fn restore(saved: SavedQuicSockets) -> io::Result<Self> {
        let groups = saved.groups.into_iter().map(|SavedGroup { address, sockets, banks, secret }| {
            let sockets =
                sockets.into_iter().map(|number| Ok(sys::inherit(number)?.into())).collect::<io::Result<_>>()?;
            Ok(Group { address, sockets, banks, secret, attached: None })
        });
        Ok(Self { groups: groups.collect::<io::Result<_>>()?, announced_until: saved.announced_until })
    }
}

impl SavedQuicSockets {
    /// Checks that the UDP ports which `config` adds to these are free.
    pub fn check_new_addresses(&self, config: &Config) -> Result<(), Report> {
        let held = self.groups.iter().map(|group| group.address);
        let mut new = UdpAddress::all(config).filter(|(.., address)| held.clone().all(|own| own != *address));
        new.try_for_each(|(_, listener, address)| {
            address.check_free(held.clone()).map_err(|error| bind_report(config, listener, &error))
        })
    }
}
