//! A limit on how much optional work a worker does in a second.

use std::{cell::Cell, time::Duration};

use crate::runtime::{Time, now};

/// A leaky bucket. Work is priced in time, and a second's worth drains each second.
#[derive(Debug)]
pub(super) struct Budget {
    /// How much may be spent at once.
    burst: Duration,
    empty_at: Cell<Time>,
}

impl Budget {
    pub(super) fn new(burst: Duration) -> Self {
        Self { burst, empty_at: Cell::default() }
    }

    /// Spends `cost` unless the bucket is full. The bucket may overflow, so that cheap work cannot starve costly work.
    pub(super) fn try_spend(&self, cost: Duration) -> bool {
        let has_room = self.empty_at.get() < now() + self.burst;
        if has_room {
            self.empty_at.set(self.empty_at.get().max(now()) + cost);
        }
        has_room
    }
}
