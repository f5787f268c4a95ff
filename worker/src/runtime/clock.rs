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

/// Returns the monotonic time at which this turn of the loop began.
pub fn now() -> Time {
    NOW.get()
}

/// Returns the wall-clock time at which this turn of the loop began.
pub fn unix_time() -> Duration {
    UNIX_TIME.get()
}

/// Updates the time for a new turn.
pub(super) fn read() {
    #[cfg(test)]
    if super::testing::is_clock_frozen() {
        // Tasks tell one turn from the next by its time, so even a frozen clock must tick.
        return advance(Duration::from_micros(1));
    }
    NOW.set(Time::exact());
    UNIX_TIME.set(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
}

#[cfg(test)]
pub(super) fn advance(span: Duration) {
    NOW.set(now() + span);
    UNIX_TIME.set(unix_time() + span);
}
