//! The error log and the access logs. Lines are made on the loop, and written in batches by the offload pool.

mod access;
mod error;
mod escape;
mod flood;
mod queue;
mod redact;
mod stream;
mod subject;
mod syslog;
mod targets;
mod timestamp;
mod write;

use std::{cell::OnceCell, io, os::fd::OwnedFd, time::Duration};

pub(crate) use access::Entry;
pub(crate) use error::{is_enabled, report};
use flood::FloodLimiter;
pub(crate) use stream::StreamEntry;
pub(crate) use subject::{SavedSubject, StreamClient, Subject};
use targets::Targets;

use crate::runtime;

/// Writes a line to the error log: `log!(Warn, "…", …)`. Each call site is rate-limited by itself, and so is each
/// `kind` of line that it names.
///
/// A line about a request must pass it, as in `log!(Warn, request = request, "…")`. The line then ends with the request's
/// id, site, host, client, method and path, and goes to its route's `error_log`.
macro_rules! log {
    ($level:ident, request = $request:expr, kind = $kind:expr, $($message:tt)+) => {
        if $crate::log::is_enabled(conf::Level::$level) {
            $crate::log::report(conf::Level::$level, $request, $kind, format_args!($($message)+))
        }
    };
    ($level:ident, request = $request:expr, $($message:tt)+) => {
        $crate::log::log!($level, request = $request, kind = "", $($message)+)
    };
    ($level:ident, kind = $kind:expr, $($message:tt)+) => {
        $crate::log::log!($level, request = &(), kind = $kind, $($message)+)
    };
    ($level:ident, $($message:tt)+) => {
        $crate::log::log!($level, request = &(), kind = "", $($message)+)
    };
}
pub(crate) use log;

thread_local! {
    static LOGS: OnceCell<&'static Logs> = const { OnceCell::new() };
}

/// A worker's logging state.
struct Logs {
    config: &'static conf::Config,
    targets: Targets,
    flood_limiter: FloodLimiter,
}

/// Takes one descriptor for each of the config's targets. It may read the disk, so it comes before any client.
pub(crate) fn start(
    config: &'static conf::Config,
    descriptors: Vec<OwnedFd>,
    torn_at: &[Option<u64>],
) -> io::Result<()> {
    ipc::log::zone();
    let targets = Targets::new(&config.log, descriptors, torn_at)?;
    let logs: &Logs = Box::leak(Box::new(Logs { config, targets, flood_limiter: FloodLimiter::default() }));
    LOGS.with(|cell| *cell.get_or_init(|| logs));
    logs.targets.start();
    runtime::spawn(logs.flood_limiter.summarize_when_due());
    Ok(())
}

/// Adds a request's line to the target with this index.
pub(crate) fn access(target: usize, entry: &Entry) {
    if let Some(Logs { config, targets, .. }) = logs() {
        targets.add_access(target, |line, max_length| access::write(line, max_length, &config.log, entry));
    }
}

/// Adds the line of a TCP stream or a UDP flow to the access log that `settings` name.
pub(crate) fn stream(settings: &conf::Settings, entry: &StreamEntry) {
    if let (Some(Logs { targets, .. }), Some(target)) = (logs(), settings.access_log) {
        targets.add_access(target, |line, _| stream::write(line, &settings.log_format, entry));
    }
}

/// Switches a log to a new descriptor. Lines that are already queued still go to the old one.
pub(crate) fn reopen(path: &str, descriptor: Option<OwnedFd>) {
    if let Some(logs) = logs() {
        logs.targets.reopen(path, descriptor);
    }
}

/// Waits up to `limit` for all lines to be written, including reports of lost lines. A worker calls this before it
/// exits.
pub(crate) async fn close(limit: Duration) {
    if let Some(logs) = logs() {
        logs.flood_limiter.summarize();
        logs.targets.close(limit).await;
    }
}

/// Returns `None` on any thread but the event loop's, and before `start`.
fn logs() -> Option<&'static Logs> {
    LOGS.with(|logs| logs.get().copied())
}
