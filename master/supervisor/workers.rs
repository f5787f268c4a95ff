//! The life of each worker: replaced when it dies or is stuck, and killed when it outstays its drain.

use std::time::Duration;

use conf::Level;
use ipc::{ToWorker, metrics::WorkerState};
use serde::{Deserialize, Serialize};

use super::{Action, Pid, Supervisor, Time, jobs::STEP_TIMEOUT};

/// A worker that has not answered one ping by the time of the next is stuck.
pub(super) const PING_EVERY: Duration = Duration::from_secs(10);
/// What a worker gets beyond its own drain timeout, to flush its logs.
pub(super) const GRACE: Duration = Duration::from_secs(2);
/// A worker that dies younger than this counts towards a crash loop.
const SHORT_LIFE: Duration = Duration::from_secs(2);
/// So many short lives in a row are replaced at once. After them the pause doubles, from the least to the most.
const FREE_DEATHS: u32 = 3;
const LEAST_PAUSE: Duration = Duration::from_millis(100);
const MOST_PAUSE: Duration = Duration::from_secs(5);

/// A living worker process.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Worker {
    pub pid: Pid,
    pub generation: u64,
    pub slot: usize,
    pub state: WorkerState,
    born: Time,
    /// When it is killed, unless it is ready or gone by then.
    pub(super) deadline: Option<Time>,
    /// Pings that it has yet to answer.
    pub(super) pings: u32,
    /// Whether it has answered none since the last round.
    silent: bool,
    probes: bool,
    killed: bool,
}

impl Worker {
    pub(super) fn is_draining(&self) -> bool {
        self.state == WorkerState::Draining
    }
}

/// A place for one worker in the current generation.
#[derive(Clone, Default)]
pub(super) struct Slot {
    /// Short lives in a row.
    deaths: u32,
    pub refill_at: Option<Time>,
}

impl Supervisor {
    pub(super) fn inherited_slot(&self, slot: usize) -> Slot {
        let fills =
            |worker: &Worker| (worker.generation, worker.slot) == (self.generation, slot) && !worker.is_draining();
        Slot { deaths: 0, refill_at: (!self.workers.iter().any(fills)).then_some(self.now + LEAST_PAUSE) }
    }

    pub(super) fn forked(&mut self, generation: u64, slot: usize, pid: Result<Pid, String>) {
        let pid = match pid {
            Ok(pid) => pid,
            Err(reason) => return self.vacate(generation, slot, self.now, &format!("cannot start: {reason}")),
        };
        self.workers.push(Worker {
            pid,
            generation,
            slot,
            state: WorkerState::Starting,
            born: self.now,
            deadline: Some(self.now + STEP_TIMEOUT),
            pings: 0,
            silent: false,
            probes: false,
            killed: false,
        });
        if self.stopping.is_some() || generation != self.generation && !self.is_starting(generation) {
            // An earlier fork of the same batch has failed.
            self.drain(|worker| worker.pid == pid, self.terms.drain_timeout, true);
        }
    }

    pub(super) fn ready(&mut self, pid: Pid) {
        if let Some(worker) = self.find(pid).filter(|worker| worker.state == WorkerState::Starting) {
            (worker.state, worker.deadline) = (WorkerState::Serving, None);
        }
    }

    pub(super) fn pong(&mut self, pid: Pid) {
        if let Some(worker) = self.find(pid) {
            (worker.pings, worker.silent) = (worker.pings.saturating_sub(1), false);
        }
    }

    pub(super) fn exited(&mut self, pid: Pid, how: Result<(), String>) {
        let Some(index) = self.workers.iter().position(|worker| worker.pid == pid) else { return };
        let worker = self.workers.remove(index);
        match how {
            _ if worker.killed => {}
            Ok(()) if worker.is_draining() => {}
            Ok(()) => self.lose(&worker, "exited"),
            Err(how) => self.lose(&worker, &how),
        }
    }

    /// Kills a worker, and replaces it without waiting for its end, which a dead disk can put off for ever.
    pub(super) fn give_up_on(&mut self, pid: Pid, why: &str) {
        let Some(worker) = self.find(pid).filter(|worker| !worker.killed) else { return };
        let before = worker.clone();
        (worker.state, worker.deadline, worker.pings, worker.killed) = (WorkerState::Draining, None, 0, true);
        self.actions.push(Action::Kill(pid));
        self.lose(&before, why);
    }

    fn lose(&mut self, worker: &Worker, why: &str) {
        let &Worker { pid, generation, slot, born, .. } = worker;
        if !worker.is_draining() {
            self.vacate(generation, slot, born, &format!("(pid {pid}) {why}"));
        } else if self.generation != 0 {
            self.log(Level::Warn, format!("worker {slot} of generation {generation} (pid {pid}) {why}"));
        }
    }

    fn vacate(&mut self, generation: u64, slot: usize, born: Time, why: &str) {
        if self.is_starting(generation) {
            return self.abandon(&format!("new worker {slot} {why}"));
        }
        let Some(place) = self.slots.get_mut(slot).filter(|_| generation == self.generation) else { return };
        place.deaths = if self.now - born < SHORT_LIFE { place.deaths.saturating_add(1) } else { 0 };
        let Some(doublings) = place.deaths.checked_sub(FREE_DEATHS + 1) else {
            self.log(Level::Error, format!("worker {slot} {why}; replacing it"));
            return self.actions.push(Action::Fork { generation, slot });
        };
        let pause = (LEAST_PAUSE * (1 << doublings.min(16))).min(MOST_PAUSE);
        place.refill_at = Some(self.now + pause);
        self.log(Level::Error, format!("worker {slot} {why}; it keeps dying, so replacing it in {pause:?}"));
    }

    /// Tells the chosen workers to finish within `timeout`, unless they have less time than that already.
    pub(super) fn drain(&mut self, chosen: impl Fn(&Worker) -> bool, timeout: Duration, hand_over: bool) {
        for worker in self.workers.iter_mut().filter(|worker| !worker.killed && chosen(worker)) {
            let limit = self.now + timeout + GRACE;
            let deadline = worker.deadline.filter(|_| worker.is_draining()).map_or(limit, |earlier| earlier.min(limit));
            (worker.state, worker.deadline) = (WorkerState::Draining, Some(deadline));
            let timeout_ms = deadline.saturating_sub(self.now + GRACE).as_millis() as u64;
            self.actions.push(Action::Send(worker.pid, ToWorker::Drain { timeout_ms, hand_over }));
        }
    }

    pub(super) fn ping(&mut self) {
        for worker in self.workers.iter_mut().filter(|worker| !worker.killed) {
            worker.pings += 1;
            self.actions.push(Action::Send(worker.pid, ToWorker::Ping));
        }
    }

    /// Sees to it that one worker of the current generation runs the health checks.
    pub(super) fn appoint_prober(&mut self) {
        if self.serving().any(|worker| worker.probes) {
            return;
        }
        let pid = self.serving().next().map(|worker| worker.pid);
        if let Some(worker) = self.workers.iter_mut().find(|worker| Some(worker.pid) == pid) {
            worker.probes = true;
            self.actions.push(Action::Send(worker.pid, ToWorker::Probe));
        }
    }

    /// Acts on every deadline that has come.
    pub(super) fn watch_workers(&mut self) {
        let now = self.now;
        let due = |deadline: Option<Time>| deadline.is_some_and(|deadline| deadline <= now);
        for (slot, place) in self.slots.iter_mut().enumerate().filter(|(_, place)| due(place.refill_at)) {
            place.refill_at = None;
            self.actions.push(Action::Fork { generation: self.generation, slot });
        }
        self.give_up_on_all(
            |worker| due(worker.deadline) && worker.is_draining(),
            "did not exit in time, and is killed",
        );
        self.give_up_on_all(|worker| due(worker.deadline), &format!("was not ready in {STEP_TIMEOUT:?}"));

        if self.next_ping <= now {
            // If this round is late, the whole server may have been suspended, and silence proves nothing.
            if now - self.next_ping < GRACE {
                self.give_up_on_all(
                    |worker| worker.silent,
                    &format!("has been stuck for {PING_EVERY:?}, and is killed"),
                );
            }
            self.next_ping = now + PING_EVERY;
            self.workers.iter_mut().for_each(|worker| worker.silent = worker.state != WorkerState::Starting);
            self.ping();
        }
    }

    fn give_up_on_all(&mut self, chosen: impl Fn(&Worker) -> bool, why: &str) {
        let pids: Vec<_> = self.workers.iter().filter(|worker| chosen(worker)).map(|worker| worker.pid).collect();
        for pid in pids {
            self.give_up_on(pid, why);
        }
    }

    fn find(&mut self, pid: Pid) -> Option<&mut Worker> {
        self.workers.iter_mut().find(|worker| worker.pid == pid)
    }
}
