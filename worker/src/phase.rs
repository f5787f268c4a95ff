//! Where this worker stands in its life, and whether it has room.

use std::cell::Cell;

use crate::runtime::Event;

thread_local! {
    static PHASE: Cell<Phase> = const { Cell::new(Phase::Serving) };
    static WANTING_ROOM: Cell<usize> = const { Cell::new(0) };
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

/// New connections wait for as long as `wait` does, so those that end a response meanwhile should close after it.
pub async fn wanting_room(wait: impl Future<Output = ()>) {
    WANTING_ROOM.set(WANTING_ROOM.get() + 1);
    wait.await;
    WANTING_ROOM.set(WANTING_ROOM.get() - 1);
}

pub fn wants_room() -> bool {
    WANTING_ROOM.get() > 0
}
