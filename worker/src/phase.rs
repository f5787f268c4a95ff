//! Where this worker stands in its life, and whether it has room.

use std::cell::Cell;

use crate::runtime::{self, Event, Time};

thread_local! {
    static PHASE: Cell<Phase> = const { Cell::new(Phase::Serving) };
    static ROOM_WANTED_UNTIL: Cell<Time> = const { Cell::new(Time::from_micros(0)) };
    static CHANGED: &'static Event = Box::leak(Box::default());
}

/// A worker only moves forward through these.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Serving,
    /// It finishes its work, and new workers take its idle connections.
    HandingOver,
    /// It finishes its work, and nobody comes after it.
    Stopping,
}

pub fn current() -> Phase {
    PHASE.get()
}

pub fn advance(phase: Phase) {
    PHASE.set(phase.max(current()));
    CHANGED.with(|changed| changed.notify());
}

/// Waits until the worker has left `Serving`.
pub fn draining() -> impl Future<Output = ()> {
    CHANGED.with(|changed| *changed).wait_until(|| current() != Phase::Serving)
}

/// Never ends, and wakes its task at each change.
pub fn watch() -> impl Future<Output = ()> {
    CHANGED.with(|changed| *changed).wait_until(|| false)
}

/// New connections wait, and none is idle enough to give way. So those that end a response should close after it.
pub fn want_room_until(time: Time) {
    ROOM_WANTED_UNTIL.set(time);
}

pub fn wants_room() -> bool {
    runtime::now() < ROOM_WANTED_UNTIL.get()
}
