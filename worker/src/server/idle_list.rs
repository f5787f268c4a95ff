//! Idle connections, in the order in which they time out. They have no task and no buffer.

use std::{
    os::fd::{AsFd, AsRawFd, RawFd},
    time::Duration,
};

use crate::{
    front::{Connection, Stage},
    runtime::Time,
};

/// Connections that share one timeout, so that the oldest is always the next to go. A row is a ring through the
/// slots, which starts and ends at a slot of its own that holds no connection.
#[derive(Clone, Copy)]
enum Queue {
    /// Those that wait for their first request.
    Unserved,
    Served,
}

const ROWS: [Queue; 2] = [Queue::Unserved, Queue::Served];

#[derive(Default)]
struct Slot {
    connection: Option<Connection>,
    older: u32,
    newer: u32,
}

pub struct IdleList {
    /// The rows' own, and then one for each descriptor.
    slots: Vec<Slot>,
    counts: [usize; ROWS.len()],
    timeouts: [Duration; ROWS.len()],
}

impl IdleList {
    pub fn new(server: &conf::Server) -> Self {
        let slots = ROWS.map(|queue| Slot { connection: None, older: queue as u32, newer: queue as u32 }).into();
        Self { slots, counts: [0; _], timeouts: [server.header_timeout, server.keepalive_timeout] }
    }

    pub fn len(&self) -> usize {
        self.counts.iter().sum()
    }

    pub fn unserved(&self) -> usize {
        self.counts[Queue::Unserved as usize]
    }

    /// Gives the time at which it expires.
    pub fn insert(&mut self, connection: Connection) -> Time {
        let (queue, index) = (row_of(&connection) as usize, index_of(connection.stream.io().as_fd().as_raw_fd()));
        if self.slots.len() <= index {
            self.slots.resize_with(index + 1, Slot::default);
        }
        let (expiry, older) = (connection.since + self.timeouts[queue], self.older_neighbour(index, &connection));
        let newer = self.slots[older].newer;
        self.slots[index] = Slot { connection: Some(connection), older: older as u32, newer };
        self.slots[older].newer = index as u32;
        self.slots[newer as usize].older = index as u32;
        self.counts[queue] += 1;
        expiry
    }

    pub fn has_expired(&self, connection: &Connection, now: Time) -> bool {
        connection.since + self.timeouts[row_of(connection) as usize] <= now
    }

    pub fn remove(&mut self, fd: RawFd) -> Option<Connection> {
        self.take(index_of(fd))
    }

    /// Of those that have been served. The others have a request on its way.
    pub fn pop_longest_idle(&mut self) -> Option<Connection> {
        self.take(self.oldest(Queue::Served))
    }

    /// It is not idle after all if a request has come that its turn has not reached yet.
    pub fn longest_idle_since(&self) -> Option<Time> {
        let connection = self.slots[self.oldest(Queue::Served)].connection.as_ref()?;
        (!matches!(connection.stream.peek(), Ok(Some(_)))).then_some(connection.since)
    }

    pub fn pop_expired(&mut self, now: Time) -> Option<Connection> {
        let queue = ROWS.into_iter().find(|&queue| self.expiry(queue).is_some_and(|expiry| expiry <= now))?;
        self.take(self.oldest(queue))
    }

    pub fn next_expiry(&self) -> Option<Time> {
        ROWS.into_iter().filter_map(|queue| self.expiry(queue)).min()
    }

    /// The descriptors of the connections that pass `filter`.
    pub fn select(&self, filter: impl Fn(&Connection) -> bool) -> Vec<RawFd> {
        let chosen =
            self.slots.iter().filter_map(|slot| slot.connection.as_ref().filter(|connection| filter(connection)));
        chosen.map(|connection| connection.stream.io().as_fd().as_raw_fd()).collect()
    }

    pub fn shorten_timeouts(&mut self, limit: Duration) {
        self.timeouts = self.timeouts.map(|timeout| timeout.min(limit));
    }

    /// The slot behind which a connection joins its row. That is the newest one, unless the connection woke with no
    /// request, as for a PING. Then it goes back to the place that it left, if that neighbour is still there.
    #[inline]
    fn older_neighbour(&self, index: usize, connection: &Connection) -> usize {
        let (queue, former) = (row_of(connection) as usize, self.slots[index].older as usize);
        let is_older = |slot: usize| match &self.slots[slot].connection {
            Some(other) => row_of(other) as usize == queue && other.since <= connection.since,
            None => slot == queue,
        };
        let newest = self.slots[queue].older as usize;
        if is_older(newest) || !is_older(former) { newest } else { former }
    }

    fn take(&mut self, index: usize) -> Option<Connection> {
        let slot = self.slots.get_mut(index)?;
        let (connection, older, newer) = (slot.connection.take()?, slot.older, slot.newer);
        self.slots[older as usize].newer = newer;
        self.slots[newer as usize].older = older;
        self.counts[row_of(&connection) as usize] -= 1;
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

fn row_of(connection: &Connection) -> Queue {
    if connection.stage == Stage::Served { Queue::Served } else { Queue::Unserved }
}

fn index_of(fd: RawFd) -> usize {
    ROWS.len() + fd as usize
}
