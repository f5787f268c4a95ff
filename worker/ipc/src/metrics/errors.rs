//! The latest lines of the error log and the outcome of reloads, for the status page and `turnpike status`.

use conf::Level;
use serde::{Deserialize, Serialize};

use crate::log::{level_name, now_ms, one_line};

/// How many lines of each level are kept. Each level has its own share, so that refused requests push out no error.
const KEPT: [(Level, usize); 3] = [(Level::Error, 20), (Level::Warn, 10), (Level::Info, 5)];

/// One line of the error log.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ErrorLine {
    /// When the line was logged, in milliseconds since 1970.
    pub time_ms: i64,
    /// `error`, `warn` or `info`.
    pub level: String,
    /// The text, which has no control characters.
    pub message: String,
}

impl ErrorLine {
    /// The most bytes of a message that are kept.
    pub const MAX_LENGTH: usize = 2048;

    /// Makes a line with the current time.
    pub fn now(level: Level, message: String) -> Self {
        Self { time_ms: now_ms(), level: level_name(level).into(), message }
    }
}

/// A bounded list of the latest lines, oldest first.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct RecentErrors(Vec<ErrorLine>);

impl RecentErrors {
    /// Adds a line, and drops the oldest one of its level if that has too many. The line need not be trustworthy.
    pub fn push(&mut self, line: ErrorLine) {
        let Some(&(level, kept)) = KEPT.iter().find(|(level, _)| level_name(*level) == line.level) else { return };
        let index = self.0.partition_point(|earlier| earlier.time_ms <= line.time_ms);
        self.0.insert(index, ErrorLine { message: one_line(&line.message, ErrorLine::MAX_LENGTH), ..line });
        let of_level = self.0.iter().enumerate().filter(|(_, line)| line.level == level_name(level));
        if let Some((excess, _)) = of_level.rev().nth(kept) {
            self.0.remove(excess);
        }
    }

    /// Adds all lines of `other`.
    pub fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|line| self.push(line));
    }

    /// Returns the lines, oldest first.
    pub fn lines(&self) -> &[ErrorLine] {
        &self.0
    }

    /// Whether there is no line.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// The outcomes of all reloads and upgrades since the server started.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reloads {
    /// How many have succeeded.
    pub succeeded: u64,
    /// How many have failed.
    pub failed: u64,
    /// When the last one ended, in milliseconds since 1970.
    pub last_time_ms: Option<i64>,
    /// Why the last one failed, if it did.
    pub last_error: Option<String>,
}

impl Reloads {
    /// Records a reload that has just ended.
    pub fn record(&mut self, error: Option<String>) {
        *(if error.is_some() { &mut self.failed } else { &mut self.succeeded }) += 1;
        self.last_time_ms = Some(now_ms());
        self.last_error = error.map(|error| one_line(&error, ErrorLine::MAX_LENGTH));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(time_ms: i64, level: &str, message: &str) -> ErrorLine {
        ErrorLine { time_ms, level: level.into(), message: message.into() }
    }

    #[test]
    fn each_level_keeps_its_latest_lines_in_the_order_of_time() {
        let mut recent = RecentErrors::default();
        recent.push(line(3, "error", "kept"));
        (0..100).rev().for_each(|time| recent.push(line(time, "info", "refused")));
        let times: Vec<_> = recent.lines().iter().map(|line| line.time_ms).collect();
        assert_eq!(times, [3, 95, 96, 97, 98, 99]);
    }

    #[test]
    fn a_worker_cannot_send_control_characters_long_lines_or_levels_of_its_own() {
        let mut recent = RecentErrors::default();
        recent.merge(RecentErrors(vec![line(1, "error", &"\x1b[2J".repeat(9999)), line(2, "other", "")]));
        let [ErrorLine { message, .. }] = recent.lines() else { panic!("{recent:?}") };
        assert!(message.starts_with("\\u{1b}[2J") && message.len() <= ErrorLine::MAX_LENGTH);
    }
}
