//! Reads the workers' messages, and dispatches each to the part of the master that handles it.

use std::{io::ErrorKind, os::fd::OwnedFd};

use ipc::{Time, ToMaster, ToWorker, metrics::Snapshot};

use super::{Daemon, leases, stats::Requester};
use crate::{
    child,
    supervisor::{Event, Pid},
};

/// The most messages that are read from one worker before the others get their turn.
const MESSAGES_PER_TURN: usize = 16;

impl Daemon {
    /// Whether to read a worker's channel now. An old worker that hands over without waiting for confirmation is
    /// paused while the handover queue is full.
    pub(super) fn should_read(&self, pid: Pid) -> bool {
        self.channels.confirms(pid)
            || self.handover.congested_until(Time::exact()).is_none()
            || self.supervisor.serving().any(|worker| worker.pid == pid)
    }

    pub(super) fn read_workers(&mut self) {
        for pid in self.channels.pids(|_| true) {
            for _ in 0..MESSAGES_PER_TURN {
                if !self.should_read(pid) || !self.read_worker(pid) {
                    break;
                }
            }
        }
    }

    /// Handles one message from a worker. Returns false if there was none.
    pub(super) fn read_worker(&mut self, pid: Pid) -> bool {
        match self.channels.receive(pid) {
            Ok(Some((message, descriptors))) => {
                self.on_message(pid, message, descriptors);
                return true;
            }
            Ok(None) => {}
            // The worker has closed its channel. Its exit status is reported when it is reaped.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {}
            Err(error) => self.handle_event(Event::Failed(pid, error.to_string())),
        }
        false
    }

    fn on_message(&mut self, pid: Pid, message: ToMaster, descriptors: Vec<OwnedFd>) {
        match message {
            ToMaster::Ready => self.handle_event(Event::Ready(pid)),
            ToMaster::Failed(reason) => self.handle_event(Event::Failed(pid, reason)),
            ToMaster::Pong => self.handle_event(Event::Pong(pid)),
            ToMaster::HandOver(handed) => {
                self.handover.receive(pid, handed, descriptors, &mut self.channels, &mut self.log);
                self.handover.distribute(&self.supervisor, &mut self.channels);
            }
            ToMaster::Adopted(count) => self.handover.confirm(pid, count),
            ToMaster::Flows(message) => self.relay_flows(pid, message, descriptors),
            ToMaster::Snapshot(snapshot) => {
                self.record_snapshot(pid, *snapshot);
                self.stats.stop_waiting_for(pid);
            }
            ToMaster::UnaskedSnapshot(snapshot) => self.record_snapshot(pid, *snapshot),
            ToMaster::FileInForce { file, version } => {
                self.channels.set_file_version(pid, &file, version);
                self.watch.confirm(pid, file);
            }
            ToMaster::WantPermits(requests) => self.on_permit_requests(pid, &requests),
            ToMaster::ChallengeInForce(number) => self.on_challenge_in_force(pid, number),
            ToMaster::Purged(id, outcome) => self.on_purged(pid, id, outcome),
            ToMaster::WantTotals => self.stats.request(Requester::Worker(pid)),
            ToMaster::WantSpoolFile => {
                // The worker logs its own error if no file comes.
                let file = self.current.as_ref().and_then(|current| child::spool_file(&current.loaded).ok());
                self.channels.send(pid, &ToWorker::SpoolFile, file.into_iter().collect());
            }
            ToMaster::Resolved(resolved) => self.shared.names.record(resolved),
            ToMaster::HealthUpdate(update) => {
                self.shared.health.record(update.clone());
                self.channels.broadcast(pid, &ToWorker::HealthUpdates(vec![update]));
            }
            ToMaster::Usage(spent) => leases::charge(&mut self.shared.rate_limits, &mut self.channels, pid, spent),
            ToMaster::WantLeases(requests) => {
                let workers = self.supervisor.serving().count();
                leases::grant(&mut self.shared.rate_limits, &mut self.channels, pid, &requests, workers);
            }
        }
    }

    fn record_snapshot(&mut self, pid: Pid, snapshot: Snapshot) {
        if let Some(worker) = self.supervisor.workers().iter().find(|worker| worker.pid == pid) {
            self.shared.metrics.record(worker, snapshot);
        }
    }
}
