//! Tests the supervisor's state machine, without processes.

use ipc::metrics::WorkerState::{Draining, Serving, Starting};

use super::{jobs::*, *};

const DRAIN: Duration = Duration::from_secs(60);
const STOP: Duration = Duration::from_secs(25);

/// Simulates the master's loop and its workers. They answer pings, and get ready or exit only when a test says so.
struct Simulation {
    supervisor: Supervisor,
    now: Time,
    /// The worker count of the next config, or its error.
    config: Result<usize, String>,
    forks_left: usize,
    last_pid: Pid,
    stuck: Vec<Pid>,
    done: Vec<Action>,
}

impl Simulation {
    fn new(workers: usize) -> Self {
        let (supervisor, now, config) = (Supervisor::default(), Duration::from_secs(1000).into(), Ok(workers));
        let mut sim =
            Self { supervisor, now, config, forks_left: usize::MAX, last_pid: 0, stuck: vec![], done: vec![] };
        sim.handle_event(Event::Requested(Job::Start));
        sim
    }

    /// Starts workers 1 to `workers`, and lets them run for longer than `MIN_UPTIME`.
    fn serving(workers: usize) -> Self {
        let mut sim = Self::new(workers);
        sim.all_ready();
        sim.pass(Duration::from_secs(5));
        sim.done.clear();
        sim
    }

    fn handle_event(&mut self, event: Event) {
        let mut events = VecDeque::from([event]);
        while let Some(event) = events.pop_front() {
            for action in self.supervisor.handle(event, self.now) {
                events.extend(self.answer(&action));
                self.done.push(action);
            }
        }
    }

    fn answer(&mut self, action: &Action) -> Option<Event> {
        let limits = |workers| Limits { workers, drain_timeout: DRAIN, stop_timeout: STOP };
        match *action {
            Action::Prepare(_) => Some(Event::Prepared(self.config.clone().map(limits))),
            Action::Fork { generation, slot } => {
                self.last_pid += 1;
                let pid = if self.forks_left > 0 { Ok(self.last_pid) } else { Err("no memory".into()) };
                self.forks_left = self.forks_left.saturating_sub(1);
                Some(Event::Forked { generation, slot, pid })
            }
            Action::Reopen => Some(Event::Reopened(Ok(()))),
            Action::Send(pid, ToWorker::Ping) if !self.stuck.contains(&pid) => Some(Event::Pong(pid)),
            _ => None,
        }
    }

    fn pass(&mut self, time: Duration) {
        let end = self.now + time;
        while self.supervisor.deadline() <= end && !self.exited() {
            self.now = self.now.max(self.supervisor.deadline());
            self.handle_event(Event::Tick);
        }
        self.now = end;
    }

    fn all_ready(&mut self) {
        self.pids(Starting).into_iter().for_each(|pid| self.handle_event(Event::Ready(pid)));
    }

    fn crash(&mut self, pid: Pid) {
        self.handle_event(Event::Exited(pid, Err("crashed".into())));
    }

    fn pids(&self, state: WorkerState) -> Vec<Pid> {
        self.supervisor.workers().iter().filter(|worker| worker.state == state).map(|worker| worker.pid).collect()
    }

    fn recipients_of(&self, message: ToWorker) -> Vec<Pid> {
        let addressee = |action: &Action| match action {
            Action::Send(pid, sent) if *sent == message => Some(*pid),
            _ => None,
        };
        self.done.iter().filter_map(addressee).collect()
    }

    /// Returns, for each finished job, whether it succeeded.
    fn outcomes(&self) -> Vec<bool> {
        let outcome =
            |action: &Action| if let Action::Finish(_, outcome) = action { Some(outcome.is_ok()) } else { None };
        self.done.iter().filter_map(outcome).collect()
    }

    fn exited(&self) -> bool {
        self.done.iter().any(|action| matches!(action, Action::Exit(_)))
    }
}

fn drain(timeout: Duration, hand_over: bool) -> ToWorker {
    ToWorker::Drain { timeout_ms: timeout.as_millis() as u64, hand_over }
}

#[test]
fn old_workers_drain_only_once_every_new_one_is_ready() {
    let mut sim = Simulation::serving(2);
    sim.handle_event(Event::Requested(Job::Reload));
    sim.handle_event(Event::Ready(3));
    assert!(sim.pids(Draining).is_empty() && sim.outcomes().is_empty());
    sim.handle_event(Event::Ready(4));
    assert_eq!(sim.recipients_of(drain(DRAIN, true)), [1, 2]);
    assert_eq!((sim.outcomes(), sim.recipients_of(ToWorker::RunHealthChecks)), (vec![true], vec![3]));
}

#[test]
fn a_config_that_fails_touches_no_worker() {
    let mut sim = Simulation::serving(2);
    sim.config = Err("bad".into());
    sim.handle_event(Event::Requested(Job::Reload));
    let failed = Action::Finish(Job::Reload, Err("bad".into()));
    assert_eq!(sim.done, [Action::Begin(Job::Reload), Action::Prepare(2), failed]);
}

#[test]
fn a_new_worker_that_dies_hangs_or_cannot_be_forked_leaves_the_old_ones_serving() {
    type Failure = fn(&mut Simulation);
    let faults: [(usize, Failure); 4] = [
        (9, |sim| sim.crash(4)),
        (9, |sim| sim.handle_event(Event::Failed(4, "no such user".into()))),
        (9, |sim| sim.pass(STEP_TIMEOUT)),
        (1, |_| {}),
    ];
    for (forks_left, fault) in faults {
        let mut sim = Simulation { forks_left, ..Simulation::serving(2) };
        sim.handle_event(Event::Requested(Job::Reload));
        sim.handle_event(Event::Ready(3));
        fault(&mut sim);
        assert_eq!((sim.outcomes(), sim.pids(Serving), sim.supervisor.generation()), (vec![false], vec![1, 2], 1));
        assert!(sim.recipients_of(drain(DRAIN, true)).contains(&3) && !sim.done.contains(&Action::Commit));
    }
}

#[test]
fn a_first_generation_that_fails_ends_the_master_with_the_reason() {
    let mut sim = Simulation::new(2);
    sim.handle_event(Event::Failed(1, "no such user".into()));
    sim.crash(1);
    assert!(!sim.exited());
    sim.crash(2);
    assert!(matches!(sim.done.last(), Some(Action::Exit(Err(reason))) if reason.contains("no such user")));
}

#[test]
fn a_burst_of_reloads_is_coalesced_into_two() {
    let mut sim = Simulation::serving(1);
    (0..50).for_each(|_| sim.handle_event(Event::Requested(Job::Reload)));
    (0..5).for_each(|_| sim.all_ready());
    assert_eq!((sim.outcomes(), sim.pids(Serving)), (vec![true, true], vec![3]));
}

#[test]
fn a_reload_ends_only_when_each_old_worker_has_confirmed_it_or_is_killed() {
    for confirms in [true, false] {
        let mut sim = Simulation { stuck: vec![1], ..Simulation::serving(2) };
        sim.handle_event(Event::Requested(Job::Reload));
        sim.all_ready();
        sim.pass(RETIRE_TIMEOUT - Duration::from_millis(1));
        assert!(sim.outcomes().is_empty());
        if confirms {
            (0..2).for_each(|_| sim.handle_event(Event::Pong(1)));
        }
        sim.pass(Duration::from_millis(1));
        assert_eq!((sim.outcomes(), sim.done.contains(&Action::Kill(1))), (vec![true], !confirms));
    }
}

#[test]
fn a_reopening_does_not_wait_long_for_a_stuck_worker() {
    let mut sim = Simulation { stuck: vec![1], ..Simulation::serving(1) };
    sim.handle_event(Event::Requested(Job::Reopen));
    assert!(sim.outcomes().is_empty());
    sim.pass(SETTLE_TIMEOUT);
    assert_eq!(sim.outcomes(), [true]);
}

#[test]
fn a_dead_health_checker_is_replaced_at_once_and_another_worker_runs_the_checks() {
    let mut sim = Simulation::serving(2);
    sim.crash(1);
    assert!(sim.done.contains(&Action::Fork { generation: 1, slot: 0 }));
    sim.all_ready();
    assert_eq!(sim.recipients_of(ToWorker::RunHealthChecks), [2]);
}

#[test]
fn an_old_worker_that_dies_during_a_reload_is_replaced_and_then_drained() {
    let mut sim = Simulation::serving(1);
    sim.handle_event(Event::Requested(Job::Reload));
    sim.crash(1);
    sim.handle_event(Event::Ready(2));
    sim.handle_event(Event::Ready(3));
    assert_eq!((sim.pids(Serving), sim.pids(Draining)), (vec![2], vec![3]));
}

#[test]
fn a_crash_loop_backs_off_and_a_long_uptime_resets_the_backoff() {
    let mut sim = Simulation::serving(1);
    let mut pauses = Vec::new();
    for _ in 0..12 {
        let (pid, died) = (sim.last_pid, sim.now);
        sim.crash(pid);
        while sim.last_pid == pid {
            sim.pass(Duration::from_millis(100));
        }
        pauses.push((sim.now - died).as_millis());
    }
    assert_eq!(pauses, [0, 0, 0, 0, 100, 200, 400, 800, 1600, 3200, 5000, 5000]);
    sim.all_ready();
    sim.pass(Duration::from_secs(60));
    sim.crash(13);
    assert_eq!(sim.pids(Starting), [14]);
}

#[test]
fn a_stuck_worker_is_killed_and_replaced_once() {
    let mut sim = Simulation { stuck: vec![2], ..Simulation::serving(2) };
    sim.pass(2 * PING_INTERVAL);
    assert!(sim.done.contains(&Action::Kill(2)) && !sim.done.contains(&Action::Kill(1)));
    sim.crash(2);
    assert_eq!(sim.pids(Starting), [3]);
}

#[test]
fn a_ping_missed_while_the_whole_server_was_suspended_kills_no_worker() {
    let mut sim = Simulation { stuck: vec![1], ..Simulation::serving(1) };
    sim.pass(PING_INTERVAL);
    sim.now = sim.now + Duration::from_secs(600);
    sim.handle_event(Event::Tick);
    assert_eq!(sim.pids(Serving), [1]);
}

#[test]
fn a_worker_that_exceeds_its_drain_timeout_is_killed_and_not_replaced() {
    let mut sim = Simulation::serving(1);
    sim.handle_event(Event::Requested(Job::Reload));
    sim.all_ready();
    sim.pass(DRAIN);
    assert!(!sim.done.contains(&Action::Kill(1)));
    sim.pass(EXIT_GRACE);
    assert!(sim.done.contains(&Action::Kill(1)));
    assert_eq!(sim.last_pid, 2);
}

#[test]
fn old_generations_are_bounded() {
    let mut sim = Simulation::serving(1);
    for _ in 0..=MAX_OLD_GENERATIONS {
        sim.handle_event(Event::Requested(Job::Reload));
        sim.all_ready();
    }
    assert_eq!(sim.recipients_of(drain(Duration::ZERO, true)), [1]);
}

#[test]
fn a_stop_reaches_draining_and_starting_workers_and_waits_for_them_all() {
    let mut sim = Simulation::serving(1);
    sim.handle_event(Event::Requested(Job::Reload));
    sim.all_ready();
    sim.handle_event(Event::Requested(Job::Reload));
    sim.handle_event(Event::Stop);
    assert_eq!(sim.recipients_of(drain(STOP, false)), [1, 2, 3]);
    sim.handle_event(Event::Requested(Job::Reload));
    sim.handle_event(Event::Ready(3));
    (1..=2).for_each(|pid| sim.crash(pid));
    assert!(!sim.exited());
    sim.handle_event(Event::Exited(3, Ok(())));
    assert_eq!((sim.done.last(), sim.last_pid), (Some(&Action::Exit(Ok(()))), 3));
}

#[test]
fn a_stop_during_the_start_lets_the_first_workers_finish() {
    let mut sim = Simulation::new(2);
    sim.handle_event(Event::Ready(1));
    sim.handle_event(Event::Stop);
    assert_eq!(sim.recipients_of(drain(STOP, false)), [1, 2]);
}

#[test]
fn an_abort_cuts_a_stop_short_and_exits_even_if_a_worker_does_not() {
    let mut sim = Simulation::serving(1);
    sim.handle_event(Event::Stop);
    sim.handle_event(Event::Abort);
    assert_eq!(sim.recipients_of(drain(Duration::ZERO, false)), [1]);
    sim.pass(2 * EXIT_GRACE);
    assert!(sim.done.contains(&Action::Kill(1)) && sim.exited());
}

#[test]
fn an_upgrade_executes_only_after_a_successful_dry_run() {
    let mut sim = Simulation::serving(1);
    sim.handle_event(Event::Requested(Job::Upgrade));
    sim.handle_event(Event::DryRunEnded(Err("broken".into())));
    sim.handle_event(Event::Requested(Job::Upgrade));
    sim.pass(STEP_TIMEOUT);
    assert!(sim.outcomes() == [false, false] && !sim.done.contains(&Action::Exec));
    sim.handle_event(Event::Requested(Job::Upgrade));
    sim.handle_event(Event::DryRunEnded(Ok(())));
    assert_eq!(sim.done.last(), Some(&Action::Exec));
}

#[test]
fn an_upgraded_supervisor_drains_the_workers_it_inherits_and_runs_the_jobs_that_waited() {
    let mut sim = Simulation::serving(2);
    sim.handle_event(Event::Requested(Job::Upgrade));
    sim.handle_event(Event::Requested(Job::Reopen));
    let saved = serde_json::to_string(&sim.supervisor.save()).unwrap();
    sim.supervisor = Supervisor::restore(serde_json::from_str(&saved).unwrap(), sim.now);
    sim.handle_event(Event::Tick);
    sim.all_ready();
    assert_eq!((sim.pids(Draining), sim.outcomes()), (vec![1, 2], vec![true, true]));
}
