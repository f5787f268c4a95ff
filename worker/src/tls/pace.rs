//! Keeps a burst of handshakes from starving the connections that are established.
//!
//! A handshake costs as much as a hundred small requests. So their costly steps stand in one queue, which gets a
//! bounded share of each turn of the loop. It holds at most one place for each connection.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    future::poll_fn,
    task::{Poll, Waker},
    time::Duration,
};

use crate::runtime::{self, Time};

/// No further step starts in a turn in which they have taken this long.
const SHARE: Duration = Duration::from_millis(1);

thread_local! {
    static QUEUE: RefCell<BTreeMap<(Step, u64), Option<Waker>>> = const { RefCell::new(BTreeMap::new()) };
    static ARRIVALS: Cell<u64> = const { Cell::new(0) };
    /// The start of a turn, and the time that steps have taken in it.
    static SPENT: Cell<(Time, Duration)> = const { Cell::new((Time::from_micros(0), Duration::ZERO)) };
}

/// Handshakes that are under way go first, so that an overload does not waste the work that they have had.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    Later,
    First,
}

/// Does `work` when its turn has come.
pub async fn step<T>(step: Step, work: impl FnOnce() -> T) -> T {
    let place = Place((step, ARRIVALS.replace(ARRIVALS.get() + 1)));
    poll_fn(|context| {
        QUEUE.with_borrow_mut(|queue| {
            let is_next = queue.first_key_value().is_none_or(|(first, _)| place.0 <= *first);
            queue.insert(place.0, (!is_next).then(|| context.waker().clone()));
            if is_next { Poll::Ready(()) } else { Poll::Pending }
        })
    })
    .await;
    while spent() >= SHARE {
        runtime::yield_now().await;
    }
    let start = Time::exact();
    let outcome = work();
    SPENT.set((runtime::now(), spent() + (Time::exact() - start)));
    outcome
}

fn spent() -> Duration {
    let (turn, spent) = SPENT.get();
    if turn == runtime::now() { spent } else { Duration::ZERO }
}

struct Place((Step, u64));

impl Drop for Place {
    fn drop(&mut self) {
        // The queue may be gone already when a thread ends.
        let _ = QUEUE.try_with(|queue| {
            let mut queue = queue.borrow_mut();
            queue.remove(&self.0);
            queue.values_mut().next().and_then(Option::take).into_iter().for_each(Waker::wake);
        });
    }
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use super::*;

    /// Starts steps that each use up a turn's share, and gives each one's number and turn as they ran.
    fn run(steps: &'static [Step], cancelled: Option<usize>) -> Vec<(usize, Time)> {
        let main = async move {
            let ran = Rc::new(RefCell::new(Vec::new()));
            for (number, &kind) in steps.iter().enumerate() {
                let ran = Rc::clone(&ran);
                let work = step(kind, move || {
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
