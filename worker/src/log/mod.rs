//! The error log and the access logs. Lines are made on the loop, and written in batches by the offload pool.

mod access;
mod error;
mod escape;
mod queue;
mod redact;
mod targets;
mod timestamp;
mod write;

use std::{cell::OnceCell, io, os::fd::OwnedFd, time::Duration};

pub(crate) use access::Entry;
pub(crate) use error::{is_enabled, report};
use targets::Targets;

use crate::runtime;

/// Writes a line to the error log: `log!(Warn, "…", …)`. Each call site is rate-limited by itself, and so is each
/// `kind` of line that it names.
macro_rules! log {
    ($level:ident, kind = $kind:expr, $($message:tt)+) => {
        if $crate::log::is_enabled(conf::Level::$level) {
            $crate::log::report(conf::Level::$level, $kind, format_args!($($message)+))
        }
    };
    ($level:ident, $($message:tt)+) => {
        $crate::log::log!($level, kind = "", $($message)+)
    };
}
pub(crate) use log;

thread_local! {
    static LOGS: OnceCell<&'static Logs> = const { OnceCell::new() };
}

/// A worker's logging state.
struct Logs {
    config: &'static conf::Log,
    targets: Targets,
    flood_limiter: error::FloodLimiter,
}

/// Takes one descriptor for each of the config's targets. It may read the disk, so it comes before any client.
pub(crate) fn start(config: &'static conf::Log, descriptors: Vec<OwnedFd>, torn_at: &[Option<u64>]) -> io::Result<()> {
    ipc::log::zone();
    let targets = Targets::new(config, descriptors, torn_at)?;
    let logs: &Logs = Box::leak(Box::new(Logs { config, targets, flood_limiter: error::FloodLimiter::default() }));
    LOGS.with(|cell| *cell.get_or_init(|| logs));
    logs.targets.start();
    runtime::spawn(logs.flood_limiter.summarize_when_due());
    Ok(())
}

/// Adds a request's line to the target with this index.
pub(crate) fn access(target: usize, entry: &Entry) {
    if let Some(Logs { config, targets, .. }) = logs() {
        targets.add(target, |line, max_length| access::write(line, max_length, config, entry));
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
