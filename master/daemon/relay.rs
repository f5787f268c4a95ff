//! Reads the workers' messages, and acts on each.

use std::{io::ErrorKind, os::fd::OwnedFd};

use ipc::{ToMaster, ToWorker};

use super::{Daemon, now};
use crate::{
    child,
    supervisor::{Event, Pid},
};

/// Messages read from one worker before the others get their turn.
const TURN: usize = 16;

impl Daemon {
    pub(super) fn listens_to(&self, pid: Pid) -> bool {
        self.links.confirms(pid)
            || self.handover.congested_until(now()).is_none()
            || self.supervisor.serving().any(|worker| worker.pid == pid)
    }

    pub(super) fn read_workers(&mut self) {
        for pid in self.links.pids(|_| true) {
            for _ in 0..TURN {
                if !self.listens_to(pid) || !self.read_worker(pid) {
                    break;
                }
            }
        }
    }

    /// Acts on one message of a worker, if there is one.
    pub(super) fn read_worker(&mut self, pid: Pid) -> bool {
        match self.links.receive(pid) {
            Ok(Some((message, descriptors))) => {
                self.hear(pid, message, descriptors);
                return true;
            }
            Ok(None) => {}
            // Its exit status will tell more.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {}
            Err(error) => self.tell(Event::Failed(pid, error.to_string())),
        }
        false
    }

    fn hear(&mut self, pid: Pid, message: ToMaster, descriptors: Vec<OwnedFd>) {
        match message {
            ToMaster::Ready => self.tell(Event::Ready(pid)),
            ToMaster::Failed(reason) => self.tell(Event::Failed(pid, reason)),
            ToMaster::Pong => self.tell(Event::Pong(pid)),
            ToMaster::HandOver(handed) => self.take_connections(pid, handed, descriptors),
            ToMaster::Adopted(count) => self.handover.confirm(pid, count),
            ToMaster::Snapshot(snapshot) => {
                self.book(pid, *snapshot);
                self.census.heard(pid);
            }
            ToMaster::Counted(snapshot) => self.book(pid, *snapshot),
            ToMaster::PasswordsInForce { path, version } => self.on_passwords_in_force(pid, path, version),
            ToMaster::WantTotals => self.census.ask(Some(pid)),
            ToMaster::WantSpoolFile => {
                // The worker logs its own error if no file comes.
                let file = self.current.as_ref().and_then(|current| child::spool_file(&current.loaded).ok());
                self.links.send(pid, &ToWorker::SpoolFile, file.into_iter().collect());
            }
            ToMaster::Resolved(resolved) => self.shared.names.record(resolved),
            ToMaster::HealthUpdate(verdict) => {
                self.shared.verdicts.record(verdict.clone());
                self.links.spread(pid, &ToWorker::HealthUpdates(vec![verdict]));
            }
            ToMaster::Usage(spent) => self.charge(pid, spent),
            ToMaster::WantLeases(requests) => self.grant_leases(pid, &requests),
        }
    }

    pub(super) fn rotate_ticket_keys(&mut self) {
        if self.shared.tickets.rotate(now()) {
            for pid in self.links.pids(|needs| needs.ticket_keys) {
                self.links.send(pid, &self.shared.tickets.message(), Vec::new());
            }
        }
    }
}
