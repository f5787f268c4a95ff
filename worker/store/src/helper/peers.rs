//! The helper's channels to the workers, and how far each has caught up with the changes to the store.

use std::{
    collections::{BTreeMap, VecDeque},
    fs::File,
    io,
    os::fd::OwnedFd,
    rc::Rc,
    time::Duration,
};

use ipc::{
    Channel, Time,
    cache::{FileName, FromStore, ToStore},
};

/// The most messages that are read from one worker in a turn. A socket's buffer holds fewer.
const MESSAGES_PER_TURN: usize = 1024;
/// The most names in one `Forget`, so that a worker's loop never spends long on one.
const NAMES_PER_MESSAGE: usize = 512;
/// A worker whose channel closes has mostly exited. One that is short of descriptors gets a new one after this pause.
const REATTACH_PAUSE: Duration = Duration::from_secs(1);

/// Identifies one channel. A worker that is attached again gets a new id.
pub type PeerId = u64;

/// The channel to one worker.
struct Peer {
    pid: i32,
    channel: Channel<FromStore, ToStore>,
    /// The number of the last `Forget` that has taken effect in the worker.
    forgotten: u64,
}

/// All attached workers, including those that are draining.
pub struct Peers {
    all: BTreeMap<PeerId, Peer>,
    last_id: PeerId,
    directory: Rc<OwnedFd>,
    /// The number of the last `Forget`.
    announced: u64,
    is_suspended: bool,
    has_unread: bool,
    closed: Vec<PeerId>,
    /// When to ask for a new channel to each worker that has lost its own, the earliest first.
    detached: VecDeque<(Time, i32)>,
}

impl Peers {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            all: BTreeMap::new(),
            last_id: 0,
            directory: Rc::new(File::open(".")?.into()),
            announced: 0,
            is_suspended: false,
            has_unread: false,
            closed: Vec::new(),
            detached: VecDeque::new(),
        })
    }

    pub fn attach(&mut self, pid: i32, socket: OwnedFd) {
        let mut channel = Channel::new(socket);
        // The next read from a broken channel reports the error. The same holds for every other send.
        _ = channel.send_shared(&FromStore::Welcome, vec![Rc::clone(&self.directory)]);
        self.last_id += 1;
        self.all.insert(self.last_id, Peer { pid, channel, forgotten: self.announced });
        // A worker that has outlived the last helper may serve from memory until it answers this.
        self.forget(&[]);
    }

    pub fn ids(&mut self) -> Vec<PeerId> {
        self.has_unread = false;
        self.all.keys().copied().collect()
    }

    /// Returns the messages that have arrived from a worker. Closes its channel if that has failed.
    pub fn receive(&mut self, id: PeerId) -> Vec<ToStore> {
        let mut messages = Vec::new();
        while let Some(peer) = self.all.get_mut(&id) {
            match peer.channel.receive() {
                Ok(Some((message, _))) => messages.push(message),
                Ok(None) => break,
                Err(_) => {
                    self.closed.push(id);
                    self.detached.push_back((Time::exact() + REATTACH_PAUSE, peer.pid));
                    self.all.remove(&id);
                }
            }
            if messages.len() == MESSAGES_PER_TURN {
                self.has_unread = true;
                break;
            }
        }
        messages
    }

    /// Whether a channel's own buffer may hold messages, which `poll` cannot see.
    pub fn has_unread(&self) -> bool {
        self.has_unread
    }

    pub fn take_closed(&mut self) -> Vec<PeerId> {
        std::mem::take(&mut self.closed)
    }

    /// Returns the process id of a worker that is due a new channel, if it is still there.
    pub fn next_to_reattach(&mut self) -> Option<i32> {
        self.detached.pop_front_if(|(due, _)| *due <= Time::exact()).map(|(_, pid)| pid)
    }

    pub fn deadline(&self) -> Option<Time> {
        self.detached.front().map(|&(due, _)| due)
    }

    pub fn send(&mut self, id: PeerId, message: &FromStore, descriptor: Option<OwnedFd>) {
        if let Some(peer) = self.all.get_mut(&id) {
            _ = peer.channel.send(message, descriptor.into_iter().collect());
        }
    }

    /// Tells all workers to forget these files. Returns the number that `lagging_workers` takes to tell when they have.
    pub fn announce(&mut self, names: Vec<FileName>) -> u64 {
        names.chunks(NAMES_PER_MESSAGE).for_each(|names| self.forget(names));
        self.announced
    }

    /// Tells the workers to stop or resume reading the store.
    pub fn set_suspended(&mut self, is_suspended: bool) {
        if std::mem::replace(&mut self.is_suspended, is_suspended) != is_suspended {
            self.forget(&[]);
        }
    }

    pub fn on_forgotten(&mut self, id: PeerId, number: u64) {
        self.all.entry(id).and_modify(|peer| peer.forgotten = number);
    }

    /// Returns the process ids of the workers in which the announcement with this number has not taken effect.
    pub fn lagging_workers(&self, number: u64) -> Vec<i32> {
        self.all.values().filter(|peer| peer.forgotten < number).map(|peer| peer.pid).collect()
    }

    pub fn flush(&mut self) {
        self.all.values_mut().for_each(|peer| _ = peer.channel.flush());
    }

    pub fn channels(&self) -> impl Iterator<Item = &Channel<FromStore, ToStore>> {
        self.all.values().map(|peer| &peer.channel)
    }

    fn forget(&mut self, names: &[FileName]) {
        self.announced += 1;
        let message =
            FromStore::Forget { number: self.announced, names: names.into(), is_suspended: self.is_suspended };
        self.all.values_mut().for_each(|peer| _ = peer.channel.send(&message, Vec::new()));
    }
}
