//! One thread's event loop: reactor, executor, timers, offload pool and buffers. It knows nothing of HTTP.
//!
//! Sockets, timers and the pool wake a task by its id, which costs less than cloning a `Waker`. So futures here
//! may be combined freely, but nothing may rely on the `Waker` in its `Context`, which does nothing.
//!
//! The thread-locals that every request touches are `ManuallyDrop`. They last as long as the worker anyway, and with no
//! destructor an access needs no check that they are still alive.

mod buffer;
mod clock;
mod count_guard;
mod event;
mod executor;
mod fine_timer;
mod flight;
mod job_error;
mod load;
pub mod memory;
mod offload;
mod reactor;
mod slots;
#[cfg(test)]
pub mod testing;
mod timer;
mod wheel;

use std::{cell::RefCell, io, rc::Rc, time::Duration};

pub use buffer::Buffer;
pub use clock::{Time, now, unix_time};
pub use count_guard::CountGuard;
pub use event::Event;
pub use executor::{
    TaskId, apart, poll_budget, poll_next_turn, spawn, spend, start, unbudgeted, uncharged, wake_others, yield_now,
};
pub use fine_timer::FineTimer;
pub use flight::{Flight, SingleFlight};
pub use job_error::JobError;
pub use load::{busy_time, lag};
pub use memory::Charge;
pub use offload::{Lane, offload};
pub use reactor::{Interest, Io, had_events, next_readable};
pub use timer::{before, poll_until, sleep, sleep_until, within};

/// Runs the event loop on this thread until `main` ends. Does not wait for other tasks.
pub fn block_on<T: 'static>(disk_threads: usize, main: impl Future<Output = T> + 'static) -> io::Result<T> {
    let mut reactor = reactor::Reactor::new()?;
    clock::read();
    offload::start(disk_threads)?;
    let outcome = Rc::new(RefCell::new(None));
    spawn({
        let outcome = Rc::clone(&outcome);
        async move { *outcome.borrow_mut() = Some(main.await) }
    });
    loop {
        let more_to_run = executor::run_ready();
        if let Some(outcome) = outcome.take() {
            return Ok(outcome);
        }
        load::end_turn();
        reactor.wait(if more_to_run { Some(Duration::ZERO) } else { timer::time_to_next() })?;
        clock::read();
        timer::wake_due();
    }
}
