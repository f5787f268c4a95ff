//! Turns on TCP_DEFER_ACCEPT while connections come and go quickly, so that the kernel holds each back until its
//! request has arrived.
//!
//! That spares a wake-up and two system calls for each. It is not always on, since a silent connection then stays
//! unseen for a second: its timeout starts late, and a listener that closes has to wait for it.

use std::{future::pending, time::Duration};

use crate::{
    net::Listener,
    runtime::{self, Time},
};

/// Deferring starts after an interval in which this many connections have come and gone.
const INTERVAL: Duration = Duration::from_millis(100);
const MIN_TURNOVER: usize = 100;
/// The longest that a connection is deferred. The kernel queues a silent connection once the client has answered the
/// SYN-ACK that is repeated after a second.
const LONGEST_DEFERRAL: Duration = Duration::from_millis(1500);

/// Turns TCP_DEFER_ACCEPT on and off for one listener, by its rate of short connections.
pub struct DeferAccept<'a> {
    socket: &'a Listener,
    defers: bool,
    interval_ends: Time,
    /// The worker's connections at the start of the interval, and those that this listener has accepted since.
    open: usize,
    accepted: usize,
    /// The time from which the kernel holds no connection back.
    all_queued_at: Time,
}

impl<'a> DeferAccept<'a> {
    pub fn new(socket: &'a Listener) -> Self {
        // A worker that crashed may have left the option on.
        socket.set_defer_accept(false);
        Self {
            socket,
            defers: false,
            interval_ends: Time::default(),
            open: 0,
            accepted: 0,
            all_queued_at: Time::default(),
        }
    }

    pub fn accepted(&mut self) {
        self.accepted += 1;
    }

    /// Once an interval is over, decides whether to defer in the next. `open` is how many connections the worker has.
    pub fn review(&mut self, now: Time, open: usize) {
        if now < self.interval_ends {
            return;
        }
        let turnover = self.accepted.saturating_sub(open.saturating_sub(self.open));
        self.set(now, turnover >= MIN_TURNOVER && now < self.interval_ends + INTERVAL);
        (self.interval_ends, self.open, self.accepted) = (now + INTERVAL, open, 0);
    }

    /// Completes when a review is due, in case no connection comes to trigger it.
    pub async fn due(&self) {
        if self.defers { runtime::sleep_until(self.interval_ends).await } else { pending().await }
    }

    /// Stops deferring. Returns the time by which all connections that were held back are queued.
    pub fn end(mut self, now: Time) -> Time {
        self.set(now, false);
        self.all_queued_at
    }

    fn set(&mut self, now: Time, defers: bool) {
        // The option is set again each time, since the old worker turns it off at a reload.
        if defers || self.defers {
            self.socket.set_defer_accept(defers);
            (self.defers, self.all_queued_at) = (defers, now + LONGEST_DEFERRAL);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn it_defers_only_while_connections_come_and_go_quickly() {
        let socket = Listener::new(TcpListener::bind("127.0.0.1:0").unwrap().into());
        let (mut deferral, mut now) = (DeferAccept::new(&socket), Time::default());
        let mut defers_after = |span: Duration, accepted: usize, open: usize| {
            (0..accepted).for_each(|_| deferral.accepted());
            now = now + span;
            deferral.review(now, open);
            deferral.defers
        };
        assert!(!defers_after(INTERVAL, 0, 0));
        assert!(!defers_after(INTERVAL * 10, 500, 0), "they came slowly");
        assert!(!defers_after(INTERVAL, 500, 500), "they stayed");
        assert!(!defers_after(INTERVAL, 0, 0), "they were not this listener's");
        assert!(defers_after(INTERVAL, 500, 10));
        assert!(!defers_after(INTERVAL, 10, 10), "they have stopped coming");
        assert_eq!(deferral.end(now + INTERVAL), now + LONGEST_DEFERRAL);
    }
}
