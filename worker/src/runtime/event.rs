//! Lets tasks wait for a change that another task makes.

use std::{cell::RefCell, future::poll_fn, task::Poll};

use slab::Slab;

use super::executor::TaskId;

/// The tasks that wait for some state to change. The state itself is kept beside it.
#[derive(Debug, Default)]
pub struct Event {
    waiters: RefCell<Slab<TaskId>>,
}

impl Event {
    /// Wakes all waiting tasks, which then check their conditions again.
    #[inline(always)]
    pub fn notify(&self) {
        if !self.waiters.borrow().is_empty() {
            self.wake_all();
        }
    }

    #[inline(never)]
    fn wake_all(&self) {
        self.waiters.borrow().iter().for_each(|(_, task)| task.wake());
    }

    /// Waits until `look` returns a value. Calls it at once, and again whenever the task is woken.
    pub async fn wait_for<T>(&self, mut look: impl FnMut() -> Option<T>) -> T {
        let _waiting = Waiting(self, self.waiters.borrow_mut().insert(TaskId::current()));
        poll_fn(|_| look().map_or(Poll::Pending, Poll::Ready)).await
    }

    /// Waits until `holds` returns true.
    pub fn wait_until(&self, mut holds: impl FnMut() -> bool) -> impl Future<Output = ()> {
        self.wait_for(move || holds().then_some(()))
    }
}

/// A task's registration with an `Event`, which ends when this is dropped.
struct Waiting<'a>(&'a Event, usize);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.waiters.borrow_mut().remove(self.1);
    }
}
