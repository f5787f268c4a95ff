//! The channels to the living workers.

use std::{
    collections::BTreeMap,
    io,
    os::fd::{AsFd, OwnedFd, RawFd},
    path::{Path, PathBuf},
    rc::Rc,
};

use ipc::{Backlog, ToMaster, ToWorker};
use nix::poll::{PollFd, PollFlags};
use serde::{Deserialize, Serialize};

use crate::{child::Link, supervisor::Pid, sys, upgrade::Bequest};

#[derive(Default)]
pub struct Links(BTreeMap<Pid, Entry>);

struct Entry {
    link: Link,
    needs: Needs,
    /// Whether the last read brought a message: more may wait in the channel's buffer, where `poll` does not look.
    unread: bool,
}

/// What the master must know of a worker's config, which it may no longer have.
#[derive(Clone, Serialize, Deserialize)]
pub struct Needs {
    pub log_files: Vec<PathBuf>,
    /// Each password file, with the version that the worker uses.
    #[serde(default)]
    pub password_files: Vec<(PathBuf, u64)>,
    pub ticket_keys: bool,
    /// Whether it confirms connections that it adopts, and waits for the master to confirm those that it hands over.
    /// Workers of the first release do neither, and do not lease tokens for rate limits.
    #[serde(default)]
    pub confirms: bool,
}

/// A channel on its way through an upgrade.
#[derive(Serialize, Deserialize)]
pub struct LinkLegacy {
    pid: Pid,
    socket: RawFd,
    backlog: Backlog,
    needs: Needs,
}

impl Links {
    pub fn insert(&mut self, pid: Pid, link: Link, needs: Needs) {
        self.0.insert(pid, Entry { link, needs, unread: false });
    }

    pub fn remove(&mut self, pid: Pid) {
        self.0.remove(&pid);
    }

    /// The workers whose needs pass `filter`.
    pub fn pids(&self, filter: impl Fn(&Needs) -> bool) -> Vec<Pid> {
        self.0.iter().filter(|(_, entry)| filter(&entry.needs)).map(|(&pid, _)| pid).collect()
    }

    pub fn needs(&self) -> impl Iterator<Item = &Needs> {
        self.0.values().map(|entry| &entry.needs)
    }

    /// For each password file, the version that each worker with that file uses.
    pub fn password_holders(&self) -> BTreeMap<PathBuf, BTreeMap<Pid, u64>> {
        let mut holders = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (&pid, entry) in &self.0 {
            for (path, version) in &entry.needs.password_files {
                holders.entry(path.clone()).or_default().insert(pid, *version);
            }
        }
        holders
    }

    /// Notes a worker's report. A path that its config does not name is ignored, so no worker can have the master
    /// read another file.
    pub fn set_password_version(&mut self, pid: Pid, path: &Path, version: u64) {
        let mut files = self.0.get_mut(&pid).into_iter().flat_map(|entry| &mut entry.needs.password_files);
        if let Some((_, own)) = files.find(|(own, _)| own == path) {
            *own = version;
        }
    }

    /// Sends what the socket takes, and queues the rest. If the queue overflows, the next read from the worker fails.
    pub fn send(&mut self, pid: Pid, message: &ToWorker, descriptors: Vec<OwnedFd>) {
        self.send_shared(pid, message, descriptors.into_iter().map(Rc::new).collect());
    }

    pub fn send_shared(&mut self, pid: Pid, message: &ToWorker, descriptors: Vec<Rc<OwnedFd>>) {
        if let Some(entry) = self.0.get_mut(&pid) {
            _ = entry.link.send_shared(message, descriptors).and_then(|()| entry.link.flush());
        }
    }

    /// Sends to every worker but the one that the news comes from.
    pub fn spread(&mut self, from: Pid, message: &ToWorker) {
        for pid in self.pids(|_| true).into_iter().filter(|&pid| pid != from) {
            self.send(pid, message, Vec::new());
        }
    }

    /// The same for news that a worker can do without. It skips those that fail `filter` or are behind with their reading.
    pub fn spread_optional(&mut self, from: Pid, filter: impl Fn(&Needs) -> bool, message: &ToWorker) {
        for (_, entry) in self.0.iter_mut().filter(|(pid, entry)| **pid != from && filter(&entry.needs)) {
            _ = entry.link.send_optional(message).and_then(|()| entry.link.flush());
        }
    }

    pub fn contains(&self, pid: Pid) -> bool {
        self.0.contains_key(&pid)
    }

    pub fn confirms(&self, pid: Pid) -> bool {
        self.0.get(&pid).is_some_and(|entry| entry.needs.confirms)
    }

    /// The next message of a worker. After an error, its channel is closed.
    pub fn receive(&mut self, pid: Pid) -> io::Result<Option<(ToMaster, Vec<OwnedFd>)>> {
        let Some(entry) = self.0.get_mut(&pid) else { return Ok(None) };
        let received = entry.link.receive();
        entry.unread = matches!(received, Ok(Some(_)));
        received.inspect_err(|_| self.remove(pid))
    }

    pub fn flush(&mut self) {
        // A channel that is broken shows so when it is read.
        self.0.values_mut().for_each(|entry| _ = entry.link.flush());
    }

    /// Whether a worker has taken all that was sent to it into its socket.
    pub fn keeps_up(&self, pid: Pid) -> bool {
        self.0.get(&pid).is_some_and(|entry| !entry.link.has_output())
    }

    pub fn has_output(&self) -> bool {
        self.0.values().any(|entry| entry.link.has_output())
    }

    pub fn has_unread(&self, listens_to: impl Fn(Pid) -> bool) -> bool {
        self.0.iter().any(|(&pid, entry)| entry.unread && listens_to(pid))
    }

    pub fn interests(&self, listens_to: impl Fn(Pid) -> bool) -> impl Iterator<Item = PollFd<'_>> {
        self.0.iter().filter_map(move |(&pid, entry)| {
            let mut flags = PollFlags::empty();
            flags.set(PollFlags::POLLIN, listens_to(pid));
            flags.set(PollFlags::POLLOUT, entry.link.has_output());
            (!flags.is_empty()).then(|| PollFd::new(entry.link.as_fd(), flags))
        })
    }

    pub fn legacy<'a>(&'a self, bequest: &mut Bequest<'a>) -> Vec<LinkLegacy> {
        let legacy = |(&pid, Entry { link, needs, .. }): (&Pid, &'a Entry)| LinkLegacy {
            pid,
            socket: bequest.add(link),
            backlog: link.backlog(),
            needs: needs.clone(),
        };
        self.0.iter().map(legacy).collect()
    }

    pub fn resume(legacy: Vec<LinkLegacy>) -> io::Result<Self> {
        let mut links = Self::default();
        for LinkLegacy { pid, socket, backlog, needs } in legacy {
            links.insert(pid, Link::resume(sys::inherit(socket)?, backlog), needs);
        }
        Ok(links)
    }
}
