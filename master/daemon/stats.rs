//! Collects the counters of all workers, for `turnpike status` or for a worker that serves metrics.

use std::{collections::BTreeSet, mem, time::Duration};

use ipc::{Time, ToWorker, metrics::Totals};

use super::Daemon;
use crate::{
    child::WorkerChannels,
    control::{ControlClients, Request},
    supervisor::Pid,
};

/// How long a round waits for a worker that is stuck.
const TIMEOUT: Duration = Duration::from_secs(1);

/// Who has asked for the totals.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Requester {
    ControlSocket,
    Worker(Pid),
    /// `turnpike drain` or `undrain`, which read the workers' reports and need no totals.
    Drain,
}

/// A round that has ended.
pub struct FinishedRound {
    /// See [`StatsCollector::rounds_begun`].
    pub number: u64,
    /// Whether every worker has answered.
    pub is_complete: bool,
}

/// Runs one [`StatsRound`] at a time. Requests that arrive during a round share the next one, so nobody gets figures
/// that are older than the request.
#[derive(Default)]
pub struct StatsCollector {
    round: Option<StatsRound>,
    queued: BTreeSet<Requester>,
    begun: u64,
}

/// One query of all workers.
struct StatsRound {
    requesters: BTreeSet<Requester>,
    /// The workers that have not answered yet.
    pending: Vec<Pid>,
    deadline: Time,
}

impl Daemon {
    /// Ends a round that is complete, and starts the next. The totals add the master's own figures to the workers'.
    pub(super) fn collect_stats(&mut self) {
        self.shared.metrics.errors.merge(self.log.take_recent());
        let response_cache = self.cache_stats();
        let totals = || Totals {
            sandbox_missing: self.current.as_ref().is_some_and(|current| current.loaded.sandbox_missing),
            response_cache,
            certificates: self.certificates.statuses(self.current.as_ref(), &self.shared),
            ..self.shared.metrics.totals(&self.supervisor, Time::exact())
        };
        if let Some(round) = self.stats.advance(&mut self.channels, &mut self.clients, Time::exact(), totals) {
            self.settle_drains(&round);
        }
    }
}

impl StatsCollector {
    pub fn request(&mut self, requester: Requester) {
        self.queued.insert(requester);
    }

    /// Returns the number of the latest round. The reports of any higher one follow all messages that were sent so far.
    pub fn rounds_begun(&self) -> u64 {
        self.begun
    }

    /// Stops waiting for a worker, because it has sent its counters or has exited.
    pub fn stop_waiting_for(&mut self, pid: Pid) {
        if let Some(round) = &mut self.round {
            round.pending.retain(|&pending| pending != pid);
        }
    }

    /// Returns when the current round ends, if one is running.
    pub fn deadline(&self) -> Option<Time> {
        self.round.as_ref().map(|round| if round.pending.is_empty() { Time::ZERO } else { round.deadline })
    }

    /// Sends `totals` to the requesters of a round that has ended, and starts the next round.
    fn advance(
        &mut self,
        channels: &mut WorkerChannels,
        clients: &mut ControlClients,
        now: Time,
        totals: impl FnOnce() -> Totals,
    ) -> Option<FinishedRound> {
        let ended = self.round.take_if(|round| round.pending.is_empty() || round.deadline <= now);
        let finished =
            ended.as_ref().map(|round| FinishedRound { number: self.begun, is_complete: round.pending.is_empty() });
        if let Some(round) = ended.filter(|round| round.requesters.iter().any(|it| *it != Requester::Drain)) {
            let json = serde_json::to_string(&totals()).expect("totals have only text for keys");
            clients.answer(&Request::Status, &Ok(json.clone()), now);
            let message = ToWorker::Totals(json);
            for requester in round.requesters {
                if let Requester::Worker(pid) = requester {
                    channels.send(pid, &message, Vec::new());
                }
            }
        }
        if self.round.is_none() && !self.queued.is_empty() {
            clients.begin(&Request::Status);
            let pending = channels.pids(|_| true);
            for &pid in &pending {
                channels.send(pid, &ToWorker::ReportStats, Vec::new());
            }
            self.round = Some(StatsRound { requesters: mem::take(&mut self.queued), pending, deadline: now + TIMEOUT });
            self.begun += 1;
        }
        finished
    }
}
