//! `max_rate`: a body leaves in slices, each when its time has come.

use std::time::Duration;

use crate::runtime::{self, Time};

const SLICES_PER_SECOND: u32 = 20;
const MAX_SLICE: u64 = 1 << 20;

pub struct Throttle {
    /// In bytes a second.
    rate: u64,
    /// When all that has been sent is paid for.
    due: Time,
}

impl Throttle {
    pub fn new(rate: u64) -> Self {
        Self { rate: rate.max(1), due: runtime::now() }
    }

    /// The most to send at once.
    pub fn slice(&self) -> u64 {
        (self.rate / u64::from(SLICES_PER_SECOND)).clamp(1, MAX_SLICE)
    }

    /// Books so many bytes, and gives the time to wait for before they are sent. A body may run one slice's time
    /// ahead, so a short one never waits, and a pause earns it nothing.
    pub fn reserve(&mut self, count: u64) -> Time {
        let now = runtime::now();
        self.due = self.due.max(now) + Duration::from_secs_f64(count as f64 / self.rate as f64);
        now + (self.due - now).saturating_sub(Duration::from_secs(1) / SLICES_PER_SECOND)
    }
}
