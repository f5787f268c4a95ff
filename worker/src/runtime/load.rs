//! Measures how long the turns of the event loop take.

use std::{cell::RefCell, time::Duration};

use super::{Time, now};

/// For how many seconds a long turn is remembered.
const HISTORY_SECONDS: usize = 15;

thread_local! {
    static TURNS: RefCell<Turns> = const { RefCell::new(Turns { busy: 0, longest: [(0, 0); HISTORY_SECONDS] }) };
}

/// The durations of past turns, in microseconds.
struct Turns {
    busy: u64,
    /// A ring of seconds, each with its longest turn.
    longest: [(u64, u64); HISTORY_SECONDS],
}

/// Returns the total time of all turns.
pub fn busy_time() -> Duration {
    Duration::from_micros(TURNS.with_borrow(|turns| turns.busy))
}

/// Returns the duration of the longest recent turn.
pub fn lag() -> Duration {
    let is_recent = |(second, _): &(u64, u64)| second + HISTORY_SECONDS as u64 >= now().as_micros() / 1_000_000;
    let longest = TURNS.with_borrow(|turns| turns.longest).into_iter().filter(is_recent).map(|(_, turn)| turn).max();
    Duration::from_micros(longest.unwrap_or(0))
}

pub(super) fn end_turn() {
    let end = Time::exact().as_micros();
    let (second, turn) = (end / 1_000_000, end.saturating_sub(now().as_micros()));
    TURNS.with_borrow_mut(|turns| {
        turns.busy += turn;
        // Tuples compare by second first, so a new second replaces the old entry in the ring.
        let longest = &mut turns.longest[second as usize % HISTORY_SECONDS];
        *longest = (second, turn).max(*longest);
    });
}
