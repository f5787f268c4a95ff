//! Where this worker stands in its life, and whether it has room.

use std::{cell::Cell, time::Duration};

use crate::runtime::Event;

thread_local! {
    static STATE: State = const {
        State { phase: Cell::new(Phase::Serving), retired: Cell::new(false), holds: Cell::new(0), wanting_room: Cell::new(0) }
    };
    static CHANGED: &'static Event = Box::leak(Box::default());
}

struct State {
    phase: Cell<Phase>,
    retired: Cell<bool>,
    holds: Cell<usize>,
    wanting_room: Cell<usize>,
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
    STATE.with(|state| state.phase.get())
}

pub fn advance(phase: Phase) {
    STATE.with(|state| state.phase.set(phase.max(current())));
    CHANGED.with(|changed| changed.notify());
}

/// Whether a reload has replaced this worker's config. From then on the worker must not begin a request.
///
/// A worker retires shortly after it enters `HandingOver`, once every [`Hold`] is dropped. Only then does it
/// acknowledge the reload.
pub fn is_retired() -> bool {
    STATE.with(|state| state.retired.get())
}

pub fn retire() {
    STATE.with(|state| state.retired.set(true));
    CHANGED.with(|changed| changed.notify());
}

/// Delays the worker's retirement, and with it the end of the reload, for at most [`MAX_HOLD`]. It is for a listener or
/// a connection that needs some time to stop taking requests without losing one.
pub struct Hold(());

/// A worker retires this long after the order to drain, even if holds remain.
pub const MAX_HOLD: Duration = Duration::from_millis(2500);

pub fn hold() -> Hold {
    STATE.with(|state| state.holds.update(|holds| holds + 1));
    Hold(())
}

pub fn is_held() -> bool {
    STATE.with(|state| state.holds.get() > 0)
}

impl Drop for Hold {
    fn drop(&mut self) {
        STATE.with(|state| state.holds.update(|holds| holds - 1));
        if current() == Phase::HandingOver && !is_held() {
            CHANGED.with(|changed| changed.notify());
        }
    }
}

/// Waits until `holds` is true. It is checked when the phase changes, at retirement, and when the last hold goes.
pub fn until(holds: impl FnMut() -> bool) -> impl Future<Output = ()> {
    CHANGED.with(|changed| *changed).wait_until(holds)
}

/// Waits until the worker has left `Serving`.
pub fn draining() -> impl Future<Output = ()> {
    until(|| current() != Phase::Serving)
}

/// Never ends, and wakes its task at each change.
pub fn watch() -> impl Future<Output = ()> {
    until(|| false)
}

/// New connections wait for as long as `wait` does, so those that end a response meanwhile should close after it.
pub async fn wanting_room(wait: impl Future<Output = ()>) {
    STATE.with(|state| state.wanting_room.update(|count| count + 1));
    wait.await;
    STATE.with(|state| state.wanting_room.update(|count| count - 1));
}

pub fn wants_room() -> bool {
    STATE.with(|state| state.wanting_room.get() > 0)
}
