//! Supervises each worker: replaces it if it dies or hangs, and kills it if it exceeds its drain timeout.

use std::time::Duration;

use conf::Level;
use ipc::{Time, ToWorker, metrics::WorkerState};
use serde::{Deserialize, Serialize};

use super::{Action, Backoff, Pid, Supervisor, backoff::MIN_BACKOFF, jobs::STEP_TIMEOUT};

/// The time between pings. A worker that has not answered one ping by the next counts as stuck.
pub(super) const PING_INTERVAL: Duration = Duration::from_secs(10);
/// The extra time that a worker gets after its drain timeout, to flush its logs.
pub(super) const EXIT_GRACE: Duration = Duration::from_secs(2);

/// A running worker process.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct WorkerProcess {
    pub pid: Pid,
    pub generation: u64,
    pub slot: usize,
    pub state: WorkerState,
    #[serde(rename = "born")]
    started_at: Time,
    /// When the worker is killed, unless it has become ready or exited by then.
    pub(super) deadline: Option<Time>,
    /// The number of unanswered pings.
    pub(super) pings: u32,
    /// Whether the worker has answered no ping since the last periodic one.
    silent: bool,
    #[serde(rename = "probes")]
    runs_health_checks: bool,
    killed: bool,
}

impl WorkerProcess {
    pub(super) fn is_draining(&self) -> bool {
        self.state == WorkerState::Draining
    }
}

/// The respawn state of one worker position in the current generation.
#[derive(Clone, Default)]
pub(super) struct Slot {
    backoff: Backoff,
    pub refill_at: Option<Time>,
}

impl Supervisor {
    pub(super) fn inherited_slot(&self, slot: usize) -> Slot {
        let fills = |worker: &WorkerProcess| {
            (worker.generation, worker.slot) == (self.generation, slot) && !worker.is_draining()
        };
        Slot {
            backoff: Backoff::default(),
            refill_at: (!self.workers.iter().any(fills)).then_some(self.now + MIN_BACKOFF),
        }
    }

    pub(super) fn on_forked(&mut self, generation: u64, slot: usize, pid: Result<Pid, String>) {
        let pid = match pid {
            Ok(pid) => pid,
            Err(reason) => return self.refill_slot(generation, slot, self.now, &format!("cannot start: {reason}")),
        };
        self.workers.push(WorkerProcess {
            pid,
            generation,
            slot,
            state: WorkerState::Starting,
            started_at: self.now,
            deadline: Some(self.now + STEP_TIMEOUT),
            pings: 0,
            silent: false,
            runs_health_checks: false,
            killed: false,
        });
        if self.stopping.is_some() || generation != self.generation && !self.is_starting(generation) {
            // The generation has been abandoned, because an earlier fork of the same batch failed.
            self.drain(|worker| worker.pid == pid, self.limits.drain_timeout, true);
        }
    }

    pub(super) fn on_ready(&mut self, pid: Pid) {
        if let Some(worker) = self.find(pid).filter(|worker| worker.state == WorkerState::Starting) {
            (worker.state, worker.deadline) = (WorkerState::Serving, None);
        }
    }

    pub(super) fn on_pong(&mut self, pid: Pid) {
        if let Some(worker) = self.find(pid) {
            (worker.pings, worker.silent) = (worker.pings.saturating_sub(1), false);
        }
    }

    pub(super) fn on_exited(&mut self, pid: Pid, how: Result<(), String>) {
        let Some(index) = self.workers.iter().position(|worker| worker.pid == pid) else { return };
        let worker = self.workers.remove(index);
        match how {
            _ if worker.killed => {}
            Ok(()) if worker.is_draining() => {}
            Ok(()) => self.on_worker_lost(&worker, "exited"),
            Err(how) => self.on_worker_lost(&worker, &how),
        }
    }

    /// Kills a worker, and replaces it without waiting for its exit, which a hung disk can delay forever.
    pub(super) fn kill(&mut self, pid: Pid, why: &str) {
        let Some(worker) = self.find(pid).filter(|worker| !worker.killed) else { return };
        let before = worker.clone();
        (worker.state, worker.deadline, worker.pings, worker.killed) = (WorkerState::Draining, None, 0, true);
        self.actions.push(Action::Kill(pid));
        self.on_worker_lost(&before, why);
    }

    fn on_worker_lost(&mut self, worker: &WorkerProcess, why: &str) {
        let &WorkerProcess { pid, generation, slot, started_at, .. } = worker;
        if !worker.is_draining() {
            self.refill_slot(generation, slot, started_at, &format!("(pid {pid}) {why}"));
        } else if self.generation != 0 {
            self.log(Level::Warn, format!("worker {slot} of generation {generation} (pid {pid}) {why}"));
        }
    }

    fn refill_slot(&mut self, generation: u64, slot: usize, started_at: Time, why: &str) {
        if self.is_starting(generation) {
            return self.abandon(&format!("new worker {slot} {why}"));
        }
        let Some(entry) = self.slots.get_mut(slot).filter(|_| generation == self.generation) else { return };
        let Some(pause) = entry.backoff.on_crash(self.now - started_at) else {
            self.log(Level::Error, format!("worker {slot} {why}; replacing it"));
            return self.actions.push(Action::Fork { generation, slot });
        };
        entry.refill_at = Some(self.now + pause);
        self.log(Level::Error, format!("worker {slot} {why}; it keeps dying, so replacing it in {pause:?}"));
    }

    /// Tells the chosen workers to drain within `timeout`, or by their existing deadline if that is earlier.
    pub(super) fn drain(&mut self, chosen: impl Fn(&WorkerProcess) -> bool, timeout: Duration, hand_over: bool) {
        for worker in self.workers.iter_mut().filter(|worker| !worker.killed && chosen(worker)) {
            let limit = self.now + timeout + EXIT_GRACE;
            let deadline = worker.deadline.filter(|_| worker.is_draining()).map_or(limit, |earlier| earlier.min(limit));
            (worker.state, worker.deadline) = (WorkerState::Draining, Some(deadline));
            let timeout_ms = (deadline - (self.now + EXIT_GRACE)).as_millis() as u64;
            self.actions.push(Action::Send(worker.pid, ToWorker::Drain { timeout_ms, hand_over }));
        }
    }

    pub(super) fn ping(&mut self) {
        for worker in self.workers.iter_mut().filter(|worker| !worker.killed) {
            worker.pings += 1;
            self.actions.push(Action::Send(worker.pid, ToWorker::Ping));
        }
    }

    /// Ensures that one worker of the current generation runs the active health checks.
    pub(super) fn assign_health_checker(&mut self) {
        if self.serving().any(|worker| worker.runs_health_checks) {
            return;
        }
        let pid = self.serving().next().map(|worker| worker.pid);
        if let Some(worker) = self.workers.iter_mut().find(|worker| Some(worker.pid) == pid) {
            worker.runs_health_checks = true;
            self.actions.push(Action::Send(worker.pid, ToWorker::RunHealthChecks));
        }
    }

    /// Acts on every deadline that has passed.
    pub(super) fn on_tick(&mut self) {
        let now = self.now;
        let due = |deadline: Option<Time>| deadline.is_some_and(|deadline| deadline <= now);
        for (slot, entry) in self.slots.iter_mut().enumerate().filter(|(_, entry)| due(entry.refill_at)) {
            entry.refill_at = None;
            self.actions.push(Action::Fork { generation: self.generation, slot });
        }
        self.kill_all(|worker| due(worker.deadline) && worker.is_draining(), "did not exit in time, and is killed");
        self.kill_all(|worker| due(worker.deadline), &format!("was not ready in {STEP_TIMEOUT:?}"));

        if self.next_ping <= now {
            // If this tick is late, the whole server may have been suspended, so a missing answer proves nothing.
            if now - self.next_ping < EXIT_GRACE {
                self.kill_all(|worker| worker.silent, &format!("has been stuck for {PING_INTERVAL:?}, and is killed"));
            }
            self.next_ping = now + PING_INTERVAL;
            self.workers.iter_mut().for_each(|worker| worker.silent = worker.state != WorkerState::Starting);
            self.ping();
        }
    }

    fn kill_all(&mut self, chosen: impl Fn(&WorkerProcess) -> bool, why: &str) {
        let pids: Vec<_> = self.workers.iter().filter(|worker| chosen(worker)).map(|worker| worker.pid).collect();
        for pid in pids {
            self.kill(pid, why);
        }
    }

    fn find(&mut self, pid: Pid) -> Option<&mut WorkerProcess> {
        self.workers.iter_mut().find(|worker| worker.pid == pid)
    }
}
