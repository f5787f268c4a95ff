//! Wake-ups with a precision of microseconds, from a timerfd. Unlike the timer wheel's, each may cost a system call.

use std::{
    cell::{Cell, RefCell},
    cmp::Reverse,
    collections::BinaryHeap,
    io,
    os::fd::AsFd,
    time::Duration,
};

use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

use super::{Interest, Io, TaskId, Time, spawn};

/// A queue of deadlines in the near future. They cannot be cancelled.
pub struct FineTimer {
    timer: TimerFd,
    deadlines: RefCell<BinaryHeap<Reverse<(Time, u32)>>>,
    armed_for: Cell<Option<Time>>,
}

impl FineTimer {
    /// Creates a timer, and starts the task that runs it.
    pub fn start() -> io::Result<&'static Self> {
        let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC)?;
        let io = Io::for_reading(timer.as_fd().try_clone_to_owned()?)?;
        let timer: &Self =
            Box::leak(Box::new(Self { timer, deadlines: RefCell::default(), armed_for: Cell::new(None) }));
        spawn(timer.run(io));
        Ok(timer)
    }

    /// Wakes the running task at `deadline`.
    pub fn wake_at(&self, deadline: Time) {
        self.deadlines.borrow_mut().push(Reverse((deadline, TaskId::current().0)));
        self.arm(deadline);
    }

    fn arm(&self, deadline: Time) {
        if self.armed_for.get().is_none_or(|armed| deadline < armed) {
            self.armed_for.set(Some(deadline));
            let expiration = Expiration::OneShot(Duration::from(deadline).into());
            self.timer.set(expiration, TimerSetTimeFlags::TFD_TIMER_ABSTIME).expect("the time is valid");
        }
    }

    /// Each expiry is an edge for epoll, and setting the timer resets its count, so the descriptor is never read.
    async fn run(&self, io: Io) {
        while io.until(Interest::Read).await.is_ok() {
            io.clear_ready(Interest::Read);
            self.armed_for.set(None);
            let (mut deadlines, now) = (self.deadlines.borrow_mut(), Time::exact());
            while let Some(&Reverse((deadline, task))) = deadlines.peek() {
                if deadline > now {
                    self.arm(deadline);
                    break;
                }
                deadlines.pop();
                TaskId(task).wake();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{future::poll_fn, task::Poll};

    use super::*;

    #[test]
    fn a_task_is_woken_at_each_of_its_deadlines() {
        let main = async {
            let (timer, start) = (FineTimer::start().unwrap(), Time::exact());
            let deadlines = [900, 300, 20_000].map(|micros| start + Duration::from_micros(micros));
            deadlines.into_iter().for_each(|deadline| timer.wake_at(deadline));
            poll_fn(|_| if Time::exact() >= deadlines[2] { Poll::Ready(()) } else { Poll::Pending }).await;
            timer.deadlines.borrow().len()
        };
        assert!(crate::runtime::block_on(1, main).unwrap() <= 1);
    }
}
