//! The time, read once for each turn of the loop.

use std::{
    cell::Cell,
    ops::{Add, Sub},
    time::{Duration, SystemTime},
};

use nix::time::ClockId;

thread_local! {
    static NOW: Cell<Time> = const { Cell::new(Time(0)) };
    static UNIX_TIME: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

/// A point on CLOCK_MONOTONIC, which all processes of a machine share.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(u64);

impl Time {
    pub const fn from_micros(micros: u64) -> Self {
        Self(micros)
    }

    pub const fn as_micros(self) -> u64 {
        self.0
    }

    /// Asks the kernel, where the start of the turn is not exact enough.
    pub fn exact() -> Self {
        Self(0) + ClockId::CLOCK_MONOTONIC.now().expect("Linux has a monotonic clock").into()
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        let micros = span.as_secs().saturating_mul(1_000_000).saturating_add(span.subsec_micros().into());
        Self(self.0.saturating_add(micros))
    }
}

impl Sub for Time {
    type Output = Duration;

    /// Zero if `earlier` is not.
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }
}

/// When this turn began.
pub fn now() -> Time {
    NOW.get()
}

/// When this turn began, by the wall clock.
pub fn unix_time() -> Duration {
    UNIX_TIME.get()
}

pub(super) fn read() {
    NOW.set(Time::exact());
    UNIX_TIME.set(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
}
