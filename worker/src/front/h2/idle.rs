//! Idle HTTP/2 connections, oldest first, so that they can give way at `max_connections` as parked ones do.

use std::{
    cell::RefCell,
    os::fd::{AsFd, AsRawFd, RawFd},
    task::{Context, Waker},
};

use hashlink::LinkedHashMap;

use crate::{
    net::Stream,
    runtime::{self, Time},
};

thread_local! {
    static IDLE: RefCell<LinkedHashMap<RawFd, (Time, Waker)>> = RefCell::default();
}

/// One connection's place among them.
pub struct Idle {
    socket: RawFd,
    since: Option<Time>,
}

impl Idle {
    pub fn new(stream: &Stream) -> Self {
        Self { socket: stream.io().as_fd().as_raw_fd(), since: None }
    }

    /// Joins them if it has not yet, and gives the time at which it did.
    pub fn enter(&mut self, context: &Context<'_>) -> Time {
        *self.since.get_or_insert_with(|| {
            IDLE.with_borrow_mut(|idle| idle.insert(self.socket, (runtime::now(), context.waker().clone())));
            runtime::now()
        })
    }

    pub fn leave(&mut self) {
        if self.since.take().is_some() {
            IDLE.with_borrow_mut(|idle| idle.remove(&self.socket));
        }
    }

    pub fn is_dismissed(&self) -> bool {
        self.since.is_some() && !IDLE.with_borrow(|idle| idle.contains_key(&self.socket))
    }
}

impl Drop for Idle {
    fn drop(&mut self) {
        self.leave();
    }
}

pub fn longest_idle_since() -> Option<Time> {
    IDLE.with_borrow(|idle| idle.front().map(|(_, (since, _))| *since))
}

/// It says GOAWAY and closes later in this turn.
pub fn dismiss_longest_idle() {
    if let Some((_, (_, task))) = IDLE.with_borrow_mut(LinkedHashMap::pop_front) {
        task.wake();
    }
}
