//! The supervisor decides when workers start, drain and are killed. It is a pure state machine: events go in and
//! actions come out, there is no I/O, and the time is an argument.

mod backoff;
mod jobs;
#[cfg(test)]
mod tests;
mod workers;

use std::{collections::VecDeque, mem, time::Duration};

use conf::Level;
use ipc::{Time, ToWorker, metrics::WorkerState};
use serde::{Deserialize, Serialize};

use self::{
    jobs::RunningJob,
    workers::{EXIT_GRACE, PING_INTERVAL, Slot},
};

pub use self::{backoff::Backoff, workers::WorkerProcess};

/// A process id.
pub type Pid = i32;
/// The result of a job, with a message for the operator in both cases.
pub type Outcome = Result<String, String>;

/// An operation that an operator requests. Jobs run one at a time, and a job that is already queued is not queued
/// again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Job {
    Start,
    Reload,
    Upgrade,
    Reopen,
}

/// The settings of a generation that the supervisor needs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub workers: usize,
    pub drain_timeout: Duration,
    pub stop_timeout: Duration,
}

/// An input to the supervisor.
#[derive(Debug)]
pub enum Event {
    Requested(Job),
    /// Stop gracefully.
    Stop,
    /// Stop at once.
    Abort,
    /// The [deadline](Supervisor::deadline) may have passed.
    Tick,
    Prepared(Result<Limits, String>),
    DryRunEnded(Result<(), String>),
    Reopened(Result<(), String>),
    Forked {
        generation: u64,
        slot: usize,
        pid: Result<Pid, String>,
    },
    Ready(Pid),
    Pong(Pid),
    /// A worker has reported why it cannot start, or its channel has failed.
    Failed(Pid, String),
    /// A worker has exited: cleanly, or as the text describes.
    Exited(Pid, Result<(), String>),
}

/// An output of the supervisor, for the daemon to perform. The event that answers an action is handled before any
/// other.
#[derive(Debug, PartialEq)]
pub enum Action {
    /// A job begins, on behalf of all clients that have requested it so far.
    Begin(Job),
    /// Load the config and open what it names, as the next generation. Answered by `Prepared`.
    Prepare(u64),
    /// Fork a worker. Answered by `Forked`.
    Fork {
        generation: u64,
        slot: usize,
    },
    /// Make the prepared generation the current one.
    Commit,
    /// Start a dry run of the binary on disk. Answered later by `DryRunEnded`.
    StartDryRun,
    /// Execute the binary on disk. A failure is answered by `DryRunEnded` with the error.
    Exec,
    /// Reopen the log files. Answered by `Reopened`.
    Reopen,
    /// Report the job's result, and drop whatever was prepared for it but not committed.
    Finish(Job, Outcome),
    /// Close the listeners permanently.
    Close,
    Send(Pid, ToWorker),
    Kill(Pid),
    Log(Level, String),
    /// Exit the master, with an error if the server never started.
    Exit(Result<(), String>),
}

/// The [`Supervisor`], as saved in the upgrade state.
#[derive(Debug, Serialize, Deserialize)]
pub struct SavedSupervisor {
    generation: u64,
    last_generation: u64,
    #[serde(rename = "terms")]
    limits: Limits,
    workers: Vec<WorkerProcess>,
    queue: VecDeque<Job>,
}

/// The state machine that tracks the workers and runs the jobs.
#[derive(Default)]
pub struct Supervisor {
    now: Time,
    /// The generation that takes new connections; zero before the first.
    generation: u64,
    /// The highest number used so far. A failed generation uses up its number too, because its workers may linger.
    last_generation: u64,
    limits: Limits,
    slots: Vec<Slot>,
    workers: Vec<WorkerProcess>,
    running: Option<RunningJob>,
    queue: VecDeque<Job>,
    next_ping: Time,
    stopping: Option<Stopping>,
    actions: Vec<Action>,
}

/// A shutdown in progress.
struct Stopping {
    /// When the master exits even if some worker has survived SIGKILL.
    deadline: Time,
    outcome: Result<(), String>,
}

impl Supervisor {
    /// Restores the supervisor after an upgrade's exec, and continues that upgrade. Its first action is `Prepare`.
    pub fn restore(saved: SavedSupervisor, now: Time) -> Self {
        let SavedSupervisor { generation, last_generation, limits, workers, queue } = saved;
        let mut supervisor = Self { now, generation, last_generation, limits, workers, queue, ..Self::default() };
        supervisor.next_ping = now + PING_INTERVAL;
        supervisor.slots = (0..limits.workers).map(|slot| supervisor.inherited_slot(slot)).collect();
        supervisor.prepare(Job::Upgrade);
        supervisor
    }

    /// Returns the state for [`restore`](Self::restore).
    pub fn save(&self) -> SavedSupervisor {
        let &Self { generation, last_generation, limits, .. } = self;
        SavedSupervisor {
            generation,
            last_generation,
            limits,
            workers: self.workers.clone(),
            queue: self.queue.clone(),
        }
    }

    /// Handles one event, and returns the actions to perform, in order.
    pub fn handle(&mut self, event: Event, now: Time) -> Vec<Action> {
        self.now = now;
        match event {
            Event::Requested(job) if self.queue.contains(&job) => {}
            Event::Requested(job) => self.queue.push_back(job),
            Event::Stop if self.stopping.is_some() => {}
            Event::Stop => self.stop(self.limits.stop_timeout, Ok(())),
            Event::Abort => self.stop(Duration::ZERO, Ok(())),
            Event::Tick => self.on_tick(),
            Event::Prepared(limits) => self.on_prepared(limits),
            Event::DryRunEnded(outcome) => self.on_dry_run_ended(outcome),
            Event::Reopened(outcome) => self.settle(outcome.map(|()| "reopened the logs".into())),
            Event::Forked { generation, slot, pid } => self.on_forked(generation, slot, pid),
            Event::Ready(pid) => self.on_ready(pid),
            Event::Pong(pid) => self.on_pong(pid),
            Event::Failed(pid, reason) => self.kill(pid, &format!("failed: {reason}")),
            Event::Exited(pid, how) => self.on_exited(pid, how),
        }
        self.advance_jobs();
        self.assign_health_checker();
        if let Some(stopping) = &self.stopping
            && (self.workers.is_empty() || stopping.deadline <= now)
        {
            self.actions.push(Action::Exit(stopping.outcome.clone()));
        }
        mem::take(&mut self.actions)
    }

    /// Returns when the next `Tick` is due.
    pub fn deadline(&self) -> Time {
        let workers = self.workers.iter().filter_map(|worker| worker.deadline);
        let slots = self.slots.iter().filter_map(|slot| slot.refill_at);
        let job = self.running.as_ref().map(|running| running.deadline);
        workers.chain(slots).chain(job).chain(self.stop_deadline()).fold(self.next_ping, Time::min)
    }

    /// Returns the generation that takes new connections.
    pub fn generation(&self) -> u64 {
        self.generation
    }

    /// Returns the time by which the master exits, if it is stopping.
    pub fn stop_deadline(&self) -> Option<Time> {
        self.stopping.as_ref().map(|stopping| stopping.deadline)
    }

    /// Returns every running worker, in fork order.
    pub fn workers(&self) -> &[WorkerProcess] {
        &self.workers
    }

    /// Returns the workers of the current generation that are ready.
    pub fn serving(&self) -> impl Iterator<Item = &WorkerProcess> {
        self.workers
            .iter()
            .filter(|worker| worker.generation == self.generation && worker.state == WorkerState::Serving)
    }

    /// Whether the server is shutting down.
    pub fn is_stopping(&self) -> bool {
        self.stopping.is_some()
    }

    fn stop(&mut self, timeout: Duration, outcome: Result<(), String>) {
        let mut stopping = Stopping { deadline: self.now + timeout + 2 * EXIT_GRACE, outcome };
        if let Some(earlier) = self.stopping.take() {
            stopping = Stopping { deadline: stopping.deadline.min(earlier.deadline), ..earlier };
        }
        if stopping.outcome.is_ok() {
            let pace = if timeout.is_zero() { "at once" } else { "once the requests in flight are answered" };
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
