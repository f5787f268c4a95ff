//! The monotonic clock, which all processes of a machine share.

use std::{
    ops::{Add, Sub},
    time::Duration,
};

use nix::time::ClockId;
use serde::{Deserialize, Serialize};

/// A point on CLOCK_MONOTONIC, in microseconds. Unlike an `Instant`, it can be sent to another process.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "Duration", into = "Duration")]
pub struct Time(u64);

impl Time {
    /// The start of the clock. As a deadline, it has always passed.
    pub const ZERO: Self = Self(0);

    /// Converts microseconds since the start of the clock.
    #[inline]
    pub const fn from_micros(micros: u64) -> Self {
        Self(micros)
    }

    /// Returns the microseconds since the start of the clock.
    #[inline]
    pub const fn as_micros(self) -> u64 {
        self.0
    }

    /// Reads the kernel's clock. A worker mostly uses the time that its loop has cached for the turn instead.
    #[inline]
    pub fn exact() -> Self {
        Self::ZERO + ClockId::CLOCK_MONOTONIC.now().expect("Linux has a monotonic clock").into()
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    #[inline]
    fn add(self, span: Duration) -> Self {
        let micros = span.as_secs().saturating_mul(1_000_000).saturating_add(span.subsec_micros().into());
        Self(self.0.saturating_add(micros))
    }
}

impl Sub for Time {
    type Output = Duration;

    /// Returns the time since `earlier`, or zero if that is in fact later.
    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }
}

impl From<Duration> for Time {
    fn from(since_start: Duration) -> Self {
        Self::ZERO + since_start
    }
}

impl From<Time> for Duration {
    fn from(time: Time) -> Self {
        time - Time::ZERO
    }
}
