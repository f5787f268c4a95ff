//! Keeps a burst of handshakes from starving established connections.
//!
//! A handshake costs as much as a hundred small requests. So its costly steps wait in one queue, which gets a bounded
//! share of each turn of the loop. Each connection has at most one entry in it.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    future::poll_fn,
    task::Poll,
    time::Duration,
};

use crate::runtime::{self, Event, TaskId, Time};

/// No further step starts in a turn in which steps have taken this long.
const SHARE: Duration = Duration::from_millis(1);

/// Which step of a handshake is to run, in order of priority. Handshakes that have begun go first, so that an overload
/// does not waste the work that was spent on them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    Later,
    First,
}

/// The queue in which the costly steps of TLS handshakes wait for their share of a turn.
#[derive(Default)]
pub struct HandshakeQueue {
    /// The waiting steps, sorted by priority and then by arrival.
    waiters: RefCell<BTreeMap<(Step, u64), Option<TaskId>>>,
    arrivals: Cell<u64>,
    /// Wakes the handshakes that wait for a name's first certificate before they join the queue.
    pub certificate_arrived: Event,
    /// The start of a turn, and the time that steps have taken in it.
    spent: Cell<(Time, Duration)>,
}

impl HandshakeQueue {
    /// Runs `work` once it is at the head of the queue and the turn has time left.
    pub async fn run<T>(&self, step: Step, work: impl FnOnce() -> T) -> T {
        let waiter = Waiter { queue: self, key: (step, self.arrivals.replace(self.arrivals.get() + 1)) };
        poll_fn(|_| {
            let mut waiters = self.waiters.borrow_mut();
            let is_next = waiters.first_key_value().is_none_or(|(first, _)| waiter.key <= *first);
            waiters.insert(waiter.key, (!is_next).then(TaskId::current));
            if is_next { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
        while self.spent_in_turn() >= SHARE {
            runtime::yield_now().await;
        }
        let start = Time::exact();
        let outcome = work();
        self.spent.set((runtime::now(), self.spent_in_turn() + (Time::exact() - start)));
        outcome
    }

    fn spent_in_turn(&self) -> Duration {
        let (turn, spent) = self.spent.get();
        if turn == runtime::now() { spent } else { Duration::ZERO }
    }
}

/// An entry in the queue. Dropping it wakes the next.
struct Waiter<'a> {
    queue: &'a HandshakeQueue,
    key: (Step, u64),
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let mut waiters = self.queue.waiters.borrow_mut();
        waiters.remove(&self.key);
        waiters.values_mut().next().and_then(Option::take).into_iter().for_each(TaskId::wake);
    }
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use super::*;

    /// Starts steps that each use up a turn's share, and returns the number and turn of each, in the order in which they ran.
    fn run(steps: &'static [Step], cancelled: Option<usize>) -> Vec<(usize, Time)> {
        let main = async move {
            let queue: &HandshakeQueue = Box::leak(Box::default());
            let ran = Rc::new(RefCell::new(Vec::new()));
            for (number, &kind) in steps.iter().enumerate() {
                let ran = Rc::clone(&ran);
                let work = queue.run(kind, move || {
                    std::thread::sleep(SHARE);
                    ran.borrow_mut().push((number, runtime::now()));
                });
                runtime::spawn(async move {
                    match cancelled == Some(number) {
                        true => futures_lite::future::or(runtime::yield_now(), work).await,
                        false => work.await,
                    }
                });
            }
            while Rc::strong_count(&ran) > 1 {
                runtime::yield_now().await;
            }
            ran.take()
        };
        runtime::block_on(1, main).unwrap()
    }

    #[test]
    fn a_burst_is_spread_over_turns_and_begun_handshakes_go_first() {
        let ran = run(&[Step::First, Step::First, Step::First, Step::First, Step::Later], None);
        assert!(ran.is_sorted_by(|earlier, later| earlier.1 < later.1), "{ran:?}");
        // The second had reached the head of the queue before the last came.
        assert_eq!(ran.iter().map(|(number, _)| *number).collect::<Vec<_>>(), [0, 1, 4, 2, 3]);
    }

    #[test]
    fn a_handshake_that_gives_up_at_the_head_of_the_queue_holds_nobody_up() {
        let ran = run(&[Step::First; 4], Some(1));
        assert_eq!(ran.iter().map(|(number, _)| *number).collect::<Vec<_>>(), [0, 2, 3]);
    }
}
