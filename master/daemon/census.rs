//! Asking every worker for its counters, on behalf of `turnpike status` or of a worker that serves the metrics.

use std::{collections::BTreeSet, mem, time::Duration};

use ipc::{ToWorker, metrics::Snapshot};

use super::{Daemon, now};
use crate::{
    control::Request,
    supervisor::{Pid, Time},
};

/// How long the answer waits for a worker that is stuck.
const TIMEOUT: Duration = Duration::from_secs(1);

/// Who wants the totals: a worker, or with `None` the clients of the control socket.
type Askers = BTreeSet<Option<Pid>>;

/// One round runs at a time. Those who ask meanwhile share the next, so nobody gets figures older than their question.
#[derive(Default)]
pub struct Census {
    round: Option<Round>,
    next: Askers,
}

struct Round {
    askers: Askers,
    awaited: Vec<Pid>,
    deadline: Time,
}

impl Census {
    pub fn ask(&mut self, asker: Option<Pid>) {
        self.next.insert(asker);
    }

    /// Notes that a worker has sent its counters, or never will.
    pub fn heard(&mut self, pid: Pid) {
        if let Some(round) = &mut self.round {
            round.awaited.retain(|&awaited| awaited != pid);
        }
    }

    pub fn deadline(&self) -> Option<Time> {
        self.round.as_ref().map(|round| if round.awaited.is_empty() { Time::ZERO } else { round.deadline })
    }
}

impl Daemon {
    pub(super) fn book(&mut self, pid: Pid, snapshot: Snapshot) {
        if let Some(worker) = self.supervisor.workers().iter().find(|worker| worker.pid == pid) {
            self.shared.ledger.record(worker, snapshot);
        }
    }

    /// Answers a round that is over, and begins the next.
    pub(super) fn take_census(&mut self) {
        if let Some(round) = self.census.round.take_if(|round| round.awaited.is_empty() || round.deadline <= now()) {
            let mut totals = self.shared.ledger.totals(&self.supervisor, now());
            totals.sandbox_missing = self.current.as_ref().is_some_and(|current| current.loaded.sandbox_missing);
            let json = serde_json::to_string(&totals).expect("totals have only text for keys");
            self.clients.answer(Request::Status, &Ok(json.clone()), now());
            let message = ToWorker::Totals(json);
            for pid in round.askers.into_iter().flatten() {
                self.links.send(pid, &message, Vec::new());
            }
        }
        if self.census.round.is_none() && !self.census.next.is_empty() {
            self.clients.begin(Request::Status);
            let awaited = self.links.pids(|_| true);
            for &pid in &awaited {
                self.links.send(pid, &ToWorker::Measure, Vec::new());
            }
            self.census.round =
                Some(Round { askers: mem::take(&mut self.census.next), awaited, deadline: now() + TIMEOUT });
        }
    }
}
