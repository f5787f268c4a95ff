//! Drains a worker: it finishes its requests in flight, and after a reload hands its connections over.

use std::{cell::Cell, time::Duration};

use futures_lite::future;

use super::Connections;
use crate::{
    lifecycle::{Lifecycle, MAX_HOLD, Phase},
    runtime::{self, Time},
};

/// How long an exiting worker waits for its logs and last messages to be written.
pub const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
/// At a stop, a connection is closed once it has been idle this long. A connection in use gets a last response with
/// `Connection: close` instead, since a close could cross its next request.
const IDLE_AT_STOP: Duration = Duration::from_millis(500);

/// The state of a worker's drain, from the master's order to the exit.
pub struct Drain {
    connections: &'static Connections,
    lifecycle: &'static Lifecycle,
    deadline: Cell<Time>,
}

impl Drain {
    pub fn new(connections: &'static Connections) -> &'static Self {
        Box::leak(Box::new(Self {
            connections,
            lifecycle: connections.worker.lifecycle,
            deadline: Cell::new(Time::from_micros(u64::MAX)),
        }))
    }

    /// Begins to drain. A stop may follow a reload, and can then only shorten the deadline.
    pub fn begin(&self, next: Phase, timeout: Duration) {
        let connections = self.connections;
        self.deadline.set(self.deadline.get().min(runtime::now() + timeout));
        self.lifecycle.advance(next);
        if self.lifecycle.phase() == Phase::Stopping {
            connections.idle_list.borrow_mut().shorten_timeouts(IDLE_AT_STOP);
            connections.expire_by(runtime::now());
        }
        connections.worker.release_descriptors();
        connections.worker.files.disable();
        connections.worker.responses.disable();
        connections.released.notify();
    }

    /// Waits until the worker may exit. Returns the number of connections that outlasted the deadline.
    pub async fn run(&'static self) -> usize {
        self.lifecycle.draining().await;
        runtime::spawn(self.connections.wake_http2());
        runtime::spawn(self.retire());
        let ended = || self.connections.is_drained() || runtime::poll_until(self.deadline.get()).is_ready();
        self.connections.released.wait_until(ended).await;
        // Exiting now would abort the PHP scripts that keep running after their response.
        let overdue = self.connections.released.wait_until(|| runtime::poll_until(self.deadline.get()).is_ready());
        let worker = self.connections.worker;
        let background = async {
            worker.upstreams.background_ended().await;
            worker.responses.finish().await;
        };
        future::or(background, overdue).await;
        let unfinished = self.connections.count();
        if runtime::now() >= self.deadline.get() {
            self.lifecycle.cut_off().await;
        }
        unfinished
    }

    /// Retires the worker once nothing holds it back, and then hands its connections over.
    async fn retire(&self) {
        let released = self.lifecycle.until(|| !self.lifecycle.is_held() || self.lifecycle.phase() == Phase::Stopping);
        future::or(released, runtime::sleep(MAX_HOLD)).await;
        if self.lifecycle.phase() == Phase::HandingOver {
            self.lifecycle.retire();
            self.connections.hand_over_all(self.deadline.get()).await;
        }
    }
}
