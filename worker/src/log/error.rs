//! Writes lines to the error log, and rate-limits floods of them.

use std::{
    cell::RefCell,
    fmt,
    io::{self, Write},
    panic::Location,
    time::Duration,
};

use conf::Level;
use foldhash::HashMap;
use ipc::log::error_line;

use super::{logs, redact::redact};
use crate::runtime::{self, Event, Time};

/// In one window, a call site may write this many lines, and this many identical lines in a row.
const LINES_PER_WINDOW: u64 = 100;
const SAME_IN_A_ROW: u64 = 10;
const WINDOW: Duration = Duration::from_secs(10);

pub fn is_enabled(level: Level) -> bool {
    level <= logs().map_or(Level::Info, |logs| logs.config.level)
}

#[cold]
#[track_caller]
pub fn report(level: Level, kind: &'static str, message: fmt::Arguments<'_>) {
    let Some(logs) = logs() else {
        // A failed write to standard error cannot be reported anywhere.
        let _ = io::stderr().write_all(error_line(level, message).as_bytes());
        return;
    };
    // An operator who turns on debug lines wants all of them.
    if level == Level::Debug || logs.flood_limiter.admits((Location::caller(), kind), level, message) {
        write(level, message);
    }
}

/// Writes a line, bypassing the rate limit.
pub fn write(level: Level, message: fmt::Arguments<'_>) {
    let Some(logs) = logs().filter(|_| is_enabled(level)) else { return };
    let message = message.to_string();
    let message = logs.config.secrets.mask(&message);
    let message = redact(message.as_bytes(), false, &logs.config.redact_query);
    let text = error_line(level, format_args!("{}", String::from_utf8_lossy(&message)));
    logs.targets.add(logs.config.error, |line, _| line.extend_from_slice(text.as_bytes()));
    logs.targets.flush_soon(logs.config.error);
}

/// A call site, and the kind of line if it writes several.
type CallSite = (&'static Location<'static>, &'static str);

/// The rate limit of the error log, with one window for each call site.
#[derive(Default)]
pub struct FloodLimiter {
    sites: RefCell<HashMap<CallSite, Window>>,
    began: Event,
}

/// The lines that one call site has logged in the current rate-limit window.
#[derive(Default)]
struct Window {
    end: Time,
    lines: u64,
    /// The latest message, and how often it has come in a row.
    latest: String,
    in_a_row: u64,
    /// How many lines were left out, and the first of them.
    suppressed: Option<(u64, Level, String)>,
}

impl Window {
    /// Counts a message, and returns whether it may be written. Past the limit, the message is not even formatted.
    fn has_room_for(&mut self, message: fmt::Arguments<'_>) -> bool {
        self.lines += 1;
        if self.lines > LINES_PER_WINDOW {
            return false;
        }
        let message = message.to_string();
        self.in_a_row = if message == self.latest { self.in_a_row + 1 } else { 1 };
        self.latest = message;
        self.in_a_row <= SAME_IN_A_ROW
    }

    fn summarize(&mut self) {
        if let Some((count, level, first)) = &self.suppressed {
            write(*level, format_args!("left out {count} lines like this one: {first}"));
        }
        *self = Self::default();
    }
}

impl FloodLimiter {
    fn admits(&self, site: CallSite, level: Level, message: fmt::Arguments<'_>) -> bool {
        let mut sites = self.sites.borrow_mut();
        let window = sites.entry(site).or_default();
        if window.end <= runtime::now() {
            window.summarize();
            window.end = runtime::now() + WINDOW;
        }
        if window.has_room_for(message) {
            return true;
        }
        let first = || {
            self.began.notify();
            (0, level, message.to_string())
        };
        window.suppressed.get_or_insert_with(first).0 += 1;
        false
    }

    /// Logs a summary of the suppressed lines when each window ends, even if no further line comes.
    pub async fn summarize_when_due(&self) {
        loop {
            let is_due = || self.next_end().is_some_and(|end| runtime::poll_until(end).is_ready());
            self.began.wait_until(is_due).await;
            let mut sites = self.sites.borrow_mut();
            sites.values_mut().filter(|window| window.end <= runtime::now()).for_each(Window::summarize);
        }
    }

    pub fn summarize(&self) {
        self.sites.borrow_mut().values_mut().for_each(Window::summarize);
    }

    fn next_end(&self) -> Option<Time> {
        self.sites.borrow().values().filter(|window| window.suppressed.is_some()).map(|window| window.end).min()
    }
}
