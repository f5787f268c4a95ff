//! The master's channels to its running workers.

use std::{
    collections::BTreeMap,
    io,
    os::fd::{AsFd, OwnedFd, RawFd},
    path::PathBuf,
    rc::Rc,
};

use ipc::{Channel, PendingBytes, ToMaster, ToWorker, WatchedFile};
use nix::poll::{PollFd, PollFlags};
use serde::{Deserialize, Serialize};

use crate::{inherited_fds::InheritedFds, supervisor::Pid, sys};

/// The master's end of the channel to one child.
pub type ChildChannel = Channel<ToWorker, ToMaster>;

/// The channels of all running workers, by process id.
#[derive(Default)]
pub struct WorkerChannels(BTreeMap<Pid, Entry>);

/// The channel to one worker, and what the master knows about that worker.
struct Entry {
    channel: ChildChannel,
    info: WorkerInfo,
    /// Whether the last read returned a message. More may be in the channel's own buffer, which `poll` cannot see.
    unread: bool,
}

/// What the master remembers about a worker's config and protocol. It outlives the config itself.
#[derive(Clone, Serialize, Deserialize)]
pub struct WorkerInfo {
    pub log_files: Vec<PathBuf>,
    /// Each watched file, with the version that the worker uses.
    #[serde(default)]
    pub watched_files: Vec<(WatchedFile, u64)>,
    pub ticket_keys: bool,
    /// Whether the worker confirms the connections that it adopts, and waits for the master to confirm those that it
    /// hands over. Workers of the first release do neither, and do not lease rate-limit tokens.
    #[serde(default)]
    pub confirms: bool,
    /// Whether the worker has a route with `cache`, and so takes a channel to the cache helper.
    #[serde(default)]
    pub caches: bool,
}

/// A worker's channel, as saved in the upgrade state.
#[derive(Serialize, Deserialize)]
pub struct SavedChannel {
    pid: Pid,
    socket: RawFd,
    backlog: PendingBytes,
    #[serde(rename = "needs")]
    info: WorkerInfo,
}

impl WorkerChannels {
    pub fn insert(&mut self, pid: Pid, channel: ChildChannel, info: WorkerInfo) {
        self.0.insert(pid, Entry { channel, info, unread: false });
    }

    pub fn remove(&mut self, pid: Pid) {
        self.0.remove(&pid);
    }

    /// Returns the process ids of the workers whose info passes `filter`.
    pub fn pids(&self, filter: impl Fn(&WorkerInfo) -> bool) -> Vec<Pid> {
        self.0.iter().filter(|(_, entry)| filter(&entry.info)).map(|(&pid, _)| pid).collect()
    }

    pub fn info(&self) -> impl Iterator<Item = &WorkerInfo> {
        self.0.values().map(|entry| &entry.info)
    }

    /// Returns, for each watched file, the version that each worker with that file uses.
    pub fn file_holders(&self) -> BTreeMap<WatchedFile, BTreeMap<Pid, u64>> {
        let mut holders = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (&pid, entry) in &self.0 {
            for (file, version) in &entry.info.watched_files {
                holders.entry(file.clone()).or_default().insert(pid, *version);
            }
        }
        holders
    }

    /// Records the version that a worker reports. A file that its config does not name is ignored, so that no worker
    /// can make the master read another file.
    pub fn set_file_version(&mut self, pid: Pid, file: &WatchedFile, version: u64) {
        let mut files = self.0.get_mut(&pid).into_iter().flat_map(|entry| &mut entry.info.watched_files);
        if let Some((_, own)) = files.find(|(own, _)| own == file) {
            *own = version;
        }
    }

    /// Sends what the socket takes, and queues the rest. If the queue overflows, the next read from the worker fails.
    pub fn send(&mut self, pid: Pid, message: &ToWorker, descriptors: Vec<OwnedFd>) {
        self.send_shared(pid, message, descriptors.into_iter().map(Rc::new).collect());
    }

    pub fn send_shared(&mut self, pid: Pid, message: &ToWorker, descriptors: Vec<Rc<OwnedFd>>) {
        if let Some(entry) = self.0.get_mut(&pid) {
            _ = entry.channel.send_shared(message, descriptors).and_then(|()| entry.channel.flush());
        }
    }

    /// Sends a message to every worker except `from`.
    pub fn broadcast(&mut self, from: Pid, message: &ToWorker) {
        for pid in self.pids(|_| true).into_iter().filter(|&pid| pid != from) {
            self.send(pid, message, Vec::new());
        }
    }

    /// Like [`broadcast`](Self::broadcast), for messages that may be lost. Skips workers that fail `filter` or are
    /// congested.
    pub fn broadcast_optional(&mut self, from: Pid, filter: impl Fn(&WorkerInfo) -> bool, message: &ToWorker) {
        for (_, entry) in self.0.iter_mut().filter(|(pid, entry)| **pid != from && filter(&entry.info)) {
            _ = entry.channel.send_optional(message).and_then(|()| entry.channel.flush());
        }
    }

    pub fn contains(&self, pid: Pid) -> bool {
        self.0.contains_key(&pid)
    }

    pub fn confirms(&self, pid: Pid) -> bool {
        self.0.get(&pid).is_some_and(|entry| entry.info.confirms)
    }

    /// Returns a worker's next message, if one has arrived. After an error the channel is closed.
    pub fn receive(&mut self, pid: Pid) -> io::Result<Option<(ToMaster, Vec<OwnedFd>)>> {
        let Some(entry) = self.0.get_mut(&pid) else { return Ok(None) };
        let received = entry.channel.receive();
        entry.unread = matches!(received, Ok(Some(_)));
        received.inspect_err(|_| self.remove(pid))
    }

    pub fn flush(&mut self) {
        // Errors are ignored here, because the next read from a broken channel reports them.
        self.0.values_mut().for_each(|entry| _ = entry.channel.flush());
    }

    /// Whether everything queued for a worker has been written to its socket.
    pub fn is_flushed(&self, pid: Pid) -> bool {
        self.0.get(&pid).is_some_and(|entry| !entry.channel.has_output())
    }

    pub fn has_output(&self) -> bool {
        self.0.values().any(|entry| entry.channel.has_output())
    }

    pub fn has_unread(&self, should_read: impl Fn(Pid) -> bool) -> bool {
        self.0.iter().any(|(&pid, entry)| entry.unread && should_read(pid))
    }

    pub fn interests(&self, should_read: impl Fn(Pid) -> bool) -> impl Iterator<Item = PollFd<'_>> {
        self.0.iter().filter_map(move |(&pid, entry)| {
            let mut flags = PollFlags::empty();
            flags.set(PollFlags::POLLIN, should_read(pid));
            flags.set(PollFlags::POLLOUT, entry.channel.has_output());
            (!flags.is_empty()).then(|| PollFd::new(entry.channel.as_fd(), flags))
        })
    }

    pub fn save<'a>(&'a self, fds: &mut InheritedFds<'a>) -> Vec<SavedChannel> {
        let saved = |(&pid, Entry { channel, info, .. }): (&Pid, &'a Entry)| SavedChannel {
            pid,
            socket: fds.add(channel),
            backlog: channel.save(),
            info: info.clone(),
        };
        self.0.iter().map(saved).collect()
    }

    pub fn restore(saved: Vec<SavedChannel>) -> io::Result<Self> {
        let mut channels = Self::default();
        for SavedChannel { pid, socket, backlog, info } in saved {
            channels.insert(pid, ChildChannel::resume(sys::inherit(socket)?, backlog), info);
        }
        Ok(channels)
    }
}
