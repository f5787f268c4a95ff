//! The running master: its state, and one file for each of its jobs. `event_loop` drives them all.

mod actions;
mod cache;
mod certificates;
mod commands;
mod drain;
mod event_loop;
mod flows;
mod handover;
mod leases;
mod messages;
mod permits;
mod quic;
mod reap;
mod reopen;
mod stats;
mod tickets;
mod upgrade;
mod watch;

use std::{
    collections::{BTreeMap, VecDeque},
    env,
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{self, PathBuf},
};

use anyhow::Result;
use ipc::Time;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use self::{
    cache::ResponseCache, certificates::Certificates, drain::DrainCommands, handover::HandoverQueue,
    stats::StatsCollector, watch::FileWatch,
};
use crate::{
    child::WorkerChannels,
    config::ConfigSource,
    control::ControlClients,
    generation::Generation,
    listeners::QuicSockets,
    logs::MasterLog,
    shared::SharedState,
    signals::Signals,
    sockets::Sockets,
    supervisor::{Event, Job, Pid, Supervisor},
    upgrade::DryRun,
};

pub use self::upgrade::take_over;

/// Runs a new server until it stops.
pub fn start(source: ConfigSource) -> Result<()> {
    // Unlike /proc/self/exe, the path given to execve keeps its symbolic links, which a deploy may swap.
    let invoked = OsStr::from_bytes(rustix::param::linux_execfn().to_bytes());
    let binary = if invoked.is_empty() { env::current_exe() } else { path::absolute(invoked) }?;
    let mut daemon = Daemon::new(source, binary)?;
    daemon.handle_event(Event::Requested(Job::Start));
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

    /// Passes an event to the supervisor, and performs the resulting actions until no event is left.
    fn handle_event(&mut self, event: Event) {
        let mut events = VecDeque::from([event]);
        while let Some(event) = events.pop_front() {
            for action in self.supervisor.handle(event, Time::exact()) {
                events.extend(self.perform(action));
            }
        }
    }
}
