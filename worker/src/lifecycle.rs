//! Whether a worker is serving or draining, and whether a reload has retired it.

use std::{cell::Cell, time::Duration};

use crate::runtime::{self, Event};

/// A worker retires this long after the order to drain, even if holds remain.
pub const MAX_HOLD: Duration = Duration::from_millis(2500);

/// The phases of a worker's life, in order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    #[default]
    Serving,
    /// After a reload: the worker finishes its requests, and new workers take its idle connections.
    HandingOver,
    /// The worker finishes its requests, and has no successor.
    Stopping,
}

/// A worker's current phase, and the holds that delay its retirement.
#[derive(Default)]
pub struct Lifecycle {
    phase: Cell<Phase>,
    retired: Cell<bool>,
    overdue: Cell<bool>,
    holds: Cell<usize>,
    changed: Event,
}

impl Lifecycle {
    pub fn phase(&self) -> Phase {
        self.phase.get()
    }

    /// Enters `phase`, unless the worker is in a later one already.
    pub fn advance(&self, phase: Phase) {
        self.phase.set(phase.max(self.phase()));
        self.changed.notify();
    }

    /// Whether a reload has replaced this worker's config. From then on the worker must not begin a request.
    ///
    /// A worker retires shortly after it enters `HandingOver`, once every [`Hold`] is dropped. Only then does it
    /// acknowledge the reload.
    pub fn is_retired(&self) -> bool {
        self.retired.get()
    }

    pub fn retire(&self) {
        self.retired.set(true);
        self.changed.notify();
    }

    /// Whether the drain has timed out. Work that still waits must log that it is cut off, and end.
    #[inline]
    pub fn is_overdue(&self) -> bool {
        self.overdue.get()
    }

    /// Marks the drain as timed out, and lets every task run once to see that.
    pub async fn cut_off(&self) {
        self.overdue.set(true);
        runtime::wake_others();
        runtime::yield_now().await;
    }

    pub fn hold(&'static self) -> Hold {
        self.holds.update(|holds| holds + 1);
        Hold(self)
    }

    pub fn is_held(&self) -> bool {
        self.holds.get() > 0
    }

    /// Waits until `condition` is true. Checks it when the phase changes, at retirement, and when the last hold drops.
    pub fn until(&self, condition: impl FnMut() -> bool) -> impl Future<Output = ()> {
        self.changed.wait_until(condition)
    }

    /// Waits until the worker has left `Serving`.
    pub fn draining(&self) -> impl Future<Output = ()> {
        self.until(|| self.phase() != Phase::Serving)
    }

    /// Returns a future that never completes, and that wakes its task at each change.
    pub fn watch(&self) -> impl Future<Output = ()> {
        self.until(|| false)
    }
}

/// Delays the worker's retirement, and with it the end of the reload, for at most [`MAX_HOLD`]. A listener or a
/// connection takes one if it needs time to stop taking requests without losing any.
pub struct Hold(&'static Lifecycle);

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.holds.update(|holds| holds - 1);
        if self.0.phase() == Phase::HandingOver && !self.0.is_held() {
            self.0.changed.notify();
        }
    }
}
