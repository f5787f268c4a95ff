//! What workers say, and passing it on: idle connections to the current generation, and news to everyone.

use std::{collections::VecDeque, io::ErrorKind, os::fd::OwnedFd, time::Duration};

use worker::channel::{Handed, MAX_DESCRIPTORS, ToMaster, ToWorker};

use super::{Daemon, now};
use crate::child;
use crate::supervisor::{Event, Pid, Time};

/// Messages read from one worker before the others get their turn.
const TURN: usize = 16;
/// With this many connections in its hands, the master stops reading from old workers until the new ones catch up.
const CONGESTED: usize = 2 * MAX_DESCRIPTORS;
/// If they do not within this time, it reads on, and closes what it has no room for.
const PATIENCE: Duration = Duration::from_secs(3);
const MAX_ORPHANS: usize = 16 * MAX_DESCRIPTORS;

/// Idle connections that an old worker has handed over, and no new one has been sent yet.
#[derive(Default)]
pub struct Orphans {
    queue: VecDeque<(Handed, OwnedFd)>,
    /// When the queue was last empty or got shorter.
    moved_at: Time,
    /// Counts batches, so that connections which come one by one are spread too.
    turn: usize,
}

impl Orphans {
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn congested_until(&self, now: Time) -> Option<Time> {
        Some(self.moved_at + PATIENCE).filter(|&until| self.queue.len() >= CONGESTED && now < until)
    }

    fn take(&mut self, handed: Vec<Handed>, descriptors: Vec<OwnedFd>) {
        if self.queue.is_empty() {
            self.moved_at = now();
        }
        let room = MAX_ORPHANS - self.queue.len();
        self.queue.extend(handed.into_iter().zip(descriptors).take(room));
    }
}

impl Daemon {
    pub(super) fn listens_to(&self, pid: Pid) -> bool {
        self.orphans.congested_until(now()).is_none() || self.supervisor.serving().any(|worker| worker.pid == pid)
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
            ToMaster::HandOver(handed) => {
                self.orphans.take(handed, descriptors);
                self.place_orphans();
            }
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
            ToMaster::Verdict(verdict) => {
                self.shared.verdicts.record(verdict.clone());
                self.links.spread(pid, &ToWorker::Verdicts(vec![verdict]));
            }
            ToMaster::Spent(spent) => {
                self.shared.debts.charge(&spent, now());
                self.links.spread(pid, &ToWorker::Spent(spent));
            }
        }
    }

    /// Deals the idle connections out evenly among the serving workers that keep up.
    pub(super) fn place_orphans(&mut self) {
        if self.supervisor.is_stopping() {
            self.orphans.queue.clear();
        }
        while !self.orphans.is_empty() {
            let serving = self.supervisor.serving().map(|worker| worker.pid);
            let mut takers: Vec<_> = serving.filter(|&pid| self.links.keeps_up(pid)).collect();
            let Some(first) = self.orphans.turn.checked_rem(takers.len()) else { return };
            takers.rotate_left(first);
            let share = self.orphans.queue.len().div_ceil(takers.len()).min(MAX_DESCRIPTORS);
            for pid in takers {
                let count = share.min(self.orphans.queue.len());
                if count > 0 {
                    let (handed, descriptors) = self.orphans.queue.drain(..count).unzip();
                    self.links.send(pid, &ToWorker::Adopt(handed), descriptors);
                    self.orphans.turn += 1;
                }
            }
            self.orphans.moved_at = now();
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
