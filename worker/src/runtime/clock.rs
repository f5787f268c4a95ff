//! The time, read once for each turn of the loop.

use std::{
    cell::Cell,
    time::{Duration, SystemTime},
};

pub use ipc::Time;

thread_local! {
    static NOW: Cell<Time> = const { Cell::new(Time::ZERO) };
    static UNIX_TIME: Cell<Duration> = const { Cell::new(Duration::ZERO) };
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
