//! Idle connections, in the order in which they time out. They have no task and no buffer.

use std::{
    os::fd::{AsFd, AsRawFd, RawFd},
    time::Duration,
};

use hashlink::LinkedHashMap;

use crate::{
    front::{Connection, Stage},
    runtime::Time,
};

/// Connections that share one timeout, so that the oldest is always the next to go.
struct Row {
    parked: LinkedHashMap<RawFd, Connection>,
    timeout: Duration,
}

impl Row {
    fn next_expiry(&self) -> Option<Time> {
        self.parked.front().map(|(_, oldest)| oldest.since + self.timeout)
    }

    fn pop(&mut self) -> Option<Connection> {
        self.parked.pop_front().map(|(_, oldest)| oldest)
    }
}

pub struct Lot {
    /// Those that wait for their first request.
    unserved: Row,
    served: Row,
}

impl Lot {
    pub fn new(server: &conf::Server) -> Self {
        let row = |timeout| Row { parked: LinkedHashMap::new(), timeout };
        Self { unserved: row(server.header_timeout), served: row(server.keepalive_timeout) }
    }

    pub fn len(&self) -> usize {
        self.unserved.parked.len() + self.served.parked.len()
    }

    pub fn unserved(&self) -> usize {
        self.unserved.parked.len()
    }

    /// Gives the time at which it expires.
    pub fn insert(&mut self, connection: Connection) -> Time {
        let row = if connection.stage == Stage::Served { &mut self.served } else { &mut self.unserved };
        let expiry = connection.since + row.timeout;
        row.parked.insert(connection.stream.io().as_fd().as_raw_fd(), connection);
        expiry
    }

    pub fn remove(&mut self, fd: RawFd) -> Option<Connection> {
        self.served.parked.remove(&fd).or_else(|| self.unserved.parked.remove(&fd))
    }

    /// Of those that have been served. The others have a request on its way.
    pub fn pop_longest_idle(&mut self) -> Option<Connection> {
        self.served.pop()
    }

    pub fn longest_idle_since(&self) -> Option<Time> {
        self.served.parked.front().map(|(_, oldest)| oldest.since)
    }

    pub fn pop_expired(&mut self, now: Time) -> Option<Connection> {
        self.rows().into_iter().find(|row| row.next_expiry().is_some_and(|expiry| expiry <= now))?.pop()
    }

    pub fn next_expiry(&self) -> Option<Time> {
        self.unserved.next_expiry().into_iter().chain(self.served.next_expiry()).min()
    }

    /// The descriptors of those that another process could go on with.
    pub fn movable(&self) -> Vec<RawFd> {
        let all = self.unserved.parked.iter().chain(&self.served.parked);
        all.filter(|(_, connection)| connection.stream.plain().is_some()).map(|(fd, _)| *fd).collect()
    }

    pub fn shorten_timeouts(&mut self, limit: Duration) {
        self.rows().into_iter().for_each(|row| row.timeout = row.timeout.min(limit));
    }

    fn rows(&mut self) -> [&mut Row; 2] {
        [&mut self.unserved, &mut self.served]
    }
}
