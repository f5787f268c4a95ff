//! Idle connections, in the order in which they time out. They have no task and no buffer.

use std::{
    os::fd::{AsFd, AsRawFd, RawFd},
    time::Duration,
};

use crate::{
    front::{Connection, Stage},
    runtime::Time,
};

/// A queue of connections that share one timeout, so that the oldest always expires next. It is a circular doubly
/// linked list through the slots, with a sentinel slot that holds no connection.
#[derive(Clone, Copy)]
enum Queue {
    /// The connections that wait for their first request.
    Unserved,
    Served,
}

const QUEUES: [Queue; 2] = [Queue::Unserved, Queue::Served];

/// One node of the idle list, which may hold a parked connection.
#[derive(Default)]
struct Slot {
    connection: Option<Box<Connection>>,
    older: u32,
    newer: u32,
}

/// Where the connection with some descriptor is parked.
#[derive(Clone, Copy, Default)]
struct Position {
    /// Its slot, or `NO_SLOT`.
    slot: u32,
    /// The slot before it when it was last taken out.
    former_neighbour: u32,
}

/// This is the index of a sentinel, which is never vacant and holds no connection.
const NO_SLOT: u32 = 0;

/// A worker's parked connections, in queues by their timeout.
pub struct IdleList {
    /// The sentinel of each queue, and then as many slots as were ever in use at once. They are not indexed by
    /// descriptor, since the sockets of streams and upstreams would then each cost one.
    slots: Vec<Slot>,
    /// The first vacant slot, or `NO_SLOT`. The others follow through `newer`.
    vacant: u32,
    /// Indexed by descriptor.
    positions: Vec<Position>,
    counts: [usize; QUEUES.len()],
    timeouts: [Duration; QUEUES.len()],
}

impl IdleList {
    pub fn new(server: &conf::Server) -> Self {
        let slots = QUEUES.map(|queue| Slot { connection: None, older: queue as u32, newer: queue as u32 }).into();
        Self {
            slots,
            vacant: NO_SLOT,
            positions: Vec::new(),
            counts: [0; _],
            timeouts: [server.header_timeout, server.keepalive_timeout],
        }
    }

    pub fn len(&self) -> usize {
        self.counts.iter().sum()
    }

    pub fn unserved(&self) -> usize {
        self.counts[Queue::Unserved as usize]
    }

    /// Adds a connection, and returns the time at which it expires.
    #[inline]
    pub fn insert(&mut self, connection: Box<Connection>) -> Time {
        let (queue, fd) = (queue_of(&connection) as usize, fd_of(&connection) as usize);
        if self.positions.len() <= fd {
            self.positions.resize(fd + 1, Position::default());
        }
        let (expiry, older) = (connection.since + self.timeouts[queue], self.older_neighbour(fd, &connection));
        let index = self.claim_slot();
        self.positions[fd].slot = index as u32;
        let newer = self.slots[older].newer;
        self.slots[index] = Slot { connection: Some(connection), older: older as u32, newer };
        self.slots[older].newer = index as u32;
        self.slots[newer as usize].older = index as u32;
        self.counts[queue] += 1;
        expiry
    }

    pub fn has_expired(&self, connection: &Connection, now: Time) -> bool {
        connection.since + self.timeouts[queue_of(connection) as usize] <= now
    }

    pub fn remove(&mut self, fd: RawFd) -> Option<Box<Connection>> {
        self.take(self.positions.get(fd as usize)?.slot as usize)
    }

    /// Removes the longest idle connection among those that have been served. The others have a request in flight.
    pub fn pop_longest_idle(&mut self) -> Option<Box<Connection>> {
        self.take(self.oldest(Queue::Served))
    }

    /// Returns since when the longest idle connection has been idle. Returns `None` if it has input that no task has
    /// read yet.
    pub fn longest_idle_since(&self) -> Option<Time> {
        let connection = self.slots[self.oldest(Queue::Served)].connection.as_ref()?;
        (!matches!(connection.stream.peek(), Ok(Some(_)))).then_some(connection.since)
    }

    pub fn pop_expired(&mut self, now: Time) -> Option<Box<Connection>> {
        let queue = QUEUES.into_iter().find(|&queue| self.expiry(queue).is_some_and(|expiry| expiry <= now))?;
        self.take(self.oldest(queue))
    }

    pub fn next_expiry(&self) -> Option<Time> {
        QUEUES.into_iter().filter_map(|queue| self.expiry(queue)).min()
    }

    /// Returns the descriptors of the connections that pass `filter`.
    pub fn select(&self, filter: impl Fn(&Connection) -> bool) -> Vec<RawFd> {
        let chosen =
            self.slots.iter().filter_map(|slot| slot.connection.as_deref().filter(|connection| filter(connection)));
        chosen.map(fd_of).collect()
    }

    pub fn shorten_timeouts(&mut self, limit: Duration) {
        self.timeouts = self.timeouts.map(|timeout| timeout.min(limit));
    }

    /// Returns the slot behind which a connection joins its queue, which is normally the newest slot. A connection that
    /// woke with no request, as for a PING, goes back behind its old neighbour, if it still fits there.
    #[inline]
    fn older_neighbour(&self, fd: usize, connection: &Connection) -> usize {
        let (queue, former) = (queue_of(connection) as usize, self.positions[fd].former_neighbour as usize);
        let is_older = |slot: usize| match &self.slots[slot].connection {
            Some(other) => queue_of(other) as usize == queue && other.since <= connection.since,
            None => slot == queue,
        };
        let newest = self.slots[queue].older as usize;
        // The neighbour's slot may hold another connection by now, anywhere in the queue.
        let precedes_newer = |slot: usize| {
            let next = self.slots[self.slots[slot].newer as usize].connection.as_ref();
            next.is_none_or(|next| next.since >= connection.since)
        };
        if !is_older(newest) && is_older(former) && precedes_newer(former) { former } else { newest }
    }

    #[inline]
    fn claim_slot(&mut self) -> usize {
        if self.vacant == NO_SLOT {
            self.slots.push(Slot::default());
            return self.slots.len() - 1;
        }
        let index = self.vacant as usize;
        self.vacant = self.slots[index].newer;
        index
    }

    #[inline]
    fn take(&mut self, index: usize) -> Option<Box<Connection>> {
        let slot = &mut self.slots[index];
        let (connection, older, newer) = (slot.connection.take()?, slot.older, slot.newer);
        (slot.newer, self.vacant) = (self.vacant, index as u32);
        self.positions[fd_of(&connection) as usize] = Position { slot: NO_SLOT, former_neighbour: older };
        self.slots[older as usize].newer = newer;
        self.slots[newer as usize].older = older;
        self.counts[queue_of(&connection) as usize] -= 1;
        Some(connection)
    }

    fn oldest(&self, queue: Queue) -> usize {
        self.slots[queue as usize].newer as usize
    }

    fn oldest_since(&self, queue: Queue) -> Option<Time> {
        Some(self.slots[self.oldest(queue)].connection.as_ref()?.since)
    }

    fn expiry(&self, queue: Queue) -> Option<Time> {
        Some(self.oldest_since(queue)? + self.timeouts[queue as usize])
    }
}

fn queue_of(connection: &Connection) -> Queue {
    if connection.stage == Stage::Served { Queue::Served } else { Queue::Unserved }
}

fn fd_of(connection: &Connection) -> RawFd {
    connection.stream.io().as_fd().as_raw_fd()
}
