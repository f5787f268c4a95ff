//! Asks the master for the totals, with one question for all requests that wait.

use std::{
    cell::{Cell, RefCell},
    io,
    rc::Rc,
    time::Duration,
};

use crate::{
    channel::ToMaster,
    master,
    metrics::Totals,
    runtime::{self, Event, Time},
};

/// Each question has every worker report, so a flood of scrapes must not become a flood of questions.
const PAUSE: Duration = Duration::from_millis(50);
/// The master waits a second for a worker that is stuck, and forgets a question if it is upgraded.
const REPEAT_AFTER: Duration = Duration::from_millis(2500);
const TIMEOUT: Duration = Duration::from_secs(8);

#[derive(Default)]
pub struct Inquiry {
    /// The number of the latest question.
    asked: Cell<u64>,
    next_question: Cell<Time>,
    /// With the number of its question.
    answer: RefCell<Option<(u64, Rc<Totals>)>>,
    answered: Event,
}

impl Inquiry {
    /// The answer to a question that is asked after this call, and so counts every request that ended before it.
    pub async fn totals(&self) -> io::Result<Rc<Totals>> {
        let earlier = self.asked.get();
        let look = || {
            if let Some((_, totals)) = self.answer.borrow().as_ref().filter(|(question, _)| *question > earlier) {
                return Some(Ok(Rc::clone(totals)));
            }
            while runtime::poll_until(self.next_question.get()).is_ready() {
                self.asked.set(self.asked.get() + 1);
                self.next_question.set(runtime::now() + REPEAT_AFTER);
                master::tell(&ToMaster::WantTotals);
            }
            None
        };
        runtime::within(TIMEOUT, self.answered.wait_for(look)).await
    }

    pub fn hear(&self, totals: Totals) {
        self.answer.replace(Some((self.asked.get(), Rc::new(totals))));
        self.next_question.set(runtime::now() + PAUSE);
        self.answered.notify();
    }
}
