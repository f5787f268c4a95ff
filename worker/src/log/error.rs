//! Writes lines to the error logs, and keeps the latest ones for the status page.

use std::{
    fmt,
    io::{self, Write},
    panic::Location,
};

use conf::Level;
use ipc::{
    log::{MAX_MESSAGE, error_line, one_line},
    metrics::ErrorLine,
};

use super::{
    Subject, logs,
    redact::{redact, redact_userinfo_in_text},
};
use crate::metrics;

pub fn is_enabled(level: Level) -> bool {
    level <= logs().map_or(Level::Info, |logs| logs.config.log.level)
}

/// Writes a line about `subject`, within the rate limit of the calling line of code and `kind`.
#[cold]
#[track_caller]
pub fn report(level: Level, subject: &impl Subject, kind: &'static str, text: fmt::Arguments<'_>) {
    let Some(logs) = logs() else {
        // A failed write to standard error cannot be reported anywhere.
        let _ = io::stderr().write_all(error_line(level, text).as_bytes());
        return;
    };
    let Some(target) = subject.error_log(logs.config).filter(|_| is_enabled(level)) else { return };
    let message = || Message { level, target, text: text.to_string(), label: subject.label() };
    match level {
        // An operator who turns on debug lines wants all of them.
        Level::Debug => message().write(),
        _ => logs.flood_limiter.write((Location::caller(), kind, target), message),
    }
}

/// Writes a line to the main error log, bypassing the rate limit.
pub fn write(level: Level, text: fmt::Arguments<'_>) {
    if let Some(logs) = logs().filter(|_| is_enabled(level)) {
        Message { level, target: logs.config.log.error, text: text.to_string(), label: String::new() }.write();
    }
}

/// A line for an error log, before its secrets are masked.
#[derive(Clone, PartialEq)]
pub struct Message {
    pub level: Level,
    /// The index into `Log::targets`.
    pub target: usize,
    pub text: String,
    /// The end of the line, which names its request. See [`Subject::label`].
    pub label: String,
}

impl Message {
    pub fn write(self) {
        let Some(logs) = logs() else { return };
        let [text, label] = [&self.text, &self.label].map(|part| mask(part, &logs.config.log));
        // A long text is truncated, and never the label.
        let within = |max_length: usize| one_line(&text, max_length.saturating_sub(label.len())) + &label;
        logs.targets.add_error(self.target, self.level, format_args!("{}", within(MAX_MESSAGE)));
        // At `info`, only the lines about requests tell of a failure.
        if self.level <= Level::Warn || self.level == Level::Info && !label.is_empty() {
            metrics::error_line(ErrorLine::now(self.level, within(ErrorLine::MAX_LENGTH)));
        }
    }
}

fn mask(text: &str, config: &conf::Log) -> String {
    let text = redact_userinfo_in_text(config.secrets.mask(text).as_bytes());
    String::from_utf8_lossy(&redact(&text, false, &config.redact_query)).into_owned()
}
