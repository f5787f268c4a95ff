//! Records kills and failed requests, and checks that a kill explains each failure.

use std::{
    cell::RefCell,
    collections::HashSet,
    mem,
    ops::Range,
    panic::{self, AssertUnwindSafe},
    sync::{LazyLock, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use crate::{harness::PATIENCE, transfer::Origin};

/// The name of the only step that lasts for as long as its client likes.
pub const TUNNEL: &str = "a tunnel";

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

#[derive(Default)]
struct Ledger {
    requests: usize,
    bytes: usize,
    /// The slowest successful step since the last audit.
    slowest: (Duration, String),
    errors: Vec<String>,
    failures: Vec<Failure>,
    worker_kills: Vec<(Instant, HashSet<Ports>)>,
    app_kills: Vec<(Range<Instant>, Origin)>,
    app_notes: Vec<(Instant, String)>,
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
    attempt(step).unwrap_or_else(|message| record_error(format!("{what}: {message}")));
}

/// Runs an app's connection, and only records a failure, since the client reports it too. The record is printed if the
/// test fails.
pub fn may_break(origin: Origin, serve: impl FnOnce()) {
    attempt(serve)
        .unwrap_or_else(|message| ledger().app_notes.push((Instant::now(), format!("{origin:?}: {message}"))));
}

/// Runs a step with one request to each of `origins` on a connection, and records a failure for the audit.
pub fn exchange<T>(connection: ConnectionId, origins: &[Origin], what: &str, step: impl FnOnce() -> T) -> Option<T> {
    let start = Instant::now();
    let outcome = attempt(step);
    let (during, mut ledger) = (start..Instant::now(), ledger());
    ledger.requests += origins.len();
    if outcome.is_ok() && during.end - start > ledger.slowest.0 && what != TUNNEL {
        ledger.slowest = (during.end - start, what.to_owned());
    }
    let failure =
        |message| Failure { connection, origins: origins.to_vec(), during, what: format!("{what}: {message}") };
    outcome.map_err(|message| ledger.failures.push(failure(message))).ok()
}

pub fn count_checked(bytes: usize) {
    ledger().bytes += bytes;
}

pub fn record_error(what: String) {
    ledger().errors.push(what);
}

pub fn is_clean() -> bool {
    ledger().errors.is_empty()
}

/// Records that a worker which holds these connections is about to be killed.
pub fn killing_worker(connections: HashSet<Ports>) {
    ledger().worker_kills.push((Instant::now(), connections));
}

pub fn has_killed_worker_since(time: Instant) -> bool {
    ledger().worker_kills.iter().any(|(at, _)| *at >= time)
}

pub fn killed_workers() -> usize {
    ledger().worker_kills.len()
}

pub fn killed_app(during: Range<Instant>, origin: Origin) {
    ledger().app_kills.push((during, origin));
}

/// Fails the test on a wrong byte, or on a failure that no kill explains.
pub fn audit() {
    let mut ledger = ledger();
    let (time, what) = mem::take(&mut ledger.slowest);
    println!("  the slowest took {time:.2?}: {what}");
    let Ledger { requests, bytes, errors, failures, .. } = &*ledger;
    let (by_worker, rest): (Vec<_>, Vec<_>) = failures.iter().partition(|failure| ledger.lost_worker(failure));
    let (by_app, rest): (Vec<_>, Vec<_>) = rest.into_iter().partition(|failure| ledger.lost_app(failure));
    let (megabytes, by_worker, by_app) = (bytes / 1_000_000, by_worker.len(), by_app.len());
    println!("  so far {requests} requests, {megabytes} MB; {by_worker} failed with a worker, {by_app} with an app");
    let unexplained = rest.iter().map(|Failure { connection, during, what, .. }| {
        let notes: Vec<_> =
            ledger.app_notes.iter().filter(|(at, _)| *at > connection.opened && *at < during.end).collect();
        format!("{what}, {during:?} on {connection:?}, while the apps saw {notes:?}")
    });
    let faults: Vec<_> = errors.iter().cloned().chain(unexplained).collect();
    let (is_idle, app_kills) = (*bytes == 0, format!("{:?}", ledger.app_kills));
    drop(ledger);
    assert!(faults.is_empty(), "{}\napps were killed at {app_kills}", faults.join("\n"));
    assert!(!is_idle, "nothing was checked");
}

impl Ledger {
    /// Whether a killed worker held the failed connection. A QUIC request must then have met a stateless reset.
    fn lost_worker(&self, Failure { connection, during, origins, what }: &Failure) -> bool {
        let mut kills = self.worker_kills.iter().filter(|(at, _)| (connection.opened..during.end).contains(at));
        kills.any(|(_, held)| match connection.transport {
            Transport::Tcp(ports) => held.contains(&ports),
            Transport::Quic => origins.is_empty() || what.ends_with(": Reset"),
        })
    }

    /// Whether the request was in flight to an upstream while one of its apps was killed. A kill does not excuse a
    /// hang.
    fn lost_app(&self, Failure { origins, during, .. }: &Failure) -> bool {
        let overlaps = |kill: &Range<Instant>| kill.start < during.end && during.start < kill.end;
        during.end - during.start < PATIENCE
            && self.app_kills.iter().any(|(kill, origin)| origins.contains(origin) && overlaps(kill))
    }
}
