//! Notices when connections come and go quickly, and has the kernel hold each back until its request is there.
//!
//! That spares a wake-up and two system calls for each. It is not always on, since a silent connection then stays
//! unseen for a second: its timeout starts late, and it is reset if the listener closes meanwhile.

use std::{future::pending, time::Duration};

use crate::{
    net::Listener,
    runtime::{self, Time},
};

/// It defers after a span in which this many connections have come and gone.
const SPAN: Duration = Duration::from_millis(100);
const MIN_TURNOVER: usize = 100;

pub struct Churn<'a> {
    socket: &'a Listener,
    defers: bool,
    span_ends: Time,
    /// How many connections the worker would have if none had ended in this span.
    expected: usize,
}

impl<'a> Churn<'a> {
    pub fn new(socket: &'a Listener) -> Self {
        // A worker that died may have left it on.
        socket.defer(false);
        Self { socket, defers: false, span_ends: Time::default(), expected: 0 }
    }

    pub fn accepted(&mut self) {
        self.expected += 1;
    }

    /// Judges a span that is over, and starts the next. `open` is how many connections the worker has.
    pub fn review(&mut self, now: Time, open: usize) {
        if now < self.span_ends {
            return;
        }
        let is_brisk = self.expected >= open + MIN_TURNOVER && now < self.span_ends + SPAN;
        // It is set anew each time, since at a reload the old worker turns it off.
        if is_brisk || self.defers {
            self.socket.defer(is_brisk);
        }
        (self.defers, self.span_ends, self.expected) = (is_brisk, now + SPAN, open);
    }

    /// Ends when a review is due even if no connection comes.
    pub async fn due(&self) {
        if self.defers { runtime::sleep_until(self.span_ends).await } else { pending().await }
    }
}

impl Drop for Churn<'_> {
    fn drop(&mut self) {
        self.socket.defer(false);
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
        assert!(defers_after(SPAN, 500, 510));
        assert!(!defers_after(SPAN, 10, 510), "they have stopped coming");
    }
}
