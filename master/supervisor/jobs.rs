//! The steps of a start, reload, upgrade or log reopening. Until a new generation is committed, a failure leaves the
//! current one untouched.

use std::{collections::BTreeSet, time::Duration};

use conf::Level;
use ipc::{Time, metrics::WorkerState};

use super::{Action, Job, Limits, Outcome, Pid, Slot, Supervisor};

/// How long the new binary may take to check the config, and new workers to get ready.
pub(super) const STEP_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a finished job waits for every worker to answer a ping.
pub(super) const SETTLE_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a reload waits for an old worker to confirm that it begins no more requests. Then the worker is killed.
pub(super) const RETIRE_TIMEOUT: Duration = Duration::from_secs(10);
/// The most generations that may drain at once, so that long downloads and frequent reloads cannot exhaust memory.
pub(super) const MAX_OLD_GENERATIONS: usize = 100;

/// The job in progress.
pub(super) struct RunningJob {
    job: Job,
    step: Step,
    pub deadline: Time,
}

/// What a running job is waiting for.
enum Step {
    /// The event that answers an action.
    Waiting,
    /// Every worker of the newest generation to be ready.
    Starting(Limits),
    /// These workers, which served until the commit, to confirm that they are draining.
    Retiring(Vec<Pid>, Outcome),
    /// Every worker to answer a ping, so that the job's effects are in force when its result is reported.
    Settling(Outcome),
}

impl Supervisor {
    /// Advances the running job as far as possible, and then begins the next.
    pub(super) fn advance_jobs(&mut self) {
        if self.stopping.is_some() {
            self.running = None;
            return;
        }
        if let Some(RunningJob { step: Step::Starting(limits), .. }) = self.running {
            let new = self.workers.iter().filter(|worker| worker.generation == self.last_generation);
            if new.filter(|worker| worker.state == WorkerState::Serving).count() == limits.workers {
                self.commit(limits);
            }
        }
        self.await_retirement();
        if let Some(RunningJob { step, deadline, .. }) = &self.running {
            let late = *deadline <= self.now;
            match step {
                Step::Settling(outcome) if late || self.workers.iter().all(|worker| worker.pings == 0) => {
                    self.finish(outcome.clone());
                }
                Step::Starting(_) if late => self.abandon(&format!("a new worker was not ready in {STEP_TIMEOUT:?}")),
                Step::Waiting if late => self.fail(&format!("the new binary did not answer in {STEP_TIMEOUT:?}")),
                _ => {}
            }
        }
        if self.running.is_none()
            && self.stopping.is_none()
            && let Some(job) = self.queue.pop_front()
        {
            self.begin(job);
        }
    }

    /// Ends the `Retiring` step when all old workers have confirmed, or at its deadline. A worker that has not
    /// confirmed is killed, because it could wake up later and serve under the old config.
    fn await_retirement(&mut self) {
        let Some(RunningJob { step: Step::Retiring(old, outcome), deadline, .. }) = &self.running else { return };
        let silent = self.workers.iter().filter(|worker| worker.pings > 0 && old.contains(&worker.pid));
        let silent: Vec<_> = silent.map(|worker| worker.pid).collect();
        if silent.is_empty() || *deadline <= self.now {
            self.enter(Step::Settling(outcome.clone()), SETTLE_TIMEOUT);
            for pid in silent {
                self.kill(pid, &format!("did not confirm the reload in {RETIRE_TIMEOUT:?}, and is killed"));
            }
        }
    }

    fn begin(&mut self, job: Job) {
        self.actions.push(Action::Begin(job));
        match job {
            Job::Start | Job::Reload => self.prepare(job),
            Job::Upgrade => self.wait_for(job, Action::StartDryRun),
            Job::Reopen => self.wait_for(job, Action::Reopen),
        }
    }

    pub(super) fn prepare(&mut self, job: Job) {
        self.last_generation += 1;
        self.wait_for(job, Action::Prepare(self.last_generation));
    }

    fn wait_for(&mut self, job: Job, action: Action) {
        self.running = Some(RunningJob { job, step: Step::Waiting, deadline: self.now + STEP_TIMEOUT });
        self.actions.push(action);
    }

    fn enter(&mut self, step: Step, timeout: Duration) {
        if let Some(running) = &mut self.running {
            (running.step, running.deadline) = (step, self.now + timeout);
        }
    }

    pub(super) fn on_dry_run_ended(&mut self, outcome: Result<(), String>) {
        match outcome {
            Ok(()) if self.running.is_some() => self.actions.push(Action::Exec),
            Ok(()) => {}
            Err(reason) => self.fail(&reason),
        }
    }

    pub(super) fn on_prepared(&mut self, limits: Result<Limits, String>) {
        match limits {
            Ok(limits) => {
                if self.generation == 0 {
                    // The first workers serve before all are ready, and a stop must let them finish.
                    self.limits = limits;
                }
                self.enter(Step::Starting(limits), STEP_TIMEOUT);
                let generation = self.last_generation;
                self.actions.extend((0..limits.workers).map(|slot| Action::Fork { generation, slot }));
            }
            Err(reason) => self.finish(Err(reason)),
        }
    }

    /// Whether `generation` is being started, and may yet become the current one.
    pub(super) fn is_starting(&self, generation: u64) -> bool {
        generation == self.last_generation && matches!(self.running, Some(RunningJob { step: Step::Starting(_), .. }))
    }

    fn commit(&mut self, limits: Limits) {
        let generation = self.last_generation;
        (self.generation, self.limits) = (generation, limits);
        self.slots = vec![Slot::default(); limits.workers];
        // The commit comes first, so that the master closes removed listeners before the old workers' last accept on
        // them.
        self.actions.push(Action::Commit);
        let old = self.workers.iter().filter(|worker| worker.generation != generation && !worker.is_draining());
        let old: Vec<_> = old.map(|worker| worker.pid).collect();
        self.drain(|worker| old.contains(&worker.pid), limits.drain_timeout, true);
        self.bound_old_generations();

        let done = match self.running.as_ref().map(|running| running.job) {
            Some(Job::Upgrade) => concat!("upgraded to ", env!("CARGO_PKG_VERSION")),
            Some(Job::Reload) => "reloaded",
            _ => "started",
        };
        let plural = if limits.workers == 1 { "" } else { "s" };
        let outcome = Ok(format!("{done}: generation {generation} serves with {} worker{plural}", limits.workers));
        self.enter(Step::Retiring(old, outcome), RETIRE_TIMEOUT);
        self.ping();
    }

    fn bound_old_generations(&mut self) {
        let generations: BTreeSet<_> = self.workers.iter().map(|worker| worker.generation).collect();
        if let Some(&excess) = generations.iter().nth_back(MAX_OLD_GENERATIONS + 1) {
            let advice = "lower server.drain_timeout or reload less often";
            self.log(Level::Warn, format!("cutting generation {excess} short, as too many are draining; {advice}"));
            self.drain(|worker| worker.generation <= excess, Duration::ZERO, true);
        }
    }

    /// Fails the job and drains the generation that was starting, some of whose workers may have accepted connections.
    pub(super) fn abandon(&mut self, reason: &str) {
        let generation = self.last_generation;
        if self.generation != 0 {
            self.drain(|worker| worker.generation == generation, self.limits.drain_timeout, true);
        }
        self.fail(reason);
    }

    fn fail(&mut self, reason: &str) {
        self.finish(Err(format!("error: {reason}")));
    }

    pub(super) fn settle(&mut self, outcome: Outcome) {
        self.enter(Step::Settling(outcome), SETTLE_TIMEOUT);
        self.ping();
    }

    fn finish(&mut self, outcome: Outcome) {
        match (self.running.take(), outcome) {
            (Some(RunningJob { job: Job::Start, .. }), Err(reason)) => self.stop(Duration::ZERO, Err(reason)),
            (Some(RunningJob { job, .. }), outcome) => self.actions.push(Action::Finish(job, outcome)),
            (None, _) => {}
        }
    }
}
