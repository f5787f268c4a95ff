//! The steps of a start, reload, upgrade or reopening. Until a new generation is committed, a failure leaves the
//! current one untouched.

use std::{collections::BTreeSet, time::Duration};

use conf::Level;
use ipc::metrics::WorkerState;

use super::{Action, Job, Outcome, Pid, Slot, Supervisor, Terms, Time};

/// How long the new binary may take to check the config, and new workers to get ready.
pub(super) const STEP_TIMEOUT: Duration = Duration::from_secs(30);
/// How long the end of a job waits for a worker that does not confirm it.
pub(super) const SETTLE_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a reload waits for an old worker to confirm that it begins no more requests. Then the worker is killed.
pub(super) const RETIRE_TIMEOUT: Duration = Duration::from_secs(10);
/// Long downloads and frequent reloads must not fill the machine with old workers.
pub(super) const MAX_OLD_GENERATIONS: usize = 100;

/// The job in hand.
pub(super) struct Running {
    job: Job,
    step: Step,
    pub deadline: Time,
}

enum Step {
    /// For the answer to an action.
    Waiting,
    /// For every worker of the last generation to be ready.
    Starting(Terms),
    /// For these workers, which served until the commit, to confirm the order to drain.
    Retiring(Vec<Pid>, Outcome),
    /// For the workers to have read what the job told them, so that whoever hears of its end finds it in force.
    Settling(Outcome),
}

impl Supervisor {
    /// Moves the job in hand on as far as it can go, and begins the next.
    pub(super) fn advance_jobs(&mut self) {
        if self.stopping.is_some() {
            self.running = None;
            return;
        }
        if let Some(Running { step: Step::Starting(terms), .. }) = self.running {
            let new = self.workers.iter().filter(|worker| worker.generation == self.last_generation);
            if new.filter(|worker| worker.state == WorkerState::Serving).count() == terms.workers {
                self.commit(terms);
            }
        }
        self.await_retirement();
        if let Some(Running { step, deadline, .. }) = &self.running {
            let late = *deadline <= self.now;
            match step {
                Step::Settling(outcome) if late || self.workers.iter().all(|worker| worker.pings == 0) => {
                    self.conclude(outcome.clone());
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

    /// A worker that does not answer could wake up later and serve under the old config, so it must not live on.
    fn await_retirement(&mut self) {
        let Some(Running { step: Step::Retiring(old, outcome), deadline, .. }) = &self.running else { return };
        let silent = self.workers.iter().filter(|worker| worker.pings > 0 && old.contains(&worker.pid));
        let silent: Vec<_> = silent.map(|worker| worker.pid).collect();
        if silent.is_empty() || *deadline <= self.now {
            self.enter(Step::Settling(outcome.clone()), SETTLE_TIMEOUT);
            for pid in silent {
                self.give_up_on(pid, &format!("did not confirm the reload in {RETIRE_TIMEOUT:?}, and is killed"));
            }
        }
    }

    fn begin(&mut self, job: Job) {
        self.actions.push(Action::Begin(job));
        match job {
            Job::Start | Job::Reload => self.prepare(job),
            Job::Upgrade => self.wait_for(job, Action::Rehearse),
            Job::Reopen => self.wait_for(job, Action::Reopen),
        }
    }

    pub(super) fn prepare(&mut self, job: Job) {
        self.last_generation += 1;
        self.wait_for(job, Action::Prepare(self.last_generation));
    }

    fn wait_for(&mut self, job: Job, action: Action) {
        self.running = Some(Running { job, step: Step::Waiting, deadline: self.now + STEP_TIMEOUT });
        self.actions.push(action);
    }

    fn enter(&mut self, step: Step, timeout: Duration) {
        if let Some(running) = &mut self.running {
            (running.step, running.deadline) = (step, self.now + timeout);
        }
    }

    pub(super) fn rehearsed(&mut self, outcome: Result<(), String>) {
        match outcome {
            Ok(()) if self.running.is_some() => self.actions.push(Action::Exec),
            Ok(()) => {}
            Err(reason) => self.fail(&reason),
        }
    }

    pub(super) fn prepared(&mut self, terms: Result<Terms, String>) {
        match terms {
            Ok(terms) => {
                if self.generation == 0 {
                    // The first workers serve before all are ready, and a stop must let them finish.
                    self.terms = terms;
                }
                self.enter(Step::Starting(terms), STEP_TIMEOUT);
                let generation = self.last_generation;
                self.actions.extend((0..terms.workers).map(|slot| Action::Fork { generation, slot }));
            }
            Err(reason) => self.conclude(Err(reason)),
        }
    }

    /// Whether `generation` is being started, and may yet become the current one.
    pub(super) fn is_starting(&self, generation: u64) -> bool {
        generation == self.last_generation && matches!(self.running, Some(Running { step: Step::Starting(_), .. }))
    }

    fn commit(&mut self, terms: Terms) {
        let generation = self.last_generation;
        (self.generation, self.terms) = (generation, terms);
        self.slots = vec![Slot::default(); terms.workers];
        // The master lets go of the listeners that are gone before the old workers accept from them a last time.
        self.actions.push(Action::Commit);
        let old = self.workers.iter().filter(|worker| worker.generation != generation && !worker.is_draining());
        let old: Vec<_> = old.map(|worker| worker.pid).collect();
        self.drain(|worker| old.contains(&worker.pid), terms.drain_timeout, true);
        self.bound_old_generations();

        let done = match self.running.as_ref().map(|running| running.job) {
            Some(Job::Upgrade) => concat!("upgraded to ", env!("CARGO_PKG_VERSION")),
            Some(Job::Reload) => "reloaded",
            _ => "started",
        };
        let plural = if terms.workers == 1 { "" } else { "s" };
        let outcome = Ok(format!("{done}: generation {generation} serves with {} worker{plural}", terms.workers));
        self.enter(Step::Retiring(old, outcome), RETIRE_TIMEOUT);
        self.ping();
    }

    fn bound_old_generations(&mut self) {
        let living: BTreeSet<_> = self.workers.iter().map(|worker| worker.generation).collect();
        if let Some(&excess) = living.iter().nth_back(MAX_OLD_GENERATIONS + 1) {
            let advice = "lower server.drain_timeout or reload less often";
            self.log(Level::Warn, format!("cutting generation {excess} short, as too many are draining; {advice}"));
            self.drain(|worker| worker.generation <= excess, Duration::ZERO, true);
        }
    }

    /// Gives up on the generation that is being started. Some of its workers may have taken connections already.
    pub(super) fn abandon(&mut self, reason: &str) {
        let generation = self.last_generation;
        if self.generation != 0 {
            self.drain(|worker| worker.generation == generation, self.terms.drain_timeout, true);
        }
        self.fail(reason);
    }

    fn fail(&mut self, reason: &str) {
        self.conclude(Err(format!("error: {reason}")));
    }

    pub(super) fn settle(&mut self, outcome: Outcome) {
        self.enter(Step::Settling(outcome), SETTLE_TIMEOUT);
        self.ping();
    }

    fn conclude(&mut self, outcome: Outcome) {
        match (self.running.take(), outcome) {
            (Some(Running { job: Job::Start, .. }), Err(reason)) => self.stop(Duration::ZERO, Err(reason)),
            (Some(Running { job, .. }), outcome) => self.actions.push(Action::Conclude(job, outcome)),
            (None, _) => {}
        }
    }
}
