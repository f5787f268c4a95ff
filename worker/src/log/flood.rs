//! Rate-limits floods of lines in the error log, and summarizes what it has left out.

use std::{cell::RefCell, panic::Location, time::Duration};

use foldhash::HashMap;

use super::error::Message;
use crate::runtime::{self, Event, Time};

/// In one window, a call site may write this many lines, and this many identical lines in a row.
const LINES_PER_WINDOW: u64 = 100;
const SAME_IN_A_ROW: u64 = 10;
const WINDOW: Duration = Duration::from_secs(10);

/// A call site, the kind of line if it writes several, and the index of the log.
pub type CallSite = (&'static Location<'static>, &'static str, usize);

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
    latest: Option<Message>,
    in_a_row: u64,
    /// How many lines were left out, and the first of them.
    suppressed: Option<(u64, Message)>,
}

impl Window {
    /// Counts a message, and returns it if it may be written. Past the limit, only the first one is even formatted.
    fn admit(&mut self, format: impl FnOnce() -> Message) -> Option<Message> {
        self.lines += 1;
        if let Some((count, _)) = self.suppressed.as_mut().filter(|_| self.lines > LINES_PER_WINDOW) {
            *count += 1;
            return None;
        }
        let message = format();
        self.in_a_row = if self.latest.as_ref() == Some(&message) { self.in_a_row + 1 } else { 1 };
        self.latest = Some(message.clone());
        if self.lines <= LINES_PER_WINDOW && self.in_a_row <= SAME_IN_A_ROW {
            return Some(message);
        }
        self.suppressed.get_or_insert((0, message)).0 += 1;
        None
    }

    fn summarize(&mut self) {
        if let Some((count, first)) = std::mem::take(self).suppressed {
            Message { text: format!("left out {count} lines like this one: {}", first.text), ..first }.write();
        }
    }
}

impl FloodLimiter {
    /// Writes the message that `format` returns, unless its call site has reached a limit.
    pub fn write(&self, site: CallSite, format: impl FnOnce() -> Message) {
        let mut sites = self.sites.borrow_mut();
        let window = sites.entry(site).or_default();
        if window.end <= runtime::now() {
            window.summarize();
            window.end = runtime::now() + WINDOW;
        }
        let was_suppressing = window.suppressed.is_some();
        match window.admit(format) {
            Some(message) => message.write(),
            None if !was_suppressing => self.began.notify(),
            None => {}
        }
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
