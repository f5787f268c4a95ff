//! The parts of `turnpike status` that show the last reload and the recent errors.

use ipc::{
    log::timestamp,
    metrics::{ErrorLine, Totals},
};

/// Returns a line on the last reload or upgrade, or nothing if there was none.
pub fn last_reload(Totals { reloads, .. }: &Totals) -> String {
    match (reloads.last_time_ms.map(timestamp), &reloads.last_error) {
        (None, _) => String::new(),
        (Some(time), None) => format!("last reload: succeeded at {time}\n"),
        (Some(time), Some(error)) => format!("last reload: failed at {time}: {error}\n"),
    }
}

/// Returns the recent lines of the error log, oldest first.
pub fn recent(totals: &Totals) -> String {
    let line =
        |ErrorLine { time_ms, level, message }: &ErrorLine| format!("{} {level:5} {message}\n", timestamp(*time_ms));
    let lines: String = totals.errors.lines().iter().map(line).collect();
    if lines.is_empty() { lines } else { format!("RECENT ERRORS\n{lines}") }
}
