//! What the master decides: when workers start, drain and die. Events go in and actions come out; there is no I/O
//! here, and the time is an argument.

mod jobs;
#[cfg(test)]
mod tests;
mod workers;

use std::{collections::VecDeque, mem, time::Duration};

use conf::Level;
use ipc::{ToWorker, metrics::WorkerState};
use serde::{Deserialize, Serialize};

use self::{
    jobs::Running,
    workers::{GRACE, PING_EVERY, Slot},
};

pub use self::workers::Worker;

/// A reading of CLOCK_MONOTONIC, which keeps its meaning across an upgrade.
pub type Time = Duration;
/// A process id.
pub type Pid = i32;
/// How a job ended: a line for the operator either way.
pub type Outcome = Result<String, String>;

/// Something that an operator asks for. Jobs run one at a time, and a job that is waiting is not queued twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Job {
    Start,
    Reload,
    Upgrade,
    Reopen,
}

/// What a generation's config means to the supervisor.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    pub workers: usize,
    pub drain_timeout: Duration,
    pub stop_timeout: Duration,
}

/// Something that has happened.
#[derive(Debug)]
pub enum Event {
    Asked(Job),
    /// Stop gracefully.
    Stop,
    /// Stop at once.
    Abort,
    /// The [deadline](Supervisor::deadline) may have come.
    Tick,
    Prepared(Result<Terms, String>),
    Rehearsed(Result<(), String>),
    Reopened(Result<(), String>),
    Forked {
        generation: u64,
        slot: usize,
        pid: Result<Pid, String>,
    },
    Ready(Pid),
    Pong(Pid),
    /// A worker says why it cannot start, or its channel is beyond use.
    Failed(Pid, String),
    /// A worker has ended: cleanly, or as the text says.
    Exited(Pid, Result<(), String>),
}

/// Something to do. Where an event answers it, that event comes before any other.
#[derive(Debug, PartialEq)]
pub enum Action {
    /// A job begins, on behalf of all who have asked for it so far.
    Begin(Job),
    /// Load the config and open what it names, as the next generation. Answered by `Prepared`.
    Prepare(u64),
    /// Answered by `Forked`.
    Fork {
        generation: u64,
        slot: usize,
    },
    /// The prepared generation becomes the current one.
    Commit,
    /// Have the binary on disk show that it can take over. Answered by `Rehearsed`, in its own time.
    Rehearse,
    /// Become that binary. If that fails, answered by a failed `Rehearsed`.
    Exec,
    /// Answered by `Reopened`.
    Reopen,
    /// The job has ended. Whatever was prepared for it and not committed goes.
    Conclude(Job, Outcome),
    /// Close the listeners for good.
    Close,
    Send(Pid, ToWorker),
    Kill(Pid),
    Log(Level, String),
    /// Leave, with the reason if the server never started.
    Exit(Result<(), String>),
}

/// What the supervisor of an upgraded master starts from.
#[derive(Debug, Serialize, Deserialize)]
pub struct Legacy {
    generation: u64,
    last_generation: u64,
    terms: Terms,
    workers: Vec<Worker>,
    queue: VecDeque<Job>,
}

/// The state machine.
#[derive(Default)]
pub struct Supervisor {
    now: Time,
    /// The generation that takes new connections; zero before the first.
    generation: u64,
    /// Failed generations use up their number too, since their workers may linger.
    last_generation: u64,
    terms: Terms,
    slots: Vec<Slot>,
    workers: Vec<Worker>,
    running: Option<Running>,
    queue: VecDeque<Job>,
    next_ping: Time,
    stopping: Option<Stopping>,
    actions: Vec<Action>,
}

struct Stopping {
    /// When to leave even workers that SIGKILL does not end.
    deadline: Time,
    outcome: Result<(), String>,
}

impl Supervisor {
    /// Carries on with the upgrade in the course of which `legacy` was left. The first action is to prepare.
    pub fn resume(legacy: Legacy, now: Time) -> Self {
        let Legacy { generation, last_generation, terms, workers, queue } = legacy;
        let mut supervisor = Self { now, generation, last_generation, terms, workers, queue, ..Self::default() };
        supervisor.next_ping = now + PING_EVERY;
        supervisor.slots = (0..terms.workers).map(|slot| supervisor.inherited_slot(slot)).collect();
        supervisor.prepare(Job::Upgrade);
        supervisor
    }

    /// What to [`resume`](Self::resume) from.
    pub fn legacy(&self) -> Legacy {
        let &Self { generation, last_generation, terms, .. } = self;
        Legacy { generation, last_generation, terms, workers: self.workers.clone(), queue: self.queue.clone() }
    }

    /// Takes one event, and returns what to do about it, in order.
    pub fn handle(&mut self, event: Event, now: Time) -> Vec<Action> {
        self.now = now;
        match event {
            Event::Asked(job) if self.queue.contains(&job) => {}
            Event::Asked(job) => self.queue.push_back(job),
            Event::Stop if self.stopping.is_some() => {}
            Event::Stop => self.stop(self.terms.stop_timeout, Ok(())),
            Event::Abort => self.stop(Duration::ZERO, Ok(())),
            Event::Tick => self.watch_workers(),
            Event::Prepared(terms) => self.prepared(terms),
            Event::Rehearsed(outcome) => self.rehearsed(outcome),
            Event::Reopened(outcome) => self.settle(outcome.map(|()| "reopened the logs".into())),
            Event::Forked { generation, slot, pid } => self.forked(generation, slot, pid),
            Event::Ready(pid) => self.ready(pid),
            Event::Pong(pid) => self.pong(pid),
            Event::Failed(pid, reason) => self.give_up_on(pid, &format!("failed: {reason}")),
            Event::Exited(pid, how) => self.exited(pid, how),
        }
        self.advance_jobs();
        self.appoint_prober();
        if let Some(stopping) = &self.stopping
            && (self.workers.is_empty() || stopping.deadline <= now)
        {
            self.actions.push(Action::Exit(stopping.outcome.clone()));
        }
        mem::take(&mut self.actions)
    }

    /// When the next `Tick` is due.
    pub fn deadline(&self) -> Time {
        let workers = self.workers.iter().filter_map(|worker| worker.deadline);
        let slots = self.slots.iter().filter_map(|slot| slot.refill_at);
        let job = self.running.as_ref().map(|running| running.deadline);
        let stop = self.stopping.as_ref().map(|stopping| stopping.deadline);
        workers.chain(slots).chain(job).chain(stop).fold(self.next_ping, Time::min)
    }

    /// The generation that takes new connections.
    pub fn generation(&self) -> u64 {
        self.generation
    }

    /// Every living worker, in the order of their forks.
    pub fn workers(&self) -> &[Worker] {
        &self.workers
    }

    /// The workers of the current generation that are ready.
    pub fn serving(&self) -> impl Iterator<Item = &Worker> {
        self.workers
            .iter()
            .filter(|worker| worker.generation == self.generation && worker.state == WorkerState::Serving)
    }

    /// Whether the server is on its way out.
    pub fn is_stopping(&self) -> bool {
        self.stopping.is_some()
    }

    fn stop(&mut self, timeout: Duration, outcome: Result<(), String>) {
        let mut stopping = Stopping { deadline: self.now + timeout + 2 * GRACE, outcome };
        if let Some(earlier) = self.stopping.take() {
            stopping = Stopping { deadline: stopping.deadline.min(earlier.deadline), ..earlier };
        }
        if stopping.outcome.is_ok() {
            let pace = if timeout.is_zero() { "at once" } else { "once the requests in hand are answered" };
            self.log(Level::Info, format!("stopping {pace}"));
        }
        self.stopping = Some(stopping);
        self.slots.clear();
        self.actions.push(Action::Close);
        self.drain(|_| true, timeout, false);
    }

    fn log(&mut self, level: Level, text: String) {
        self.actions.push(Action::Log(level, text));
    }
}
