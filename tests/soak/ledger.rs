//! Records kills and failed requests, and checks that a kill explains each failure.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashSet},
    io::{self, Write},
    mem,
    ops::Range,
    panic::{self, AssertUnwindSafe},
    sync::{LazyLock, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use jiff::Timestamp;

use crate::{
    harness::{PATIENCE, Process},
    transfer::Origin,
};

/// The name of the only step that lasts for as long as its client likes.
pub const TUNNEL: &str = "a tunnel";

/// What the message of a failure has before the status of an error response.
pub const BAD_STATUS: &str = "the status is ";
/// What an error starts with on standard error. An app's errors reach the audit in that way.
const ERROR: &str = "ERROR: ";
/// The counts that show that each kind of client has got through, and that the cache and the resumption were in use.
const REQUIRED: [&str; 10] = [
    "HTTP/1.1 responses",
    "HTTP/2 responses",
    "HTTP/3 responses",
    "tunnel messages",
    "TCP stream messages",
    "UDP datagrams",
    "resumed handshakes",
    "cache hits on public pages",
    "cache hits on personal pages",
    "purges",
];

/// The server's port and its peer's.
pub type Ports = (u16, u16);

/// What a connection runs on. The kernel shows which worker holds a TCP connection, but not a QUIC one.
#[derive(Debug, Clone, Copy)]
pub enum Transport {
    Tcp(Ports),
    Quic,
}

/// Identifies a connection by its transport and the time at which the client opened it.
#[derive(Debug, Clone, Copy)]
pub struct ConnectionId {
    pub transport: Transport,
    pub opened: Instant,
}

struct Failure {
    connection: ConnectionId,
    origins: Vec<Origin>,
    during: Range<Instant>,
    what: String,
}

struct WorkerKill {
    worker: Process,
    /// From the worker's stop to its death.
    during: Range<Instant>,
    connections: HashSet<Ports>,
}

#[derive(Default)]
struct Ledger {
    counts: BTreeMap<String, usize>,
    certificates: HashSet<Vec<u8>>,
    /// The slowest successful step since the last audit.
    slowest: (Duration, String),
    errors: Vec<String>,
    /// The failures since the last audit.
    failures: Vec<Failure>,
    /// The faults since the last audit, with their times.
    faults: Vec<String>,
    worker_kills: Vec<WorkerKill>,
    app_kills: Vec<(Range<Instant>, Origin)>,
}

thread_local! {
    /// The message of a panic, while [`attempt`] waits for one.
    static CAUGHT: RefCell<Option<String>> = const { RefCell::new(None) };
}

fn ledger() -> MutexGuard<'static, Ledger> {
    static LEDGER: LazyLock<Mutex<Ledger>> = LazyLock::new(Mutex::default);
    LEDGER.lock().unwrap()
}

/// Installs a panic hook that records the message for [`attempt`]. The harness fails by panicking, and here some
/// failures are expected.
pub fn catch_panics() {
    let print = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        CAUGHT.with_borrow_mut(|caught| match caught {
            Some(message) => *message = panic.to_string(),
            None => print(panic),
        });
    }));
}

fn attempt<T>(step: impl FnOnce() -> T) -> Result<T, String> {
    let outer = CAUGHT.replace(Some(String::new()));
    let outcome = panic::catch_unwind(AssertUnwindSafe(step));
    let message = CAUGHT.replace(outer);
    outcome.map_err(|_| message.unwrap_or_default())
}

pub fn must_succeed(what: &str, step: impl FnOnce()) {
    attempt(step).unwrap_or_else(|message| record_error(&format!("{what}: {message}")));
}

/// Runs a step with one request to each of `origins` on a connection, and records a failure for the audit.
pub fn exchange<T>(connection: ConnectionId, origins: &[Origin], what: &str, step: impl FnOnce() -> T) -> Option<T> {
    let start = Instant::now();
    let outcome = attempt(step);
    let (during, mut ledger) = (start..Instant::now(), ledger());
    if outcome.is_ok() && during.end - start > ledger.slowest.0 && what != TUNNEL {
        ledger.slowest = (during.end - start, what.to_owned());
    }
    let failure = |message| {
        let what = format!("{} after {:.2?}, {what}: {message}", Timestamp::now(), start.elapsed());
        Failure { connection, origins: origins.to_vec(), during, what }
    };
    outcome.map_err(|message| ledger.failures.push(failure(message))).ok()
}

/// Adds to one of the figures of the [`report`].
pub fn count(name: &str, amount: usize) {
    ledger().count(name, amount);
}

/// Counts the different certificates that clients have verified for a name.
pub fn saw_certificate(name: &str, der: &[u8]) {
    let mut ledger = ledger();
    let is_new = ledger.certificates.insert(der.into());
    ledger.count(&format!("certificates for {name}"), is_new.into());
}

/// Records something that no kill excuses.
pub fn record_error(what: &str) {
    let what = format!("{} {what}", Timestamp::now());
    // A single write keeps the line whole in the log that the apps share.
    _ = io::stderr().write_all(format!("{ERROR}{what}\n").as_bytes());
    ledger().errors.push(what);
}

pub fn is_clean() -> bool {
    ledger().errors.is_empty()
}

pub fn record_fault(name: &str) {
    let mut ledger = ledger();
    ledger.faults.push(format!("{} {name}", Timestamp::now()));
    ledger.count(name, 1);
}

/// Records that a stopped worker holds these connections, and that it dies during `kill`.
pub fn kill_worker(worker: Process, stopped_at: Instant, connections: HashSet<Ports>, kill: impl FnOnce()) {
    ledger().worker_kills.push(WorkerKill { worker, during: stopped_at..stopped_at + PATIENCE, connections });
    kill();
    ledger().worker_kills.last_mut().unwrap().during.end = Instant::now();
}

pub fn workers_killed_since(time: Instant) -> Vec<Process> {
    ledger().worker_kills.iter().filter(|kill| kill.during.end >= time).map(|kill| kill.worker).collect()
}

pub fn killed_app(during: Range<Instant>, origin: Origin) {
    ledger().app_kills.push((during, origin));
}

pub fn counted(name: &str) -> usize {
    ledger().counts.get(name).copied().unwrap_or(0)
}

/// Fails the test on an error of a client or an app, or on a failure that no kill explains.
pub fn audit(app_log: &str) {
    let mut ledger = ledger();
    let ((time, what), faults) = (mem::take(&mut ledger.slowest), mem::take(&mut ledger.faults));
    println!("  the slowest took {time:.2?}: {what}");
    let mut errors = ledger.errors.clone();
    errors.extend(app_log.lines().filter_map(|line| Some(format!("in an app: {}", line.split_once(ERROR)?.1))));
    for failure in mem::take(&mut ledger.failures) {
        match ledger.excuse(&failure) {
            Some(cause) => ledger.count(&format!("failures with {cause}"), 1),
            None => errors.push(format!("no kill explains {}, on {:?}", failure.what, failure.connection.transport)),
        }
    }
    drop(ledger);
    assert!(errors.is_empty(), "{}\n--- faults ---\n{}", errors.join("\n"), faults.join("\n"));
}

/// Prints the counts, and fails the test if it has checked nothing of some kind.
pub fn report() {
    ledger().counts.iter().for_each(|(name, count)| println!("{count:>14} {name}"));
    REQUIRED.into_iter().for_each(|name| assert!(counted(name) > 0, "there were no {name}"));
}

impl Ledger {
    fn count(&mut self, name: &str, amount: usize) {
        *self.counts.entry(name.into()).or_default() += amount;
    }

    /// Names the killed process that a failed request was on.
    fn excuse(&self, failure: &Failure) -> Option<&'static str> {
        let causes = [
            (self.lost_worker(failure), "the client's worker"),
            (self.lost_app(failure), "an app"),
            (self.lost_fill(failure), "a worker that was filling the cache"),
        ];
        causes.into_iter().find_map(|(applies, cause)| applies.then_some(cause))
    }

    /// Whether a killed worker held the failed connection. A QUIC request must then have met a stateless reset.
    fn lost_worker(&self, Failure { connection, during, origins, what }: &Failure) -> bool {
        let mut kills = self.worker_kills.iter().filter(|kill| overlap(&kill.during, &(connection.opened..during.end)));
        kills.any(|kill| match connection.transport {
            Transport::Tcp(ports) => kill.connections.contains(&ports),
            Transport::Quic => origins.is_empty() || what.ends_with(": Reset"),
        })
    }

    /// Whether the request was in flight to an upstream while one of its apps was killed.
    fn lost_app(&self, failure: &Failure) -> bool {
        self.app_kills.iter().any(|(kill, origin)| failure.origins.contains(origin) && failure.is_cut_by(kill))
    }

    /// Whether a page has broken off while any worker was killed, which may have been fetching it for all workers.
    fn lost_fill(&self, failure: &Failure) -> bool {
        failure.origins.contains(&Origin::PageApp)
            && !failure.what.contains(BAD_STATUS)
            && self.worker_kills.iter().any(|kill| failure.is_cut_by(&kill.during))
    }
}

impl Failure {
    /// Whether the request was in flight during a kill. A kill does not excuse a hang.
    fn is_cut_by(&self, kill: &Range<Instant>) -> bool {
        overlap(kill, &self.during) && self.during.end - self.during.start < PATIENCE
    }
}

fn overlap(a: &Range<Instant>, b: &Range<Instant>) -> bool {
    a.start < b.end && b.start < a.end
}
