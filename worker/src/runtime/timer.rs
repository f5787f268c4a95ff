//! Sleeps and timeouts.
//!
//! There are no timer objects. A waiting future compares the clock with its deadline, and arranges for its task to be
//! woken by then. The wheel holds only the earliest such time for each task slot, so a timeout that does not fire costs
//! one comparison and is never cancelled.

use std::{cell::RefCell, future::poll_fn, io, task::Poll, time::Duration};

use futures_lite::future;

use super::{Time, executor::TaskId, now, wheel::Wheel};

const MICROS_PER_TICK: u64 = 1000;

thread_local! {
    static WHEEL: RefCell<Wheel> = const { RefCell::new(Wheel::new()) };
}

/// Returns `Ready` from `deadline` on. Before that, arranges for the running task to be woken in time.
pub fn poll_until(deadline: Time) -> Poll<()> {
    if now() >= deadline {
        return Poll::Ready(());
    }
    WHEEL.with_borrow_mut(|wheel| wheel.arm(TaskId::current().0, deadline.as_micros().div_ceil(MICROS_PER_TICK)));
    Poll::Pending
}

pub fn sleep_until(deadline: Time) -> impl Future<Output = ()> {
    poll_fn(move |_| poll_until(deadline))
}

pub fn sleep(span: Duration) -> impl Future<Output = ()> {
    sleep_until(now() + span)
}

/// Fails with `TimedOut` unless `work` ends by `deadline`.
pub fn before<T, E: From<io::Error>>(
    deadline: Time,
    work: impl Future<Output = Result<T, E>>,
) -> impl Future<Output = Result<T, E>> {
    future::or(
        work,
        poll_fn(move |_| poll_until(deadline).map(|()| Err(io::Error::from(io::ErrorKind::TimedOut).into()))),
    )
}

/// Fails with `TimedOut` unless `work` ends within `limit`.
pub fn within<T, E: From<io::Error>>(
    limit: Duration,
    work: impl Future<Output = Result<T, E>>,
) -> impl Future<Output = Result<T, E>> {
    before(now() + limit, work)
}

pub(super) fn time_to_next() -> Option<Duration> {
    let tick = WHEEL.with_borrow(Wheel::next_tick)?;
    Some(Duration::from_millis(tick.saturating_sub(current_tick())))
}

pub(super) fn wake_due() {
    WHEEL.with_borrow_mut(|wheel| wheel.advance(current_tick(), |task| TaskId(task).wake()));
}

fn current_tick() -> u64 {
    now().as_micros() / MICROS_PER_TICK
}
