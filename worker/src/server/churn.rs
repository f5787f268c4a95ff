//! Notices when connections come and go quickly, and has the kernel hold each back until its request is there.
//!
//! That spares a wake-up and two system calls for each. It is not always on, since a silent connection then stays
//! unseen for a second: its timeout starts late, and a listener that closes has to wait for it.

use std::{future::pending, time::Duration};

use crate::{
    net::Listener,
    runtime::{self, Time},
};

/// It defers after a span in which this many connections have come and gone.
const SPAN: Duration = Duration::from_millis(100);
const MIN_TURNOVER: usize = 100;
/// The kernel lets a silent connection in when it has repeated its SYN-ACK, after a second, and has had the answer.
const LONGEST_DEFERRAL: Duration = Duration::from_millis(1500);

pub struct Churn<'a> {
    socket: &'a Listener,
    defers: bool,
    span_ends: Time,
    /// The worker's connections as the span began, and those that this listener has added in it.
    open: usize,
    accepted: usize,
    /// From then on the kernel holds no connection back.
    all_in: Time,
}

impl<'a> Churn<'a> {
    pub fn new(socket: &'a Listener) -> Self {
        // A worker that died may have left it on.
        socket.defer(false);
        Self { socket, defers: false, span_ends: Time::default(), open: 0, accepted: 0, all_in: Time::default() }
    }

    pub fn accepted(&mut self) {
        self.accepted += 1;
    }

    /// Judges a span that is over, and starts the next. `open` is how many connections the worker has.
    pub fn review(&mut self, now: Time, open: usize) {
        if now < self.span_ends {
            return;
        }
        let turnover = self.accepted.saturating_sub(open.saturating_sub(self.open));
        self.set(now, turnover >= MIN_TURNOVER && now < self.span_ends + SPAN);
        (self.span_ends, self.open, self.accepted) = (now + SPAN, open, 0);
    }

    /// Ends when a review is due even if no connection comes.
    pub async fn due(&self) {
        if self.defers { runtime::sleep_until(self.span_ends).await } else { pending().await }
    }

    /// Stops deferring, and gives the time by which all that were held back are queued.
    pub fn end(mut self, now: Time) -> Time {
        self.set(now, false);
        self.all_in
    }

    fn set(&mut self, now: Time, defers: bool) {
        // It is set anew each time, since at a reload the old worker turns it off.
        if defers || self.defers {
            self.socket.defer(defers);
            (self.defers, self.all_in) = (defers, now + LONGEST_DEFERRAL);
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
        let (mut churn, mut now) = (Churn::new(&socket), Time::default());
        let mut defers_after = |span: Duration, accepted: usize, open: usize| {
            (0..accepted).for_each(|_| churn.accepted());
            now = now + span;
            churn.review(now, open);
            churn.defers
        };
        assert!(!defers_after(SPAN, 0, 0));
        assert!(!defers_after(SPAN * 10, 500, 0), "they came slowly");
        assert!(!defers_after(SPAN, 500, 500), "they stayed");
        assert!(!defers_after(SPAN, 0, 0), "they were not this listener's");
        assert!(defers_after(SPAN, 500, 10));
        assert!(!defers_after(SPAN, 10, 10), "they have stopped coming");
        assert_eq!(churn.end(now + SPAN), now + LONGEST_DEFERRAL);
    }
}
