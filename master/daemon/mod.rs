//! The master's loop. It turns signals, messages and commands into events for the supervisor, and never waits but
//! in `poll`.

mod actions;
mod census;
mod handover;
mod leases;
mod links;
mod passwords;
mod relay;
mod signals;

use std::{
    collections::{BTreeMap, VecDeque},
    env,
    os::fd::AsFd,
    path::{self, PathBuf},
};

use anyhow::Result;
use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::resource::{Resource, getrlimit, setrlimit},
    time::{ClockId, clock_gettime},
};

use self::{census::Census, handover::HandoverQueue, links::Links, passwords::PasswordWatch, signals::Signals};
pub use self::{links::LinkLegacy, signals::SIGNALS};
use crate::{
    child,
    control::{Clients, Request},
    generation::{Generation, Presence},
    logs::Journal,
    shared::Shared,
    source::{Described, Source},
    supervisor::{Event, Job, Pid, Supervisor, Time},
    sys,
    upgrade::{Bequest, Rehearsal, State},
};

/// Runs a new server until it stops.
pub fn start(source: Source) -> Result<()> {
    let binary = sys::invoked_path().map_or_else(env::current_exe, path::absolute)?;
    let mut daemon = Daemon::new(source, binary)?;
    daemon.tell(Event::Asked(Job::Start));
    daemon.run()
}

/// Runs the server that another binary has left, until it stops.
pub fn resume(state: State) -> Result<()> {
    let mut daemon = Daemon {
        supervisor: Supervisor::resume(state.supervisor, now()),
        presence: Presence::resume(state.presence)?,
        links: Links::resume(state.links)?,
        clients: Clients::resume(state.clients)?,
        shared: state.shared,
        ..Daemon::new(state.source, state.binary)?
    };
    if daemon.clients.wants(Request::Status) {
        daemon.census.ask(None);
    }
    daemon.run()
}

struct Daemon {
    source: Source,
    /// What an upgrade executes.
    binary: PathBuf,
    supervisor: Supervisor,
    presence: Presence,
    /// `None` at the start and after an exec, until a generation is committed.
    current: Option<Generation>,
    prepared: Option<(Generation, Presence)>,
    rehearsal: Option<Rehearsal>,
    /// Whether a rehearsal has gone well, and the exec waits for connections that are passing through.
    rehearsed: bool,
    links: Links,
    /// Workers that have exited, and how, while their channel may still hold connections that there is no room for.
    ended: BTreeMap<Pid, Result<(), String>>,
    handover: HandoverQueue,
    census: Census,
    passwords: PasswordWatch,
    shared: Shared,
    clients: Clients,
    signals: Signals,
    journal: Journal,
    exit: Option<Result<(), String>>,
}

impl Daemon {
    fn new(source: Source, binary: PathBuf) -> Result<Self> {
        let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
        // This fails only where the hard limit is above fs.nr_open.
        _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
        Ok(Self {
            signals: Signals::new(!matches!(source, Source::File(_)))?,
            journal: Journal::new()?,
            source,
            binary,
            supervisor: Supervisor::default(),
            presence: Presence::default(),
            current: None,
            prepared: None,
            rehearsal: None,
            rehearsed: false,
            links: Links::default(),
            ended: BTreeMap::new(),
            handover: HandoverQueue::new(getrlimit(Resource::RLIMIT_NOFILE)?.0 as usize),
            census: Census::default(),
            passwords: PasswordWatch::default(),
            shared: Shared::default(),
            clients: Clients::default(),
            exit: None,
        })
    }

    fn run(mut self) -> Result<()> {
        let outcome = loop {
            self.turn();
            match self.exit.take() {
                Some(outcome) => break outcome,
                None => self.wait()?,
            }
        };
        self.clients.begin(Request::Stop);
        self.clients.answer(Request::Stop, &Ok("stopped".into()), now());
        self.clients.part();
        Ok(outcome.map_err(Described)?)
    }

    /// Looks at every source. There are few, and the master is rarely woken.
    fn turn(&mut self) {
        while let Some(event) = self.signals.next() {
            self.tell(event);
        }
        for request in self.clients.serve(self.presence.control.as_deref(), now()) {
            match request {
                Request::Job(job) => self.tell(Event::Asked(job)),
                Request::Stop => self.tell(Event::Stop),
                Request::Status => self.census.ask(None),
            }
        }
        self.read_workers();
        self.reap();
        self.tell(Event::Tick);
        if self.supervisor.is_stopping() {
            self.clients.refuse_jobs("error: the server is stopping", now());
        }
        self.rotate_ticket_keys();
        self.poll_password_files();
        self.take_census();
        self.links.flush();
        self.place_connections();
        self.journal.flush();
        if self.rehearsed && self.handover.is_empty() && self.ended.is_empty() && !self.links.has_output() {
            self.rehearsed = false;
            self.tell(Event::Rehearsed(Ok(())));
        }
    }

    fn wait(&self) -> Result<()> {
        let mut interests = vec![PollFd::new(self.signals.as_fd(), PollFlags::POLLIN)];
        interests.extend(self.links.interests(|pid| self.listens_to(pid)));
        interests.extend(self.clients.interests(self.presence.control.as_deref()));
        interests.extend(self.journal.interest());

        let unread = self.links.has_unread(|pid| self.listens_to(pid)).then_some(Time::ZERO);
        let deadlines = [unread, self.clients.deadline(), self.census.deadline(), self.handover.congested_until(now())];
        let deadline =
            deadlines.into_iter().flatten().chain(self.password_deadline()).fold(self.supervisor.deadline(), Time::min);
        let millis = deadline.saturating_sub(now()).as_micros().div_ceil(1000);
        match poll(&mut interests, PollTimeout::try_from(millis).unwrap_or(PollTimeout::MAX)) {
            Ok(_) | Err(Errno::EINTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Gives the supervisor an event, and carries out what follows from it.
    fn tell(&mut self, event: Event) {
        let mut events = VecDeque::from([event]);
        while let Some(event) = events.pop_front() {
            for action in self.supervisor.handle(event, now()) {
                events.extend(self.perform(action));
            }
        }
    }

    /// Collects every child that has ended: as a container's first process, the master also inherits strangers.
    fn reap(&mut self) {
        while let Some((pid, status)) = sys::reap() {
            let how = child::ending(status);
            match self.rehearsal.as_mut().and_then(|rehearsal| rehearsal.ended(pid, &how)) {
                Some(Ok(())) => self.rehearsed = true,
                Some(failure) => self.tell(Event::Rehearsed(failure)),
                None => drop(self.ended.insert(pid, how)),
            }
        }
        for (pid, how) in self.ended.clone() {
            while self.listens_to(pid) && self.read_worker(pid) {}
            if self.listens_to(pid) || !self.links.contains(pid) {
                self.ended.remove(&pid);
                self.links.remove(pid);
                self.handover.forget(pid);
                self.census.heard(pid);
                self.shared.ledger.forget(pid);
                self.tell(Event::Exited(pid, how));
            }
        }
    }

    fn state(&self) -> (State<&Shared>, Bequest<'_>) {
        let mut bequest = Bequest::default();
        let state = State {
            source: self.source.clone(),
            binary: self.binary.clone(),
            supervisor: self.supervisor.legacy(),
            presence: self.presence.legacy(&mut bequest),
            links: self.links.legacy(&mut bequest),
            clients: self.clients.legacy(&mut bequest),
            shared: &self.shared,
        };
        (state, bequest)
    }
}

fn now() -> Time {
    clock_gettime(ClockId::CLOCK_MONOTONIC).expect("Linux has a monotonic clock").into()
}
