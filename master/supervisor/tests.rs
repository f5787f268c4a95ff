use ipc::metrics::WorkerState::{Draining, Serving, Starting};

use super::{jobs::*, *};

const DRAIN: Duration = Duration::from_secs(60);
const STOP: Duration = Duration::from_secs(25);

/// Plays the master's loop and obedient workers, which answer pings but start and end only when told.
struct World {
    supervisor: Supervisor,
    now: Time,
    /// What the next config says, or why it fails.
    config: Result<usize, String>,
    forks_left: usize,
    last_pid: Pid,
    stuck: Vec<Pid>,
    done: Vec<Action>,
}

impl World {
    fn new(workers: usize) -> Self {
        let (supervisor, now, config) = (Supervisor::default(), Time::from_secs(1000), Ok(workers));
        let mut world =
            Self { supervisor, now, config, forks_left: usize::MAX, last_pid: 0, stuck: vec![], done: vec![] };
        world.tell(Event::Asked(Job::Start));
        world
    }

    /// With workers 1 to `workers`, which are past their infancy.
    fn serving(workers: usize) -> Self {
        let mut world = Self::new(workers);
        world.all_ready();
        world.pass(Duration::from_secs(5));
        world.done.clear();
        world
    }

    fn tell(&mut self, event: Event) {
        let mut events = VecDeque::from([event]);
        while let Some(event) = events.pop_front() {
            for action in self.supervisor.handle(event, self.now) {
                events.extend(self.answer(&action));
                self.done.push(action);
            }
        }
    }

    fn answer(&mut self, action: &Action) -> Option<Event> {
        let terms = |workers| Terms { workers, drain_timeout: DRAIN, stop_timeout: STOP };
        match *action {
            Action::Prepare(_) => Some(Event::Prepared(self.config.clone().map(terms))),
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
            self.tell(Event::Tick);
        }
        self.now = end;
    }

    fn all_ready(&mut self) {
        self.pids(Starting).into_iter().for_each(|pid| self.tell(Event::Ready(pid)));
    }

    fn crash(&mut self, pid: Pid) {
        self.tell(Event::Exited(pid, Err("crashed".into())));
    }

    fn pids(&self, state: WorkerState) -> Vec<Pid> {
        self.supervisor.workers().iter().filter(|worker| worker.state == state).map(|worker| worker.pid).collect()
    }

    fn told(&self, message: ToWorker) -> Vec<Pid> {
        let addressee = |action: &Action| match action {
            Action::Send(pid, sent) if *sent == message => Some(*pid),
            _ => None,
        };
        self.done.iter().filter_map(addressee).collect()
    }

    /// Whether each job that has ended went well.
    fn outcomes(&self) -> Vec<bool> {
        let outcome =
            |action: &Action| if let Action::Conclude(_, outcome) = action { Some(outcome.is_ok()) } else { None };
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
    let mut world = World::serving(2);
    world.tell(Event::Asked(Job::Reload));
    world.tell(Event::Ready(3));
    assert!(world.pids(Draining).is_empty() && world.outcomes().is_empty());
    world.tell(Event::Ready(4));
    assert_eq!(world.told(drain(DRAIN, true)), [1, 2]);
    assert_eq!((world.outcomes(), world.told(ToWorker::Probe)), (vec![true], vec![3]));
}

#[test]
fn a_config_that_fails_touches_no_worker() {
    let mut world = World::serving(2);
    world.config = Err("bad".into());
    world.tell(Event::Asked(Job::Reload));
    let failed = Action::Conclude(Job::Reload, Err("bad".into()));
    assert_eq!(world.done, [Action::Begin(Job::Reload), Action::Prepare(2), failed]);
}

#[test]
fn a_new_worker_that_dies_hangs_or_cannot_be_forked_leaves_the_old_ones_serving() {
    type Fault = fn(&mut World);
    let faults: [(usize, Fault); 4] = [
        (9, |world| world.crash(4)),
        (9, |world| world.tell(Event::Failed(4, "no such user".into()))),
        (9, |world| world.pass(STEP_TIMEOUT)),
        (1, |_| {}),
    ];
    for (forks_left, fault) in faults {
        let mut world = World { forks_left, ..World::serving(2) };
        world.tell(Event::Asked(Job::Reload));
        world.tell(Event::Ready(3));
        fault(&mut world);
        assert_eq!(
            (world.outcomes(), world.pids(Serving), world.supervisor.generation()),
            (vec![false], vec![1, 2], 1)
        );
        assert!(world.told(drain(DRAIN, true)).contains(&3) && !world.done.contains(&Action::Commit));
    }
}

#[test]
fn a_first_generation_that_fails_ends_the_master_with_the_reason() {
    let mut world = World::new(2);
    world.tell(Event::Failed(1, "no such user".into()));
    world.crash(1);
    assert!(!world.exited());
    world.crash(2);
    assert!(matches!(world.done.last(), Some(Action::Exit(Err(reason))) if reason.contains("no such user")));
}

#[test]
fn a_burst_of_reloads_comes_to_two() {
    let mut world = World::serving(1);
    (0..50).for_each(|_| world.tell(Event::Asked(Job::Reload)));
    (0..5).for_each(|_| world.all_ready());
    assert_eq!((world.outcomes(), world.pids(Serving)), (vec![true, true], vec![3]));
}

#[test]
fn a_reload_ends_only_when_each_old_worker_has_confirmed_it_or_is_killed() {
    for confirms in [true, false] {
        let mut world = World { stuck: vec![1], ..World::serving(2) };
        world.tell(Event::Asked(Job::Reload));
        world.all_ready();
        world.pass(RETIRE_TIMEOUT - Duration::from_millis(1));
        assert!(world.outcomes().is_empty());
        if confirms {
            (0..2).for_each(|_| world.tell(Event::Pong(1)));
        }
        world.pass(Duration::from_millis(1));
        assert_eq!((world.outcomes(), world.done.contains(&Action::Kill(1))), (vec![true], !confirms));
    }
}

#[test]
fn a_reopening_does_not_wait_long_for_a_stuck_worker() {
    let mut world = World { stuck: vec![1], ..World::serving(1) };
    world.tell(Event::Asked(Job::Reopen));
    assert!(world.outcomes().is_empty());
    world.pass(SETTLE_TIMEOUT);
    assert_eq!(world.outcomes(), [true]);
}

#[test]
fn a_dead_prober_is_replaced_at_once_and_another_probes() {
    let mut world = World::serving(2);
    world.crash(1);
    assert!(world.done.contains(&Action::Fork { generation: 1, slot: 0 }));
    world.all_ready();
    assert_eq!(world.told(ToWorker::Probe), [2]);
}

#[test]
fn an_old_worker_that_dies_during_a_reload_is_replaced_and_then_drained() {
    let mut world = World::serving(1);
    world.tell(Event::Asked(Job::Reload));
    world.crash(1);
    world.tell(Event::Ready(2));
    world.tell(Event::Ready(3));
    assert_eq!((world.pids(Serving), world.pids(Draining)), (vec![2], vec![3]));
}

#[test]
fn a_crash_loop_backs_off_and_a_long_life_ends_that() {
    let mut world = World::serving(1);
    let mut pauses = Vec::new();
    for _ in 0..12 {
        let (pid, died) = (world.last_pid, world.now);
        world.crash(pid);
        while world.last_pid == pid {
            world.pass(Duration::from_millis(100));
        }
        pauses.push((world.now - died).as_millis());
    }
    assert_eq!(pauses, [0, 0, 0, 0, 100, 200, 400, 800, 1600, 3200, 5000, 5000]);
    world.all_ready();
    world.pass(Duration::from_secs(60));
    world.crash(13);
    assert_eq!(world.pids(Starting), [14]);
}

#[test]
fn a_stuck_worker_is_killed_and_replaced_once() {
    let mut world = World { stuck: vec![2], ..World::serving(2) };
    world.pass(2 * PING_EVERY);
    assert!(world.done.contains(&Action::Kill(2)) && !world.done.contains(&Action::Kill(1)));
    world.crash(2);
    assert_eq!(world.pids(Starting), [3]);
}

#[test]
fn silence_while_the_whole_server_was_suspended_is_forgiven() {
    let mut world = World { stuck: vec![1], ..World::serving(1) };
    world.pass(PING_EVERY);
    world.now += Duration::from_secs(600);
    world.tell(Event::Tick);
    assert_eq!(world.pids(Serving), [1]);
}

#[test]
fn a_worker_that_outstays_its_drain_is_killed_and_not_replaced() {
    let mut world = World::serving(1);
    world.tell(Event::Asked(Job::Reload));
    world.all_ready();
    world.pass(DRAIN);
    assert!(!world.done.contains(&Action::Kill(1)));
    world.pass(GRACE);
    assert!(world.done.contains(&Action::Kill(1)));
    assert_eq!(world.last_pid, 2);
}

#[test]
fn old_generations_are_bounded() {
    let mut world = World::serving(1);
    for _ in 0..=MAX_OLD_GENERATIONS {
        world.tell(Event::Asked(Job::Reload));
        world.all_ready();
    }
    assert_eq!(world.told(drain(Duration::ZERO, true)), [1]);
}

#[test]
fn a_stop_reaches_draining_and_starting_workers_and_waits_for_them_all() {
    let mut world = World::serving(1);
    world.tell(Event::Asked(Job::Reload));
    world.all_ready();
    world.tell(Event::Asked(Job::Reload));
    world.tell(Event::Stop);
    assert_eq!(world.told(drain(STOP, false)), [1, 2, 3]);
    world.tell(Event::Asked(Job::Reload));
    world.tell(Event::Ready(3));
    (1..=2).for_each(|pid| world.crash(pid));
    assert!(!world.exited());
    world.tell(Event::Exited(3, Ok(())));
    assert_eq!((world.done.last(), world.last_pid), (Some(&Action::Exit(Ok(()))), 3));
}

#[test]
fn a_stop_during_the_start_lets_the_first_workers_finish() {
    let mut world = World::new(2);
    world.tell(Event::Ready(1));
    world.tell(Event::Stop);
    assert_eq!(world.told(drain(STOP, false)), [1, 2]);
}

#[test]
fn an_abort_cuts_a_stop_short_and_outlasts_no_worker() {
    let mut world = World::serving(1);
    world.tell(Event::Stop);
    world.tell(Event::Abort);
    assert_eq!(world.told(drain(Duration::ZERO, false)), [1]);
    world.pass(2 * GRACE);
    assert!(world.done.contains(&Action::Kill(1)) && world.exited());
}

#[test]
fn an_upgrade_executes_only_after_a_good_rehearsal() {
    let mut world = World::serving(1);
    world.tell(Event::Asked(Job::Upgrade));
    world.tell(Event::Rehearsed(Err("broken".into())));
    world.tell(Event::Asked(Job::Upgrade));
    world.pass(STEP_TIMEOUT);
    assert!(world.outcomes() == [false, false] && !world.done.contains(&Action::Exec));
    world.tell(Event::Asked(Job::Upgrade));
    world.tell(Event::Rehearsed(Ok(())));
    assert_eq!(world.done.last(), Some(&Action::Exec));
}

#[test]
fn an_upgraded_supervisor_drains_the_workers_it_inherits_and_runs_the_jobs_that_waited() {
    let mut world = World::serving(2);
    world.tell(Event::Asked(Job::Upgrade));
    world.tell(Event::Asked(Job::Reopen));
    let legacy = serde_json::to_string(&world.supervisor.legacy()).unwrap();
    world.supervisor = Supervisor::resume(serde_json::from_str(&legacy).unwrap(), world.now);
    world.tell(Event::Tick);
    world.all_ready();
    assert_eq!((world.pids(Draining), world.outcomes()), (vec![1, 2], vec![true, true]));
}
