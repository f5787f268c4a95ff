//! Asks the master for the totals, with one question for all requests that wait.

use std::{
    cell::{Cell, RefCell},
    io,
    rc::Rc,
    time::Duration,
};

use ipc::{ToMaster, metrics::Totals};

use crate::{
    log::log,
    master::MasterLink,
    runtime::{self, Event, Lane, Time},
};

/// Each question has every worker report, so a flood of scrapes must not become a flood of questions.
const PAUSE: Duration = Duration::from_millis(50);
/// The master waits a second for a worker that is stuck, and forgets a question if it is upgraded.
const REPEAT_AFTER: Duration = Duration::from_millis(2500);
const TIMEOUT: Duration = Duration::from_secs(8);
/// Longer JSON, as of some hundred busy sites, is parsed in the pool.
const MAX_ON_LOOP: usize = 32 << 10;

/// The master's answer, in both the forms that are served.
pub struct Answer {
    pub json: String,
    pub totals: Totals,
}

pub struct StatsClient {
    master: &'static MasterLink,
    /// The number of the latest question.
    asked: Cell<u64>,
    next_question: Cell<Time>,
    /// With the number of its question.
    answer: RefCell<Option<(u64, Rc<Answer>)>>,
    answered: Event,
}

impl StatsClient {
    pub fn new(master: &'static MasterLink) -> Self {
        Self {
            master,
            asked: Cell::new(0),
            next_question: Cell::default(),
            answer: RefCell::default(),
            answered: Event::default(),
        }
    }

    /// The answer to a question that is asked after this call, and so counts every request that ended before it.
    pub async fn answer(&self) -> io::Result<Rc<Answer>> {
        let earlier = self.asked.get();
        let look = || {
            if let Some((_, answer)) = self.answer.borrow().as_ref().filter(|(question, _)| *question > earlier) {
                return Some(Ok(Rc::clone(answer)));
            }
            while runtime::poll_until(self.next_question.get()).is_ready() {
                self.asked.set(self.asked.get() + 1);
                self.next_question.set(runtime::now() + REPEAT_AFTER);
                self.master.send(&ToMaster::WantTotals);
            }
            None
        };
        runtime::within(TIMEOUT, self.answered.wait_for(look)).await
    }

    pub fn on_totals(&'static self, json: String) {
        let question = self.asked.get();
        runtime::spawn(async move {
            match Answer::parse(json).await {
                Ok(answer) => drop(self.answer.replace(Some((question, answer.into())))),
                Err(error) => return log!(Warn, "cannot read the master's metrics: {error}"),
            }
            self.next_question.set(runtime::now() + PAUSE);
            self.answered.notify();
        });
    }
}

impl Answer {
    async fn parse(json: String) -> io::Result<Self> {
        let is_short = json.len() <= MAX_ON_LOOP;
        let parse = || Ok(Self { totals: serde_json::from_str(&json)?, json });
        if is_short { parse() } else { runtime::offload(Lane::Cpu, parse).await.map_err(io::Error::other)? }
    }
}
