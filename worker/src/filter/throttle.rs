//! `max_rate`: throttles a body by sending it in timed slices.

use std::time::Duration;

use crate::runtime::{self, Time};

const SLICES_PER_SECOND: u32 = 20;
const MAX_SLICE: u64 = 1 << 20;

/// Holds one response to `max_rate`.
pub struct Throttle {
    /// The rate, in bytes per second.
    rate: u64,
    /// The time by which all bytes so far would have been sent at exactly `rate`.
    due: Time,
    /// What is left of `max_rate_after`.
    free: u64,
}

impl Throttle {
    pub fn new(rate: u64, free: u64) -> Self {
        Self { rate: rate.max(1), due: runtime::now(), free }
    }

    /// Returns the most bytes to send at once.
    pub fn slice(&self) -> u64 {
        (self.rate / u64::from(SLICES_PER_SECOND)).max(self.free).clamp(1, MAX_SLICE)
    }

    /// Accounts for `count` bytes, and returns when they may be sent. A body may run one slice ahead of the rate, so a
    /// short one never waits. A pause earns no burst.
    pub fn reserve(&mut self, count: u64) -> Time {
        let (now, free) = (runtime::now(), count.min(self.free));
        self.free -= free;
        self.due = self.due.max(now) + Duration::from_secs_f64((count - free) as f64 / self.rate as f64);
        now + (self.due - now).saturating_sub(Duration::from_secs(1) / SLICES_PER_SECOND)
    }
}
