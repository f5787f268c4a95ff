//! The UDP sockets for HTTP/3.
//!
//! An address has one SO_REUSEPORT group. Each generation gets a *bank* of consecutive sockets in it, one for each
//! worker, so an old worker keeps receiving the packets of its connections. No socket is closed while the group is in
//! use, because the kernel would move the last one into the gap, and connection ids name sockets by their index. The
//! bank of a generation that has exited is reused instead.

mod address;
mod saved;
mod steering;

use std::{
    io,
    ops::Range,
    os::fd::{AsFd, BorrowedFd},
};

use conf::{Config, Report};
use ipc::{
    Time,
    quic::{ALT_SVC_LIFETIME, SocketInfo},
};
use serde::{Deserialize, Serialize};
use socket2::Socket;

pub use self::saved::SavedQuicSockets;
use self::{
    address::{UdpAddress, bind_report},
    steering::Steering,
};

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
