//! The master's event loop. It turns signals, messages and commands into events for the supervisor, and blocks only in
//! `poll`.

mod actions;
mod cache;
mod certificates;
mod commands;
mod drain;
mod flows;
mod handover;
mod leases;
mod messages;
mod permits;
mod quic;
mod reopen;
mod stats;
mod watch;

use std::{
    collections::{BTreeMap, VecDeque},
    env,
    ffi::OsStr,
    os::{fd::AsFd, unix::ffi::OsStrExt},
    path::{self, PathBuf},
};

use anyhow::Result;
use ipc::{Time, metrics::Totals};
use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::resource::{Resource, getrlimit, setrlimit},
};

use self::{
    cache::ResponseCache, certificates::Certificates, drain::DrainCommands, handover::HandoverQueue,
    stats::StatsCollector, watch::FileWatch,
};
use crate::{
    child::{self, WorkerChannels},
    config::ConfigSource,
    control::{ControlClients, Request},
    error::FormattedError,
    generation::Generation,
    inherited_fds::InheritedFds,
    listeners::QuicSockets,
    logs::MasterLog,
    shared::SharedState,
    signals::Signals,
    sockets::Sockets,
    supervisor::{Event, Job, Pid, Supervisor},
    upgrade::{DryRun, UpgradeState},
};

/// Runs a new server until it stops.
pub fn start(source: ConfigSource) -> Result<()> {
    // Unlike /proc/self/exe, the path given to execve keeps its symbolic links, which a deploy may swap.
    let invoked = OsStr::from_bytes(rustix::param::linux_execfn().to_bytes());
    let binary = if invoked.is_empty() { env::current_exe() } else { path::absolute(invoked) }?;
    let mut daemon = Daemon::new(source, binary)?;
    daemon.handle_event(Event::Requested(Job::Start));
    daemon.run()
}

/// Takes over the server from the binary before an upgrade, and runs it until it stops.
pub fn take_over(state: UpgradeState) -> Result<()> {
    let mut daemon = Daemon {
        supervisor: Supervisor::restore(state.supervisor, Time::exact()),
        sockets: Sockets::restore(state.sockets)?,
        quic: QuicSockets::restore(state.quic)?,
        channels: WorkerChannels::restore(state.channels)?,
        clients: ControlClients::restore(state.clients)?,
        shared: state.shared,
        cache: ResponseCache::new(state.cache_helper),
        certificates: Certificates::new(state.certificate_helper),
        ..Daemon::new(state.source, state.binary)?
    };
    // This prepares the config, which the commands need.
    daemon.handle_event(Event::Tick);
    daemon.resume_commands();
    daemon.run()
}

/// All the state of the running master.
struct Daemon {
    source: ConfigSource,
    /// The path of the binary that an upgrade executes.
    binary: PathBuf,
    supervisor: Supervisor,
    sockets: Sockets,
    quic: QuicSockets,
    /// The serving generation. It is `None` at the start and after an exec, until one is committed.
    current: Option<Generation>,
    /// The generation that a job is starting, until it is committed or discarded.
    pending: Option<(Generation, Sockets)>,
    dry_run: Option<DryRun>,
    /// Whether a dry run has succeeded, and the exec is waiting for handovers in progress to finish.
    exec_pending: bool,
    channels: WorkerChannels,
    /// Reaped workers with their exit status, kept while their channel may still hold connections to hand over.
    exited: BTreeMap<Pid, Result<(), String>>,
    handover: HandoverQueue,
    stats: StatsCollector,
    drains: DrainCommands,
    watch: FileWatch,
    certificates: Certificates,
    cache: ResponseCache,
    shared: SharedState,
    clients: ControlClients,
    signals: Signals,
    log: MasterLog,
    exit: Option<Result<(), String>>,
}

impl Daemon {
    fn new(source: ConfigSource, binary: PathBuf) -> Result<Self> {
        let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
        // This fails only where the hard limit is above fs.nr_open.
        _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
        Ok(Self {
            signals: Signals::new(!matches!(source, ConfigSource::File(_)))?,
            log: MasterLog::new()?,
            source,
            binary,
            supervisor: Supervisor::default(),
            sockets: Sockets::default(),
            quic: QuicSockets::default(),
            current: None,
            pending: None,
            dry_run: None,
            exec_pending: false,
            channels: WorkerChannels::default(),
            exited: BTreeMap::new(),
            handover: HandoverQueue::new(getrlimit(Resource::RLIMIT_NOFILE)?.0 as usize),
            stats: StatsCollector::default(),
            drains: DrainCommands::default(),
            watch: FileWatch::default(),
            certificates: Certificates::new(None),
            cache: ResponseCache::new(None),
            shared: SharedState::default(),
            clients: ControlClients::default(),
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
        self.certificates.helper.shut_down();
        self.cache.helper.shut_down();
        self.clients.reply(&Request::Stop, &Ok("stopped".into()), Time::exact());
        self.clients.flush_at_exit();
        Ok(outcome.map_err(FormattedError)?)
    }

    /// Services every event source, ready or not. That is cheap, because there are few and the master is rarely woken.
    fn turn(&mut self) {
        while let Some(event) = self.signals.next() {
            self.handle_event(event);
        }
        for request in self.clients.serve(self.sockets.control.as_deref(), Time::exact()) {
            self.on_command(request);
        }
        self.read_workers();
        self.reap();
        self.send_permits();
        self.handle_event(Event::Tick);
        self.steer_quic();
        if self.supervisor.is_stopping() {
            self.clients.reject_jobs("error: the server is stopping", Time::exact());
        }
        self.rotate_ticket_keys();
        self.tend_cache();
        self.tend_certificates();
        let generations = self.current.iter().chain(self.pending.iter().map(|(generation, _)| generation));
        let configs: Vec<_> = generations.map(|generation| &generation.loaded.prepared).collect();
        self.watch.poll(&mut self.channels, &configs, &mut self.log);
        self.shared.metrics.errors.merge(self.log.take_recent());
        self.poll_drains();
        let response_cache = self.cache_stats();
        let sandbox_missing = self.current.as_ref().is_some_and(|current| current.loaded.sandbox_missing);
        let totals = || Totals {
            sandbox_missing,
            response_cache,
            certificates: self.certificates.statuses(self.current.as_ref(), &self.shared),
            ..self.shared.metrics.totals(&self.supervisor, Time::exact())
        };
        if let Some(round) = self.stats.advance(&mut self.channels, &mut self.clients, Time::exact(), totals) {
            self.settle_drains(&round);
        }
        self.channels.flush();
        self.handover.distribute(&self.supervisor, &mut self.channels);
        self.log.flush();
        if self.exec_pending && self.handover.is_empty() && self.exited.is_empty() && !self.channels.has_output() {
            self.exec_pending = false;
            self.handle_event(Event::DryRunEnded(Ok(())));
        }
    }

    fn wait(&self) -> Result<()> {
        let mut interests = vec![PollFd::new(self.signals.as_fd(), PollFlags::POLLIN)];
        interests.extend(self.channels.interests(|pid| self.should_read(pid)));
        interests.extend(self.clients.interests(self.sockets.control.as_deref()));
        interests.extend(self.log.interest());
        interests.extend(self.cache.helper.interest());
        interests.extend(self.certificates.helper.interest());

        let unread = self.channels.has_unread(|pid| self.should_read(pid)).then_some(Time::ZERO);
        let deadlines =
            [unread, self.clients.deadline(), self.stats.deadline(), self.handover.congested_until(Time::exact())];
        let deadline = deadlines
            .into_iter()
            .flatten()
            .chain(self.log.deadline())
            .chain(self.drains.next_poll)
            .chain(self.watch.deadline(&self.channels))
            .chain(self.shared.permits.deadline())
            .chain(self.certificates.deadline())
            .chain(self.cache.helper.deadline())
            .fold(self.supervisor.deadline(), Time::min);
        let millis = (deadline - Time::exact()).as_micros().div_ceil(1000);
        match poll(&mut interests, PollTimeout::try_from(millis).unwrap_or(PollTimeout::MAX)) {
            Ok(_) | Err(Errno::EINTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Passes an event to the supervisor, and performs the resulting actions until no event is left.
    fn handle_event(&mut self, event: Event) {
        let mut events = VecDeque::from([event]);
        while let Some(event) = events.pop_front() {
            for action in self.supervisor.handle(event, Time::exact()) {
                events.extend(self.perform(action));
            }
        }
    }

    /// Reaps every child that has exited. As a container's PID 1, the master also inherits unrelated orphans.
    fn reap(&mut self) {
        while let Some((pid, how)) = child::reap() {
            match self.dry_run.as_mut().and_then(|dry_run| dry_run.exited(pid, &how)) {
                Some(Ok(())) => self.exec_pending = true,
                Some(failure) => self.handle_event(Event::DryRunEnded(failure)),
                None if self.certificates.helper.on_exit(pid, &how, &mut self.log) => {}
                None if self.cache.helper.on_exit(pid, &how, &mut self.log) => {}
                None => drop(self.exited.insert(pid, how)),
            }
        }
        for (pid, how) in self.exited.clone() {
            while self.should_read(pid) && self.read_worker(pid) {}
            if self.should_read(pid) || !self.channels.contains(pid) {
                self.exited.remove(&pid);
                self.channels.remove(pid);
                self.handover.forget(pid);
                self.stats.stop_waiting_for(pid);
                self.shared.metrics.forget(pid);
                self.shared.permits.forget(pid, self.supervisor.serving().count(), Time::exact());
                self.handle_event(Event::Exited(pid, how));
            }
        }
    }

    /// Rotates the TLS ticket keys if that is due, and sends them to the workers that use TLS.
    fn rotate_ticket_keys(&mut self) {
        if self.shared.tickets.rotate(Time::exact()) {
            for pid in self.channels.pids(|info| info.ticket_keys) {
                self.channels.send(pid, &self.shared.tickets.message(), Vec::new());
            }
        }
    }

    /// Returns the state to pass to the new binary at an upgrade, and the descriptors that it refers to.
    fn state(&self) -> (UpgradeState<&SharedState>, InheritedFds<'_>) {
        let mut fds = InheritedFds::default();
        let state = UpgradeState {
            source: self.source.clone(),
            binary: self.binary.clone(),
            supervisor: self.supervisor.save(),
            sockets: self.sockets.save(&mut fds),
            quic: self.quic.save(&mut fds),
            channels: self.channels.save(&mut fds),
            clients: self.clients.save(&mut fds),
            certificate_helper: self.certificates.helper.pid(),
            cache_helper: self.cache.helper.pid(),
            shared: &self.shared,
        };
        (state, fds)
    }
}
