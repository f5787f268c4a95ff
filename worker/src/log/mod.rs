//! The error log and the access logs. Lines are made on the loop, and written in batches by the offload pool.

mod access;
mod error;
mod escape;
mod outlet;
mod redact;
mod stamp;
mod targets;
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

struct Logs {
    config: &'static conf::Log,
    targets: Targets,
    floods: error::Floods,
}

/// Takes one descriptor for each of the config's targets. It may read the disk, so it comes before any client.
pub(crate) fn start(config: &'static conf::Log, descriptors: Vec<OwnedFd>, torn_at: &[Option<u64>]) -> io::Result<()> {
    ipc::log::zone();
    let targets = Targets::new(config, descriptors, torn_at)?;
    let logs: &Logs = Box::leak(Box::new(Logs { config, targets, floods: error::Floods::default() }));
    LOGS.with(|cell| *cell.get_or_init(|| logs));
    logs.targets.start();
    runtime::spawn(logs.floods.sum_up_in_time());
    Ok(())
}

/// Adds a request's line to the target with this index.
pub(crate) fn access(target: usize, entry: &Entry) {
    if let Some(Logs { config, targets, .. }) = logs() {
        targets.add(target, |line, max_length| access::write(line, max_length, config, entry));
    }
}

/// Lines from now on go to the new descriptor, and earlier ones to the old.
pub(crate) fn reopen(path: &str, descriptor: Option<OwnedFd>) {
    if let Some(logs) = logs() {
        logs.targets.reopen(path, descriptor);
    }
}

/// Waits up to `limit` for every line to be written, those about lost lines too. For a worker that is about to exit.
pub(crate) async fn close(limit: Duration) {
    if let Some(logs) = logs() {
        logs.floods.sum_up();
        logs.targets.close(limit).await;
    }
}

/// `None` off the loop's thread, and before `start`.
fn logs() -> Option<&'static Logs> {
    LOGS.with(|logs| logs.get().copied())
}
