//! Asks the master for the whole server's counters. All requests that wait share one query.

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

/// The minimum time between two queries. Each makes every worker report, so a flood of scrapes must not become a flood
/// of queries.
const PAUSE: Duration = Duration::from_millis(50);
/// When a query is repeated. The master waits a second for a worker that is stuck, and forgets a query if it is
/// upgraded.
const REPEAT_AFTER: Duration = Duration::from_millis(2500);
const TIMEOUT: Duration = Duration::from_secs(8);
/// Longer JSON, as of some hundred busy sites, is parsed in the offload pool.
const MAX_ON_LOOP: usize = 32 << 10;

/// The master's answer, in both the forms that are served.
pub struct Stats {
    pub json: String,
    pub totals: Totals,
}

/// Queries the master for the whole server's counters.
pub struct StatsClient {
    master: &'static MasterLink,
    /// The sequence number of the latest query.
    query_number: Cell<u64>,
    next_query: Cell<Time>,
    /// The latest answer, with the sequence number of its query.
    answer: RefCell<Option<(u64, Rc<Stats>)>>,
    answered: Event,
}

impl StatsClient {
    pub fn new(master: &'static MasterLink) -> Self {
        Self {
            master,
            query_number: Cell::new(0),
            next_query: Cell::default(),
            answer: RefCell::default(),
            answered: Event::default(),
        }
    }

    /// Returns the answer to a query that is sent after this call, so that it counts every request that has ended by
    /// now.
    pub async fn answer(&self) -> io::Result<Rc<Stats>> {
        let earlier = self.query_number.get();
        let look = || {
            if let Some((_, answer)) = self.answer.borrow().as_ref().filter(|(query, _)| *query > earlier) {
                return Some(Ok(Rc::clone(answer)));
            }
            while runtime::poll_until(self.next_query.get()).is_ready() {
                self.query_number.set(self.query_number.get() + 1);
                self.next_query.set(runtime::now() + REPEAT_AFTER);
                self.master.send(&ToMaster::WantTotals);
            }
            None
        };
        runtime::within(TIMEOUT, self.answered.wait_for(look)).await
    }

    pub fn on_totals(&'static self, json: String) {
        let query = self.query_number.get();
        runtime::spawn(async move {
            match Stats::parse(json).await {
                Ok(answer) => drop(self.answer.replace(Some((query, answer.into())))),
                Err(error) => return log!(Warn, "cannot read the master's metrics: {error}"),
            }
            self.next_query.set(runtime::now() + PAUSE);
            self.answered.notify();
        });
    }
}

impl Stats {
    async fn parse(json: String) -> io::Result<Self> {
        let is_short = json.len() <= MAX_ON_LOOP;
        let parse = || Ok(Self { totals: serde_json::from_str(&json)?, json });
        if is_short { parse() } else { runtime::offload(Lane::Cpu, parse).await.map_err(io::Error::other)? }
    }
}
