//! The format of a line in the error log, which the master and the workers all write to.

use std::{env, fmt, fs, sync::OnceLock};

use conf::Level;
use jiff::{Timestamp, tz::TimeZone};
use libc::PIPE_BUF;

/// The marker at the end of a value that was truncated to fit its line.
pub const CUT: &str = "...";

/// The longest message in a line. With any prefix, the line then fits one atomic write to a pipe.
pub const MAX_MESSAGE: usize = PIPE_BUF - 160;

/// Formats a line with the time, level, process id and message.
pub fn error_line(level: Level, message: fmt::Arguments<'_>) -> String {
    let message = one_line(&message.to_string(), MAX_MESSAGE);
    format!("{} {} [{}] {message}\n", timestamp(now_ms()), level_name(level), std::process::id())
}

/// Escapes the characters that are unsafe in a log, and truncates the result to `max_length` bytes.
pub fn one_line(text: &str, max_length: usize) -> String {
    let mut line = String::new();
    for character in text.chars() {
        if is_unsafe(character) {
            line.extend(character.escape_default());
        } else {
            line.push(character);
        }
        if line.len() > max_length {
            line.truncate(line.floor_char_boundary(max_length.saturating_sub(CUT.len())));
            return line + CUT;
        }
    }
    line
}

/// Returns a level's name as the config spells it.
pub fn level_name(level: Level) -> &'static str {
    match level {
        Level::Error => "error",
        Level::Warn => "warn",
        Level::Info => "info",
        Level::Debug => "debug",
    }
}

/// Returns the time in milliseconds since 1970.
pub fn now_ms() -> i64 {
    Timestamp::now().as_millisecond()
}

/// Formats milliseconds since 1970 as in RFC 3339, in the system's time zone.
pub fn timestamp(time_ms: i64) -> String {
    let time = Timestamp::from_millisecond(time_ms).unwrap_or_default().to_zoned_datetime(zone().clone());
    time.strftime("%Y-%m-%dT%H:%M:%S%.3f%:z").to_string()
}

/// Formats seconds since 1970 as in RFC 3339, in UTC.
pub fn utc(seconds: i64) -> String {
    Timestamp::from_second(seconds).unwrap_or_default().to_string()
}

/// Whether a log must escape this character: a control, a Unicode line separator, or a bidirectional override.
#[inline]
pub fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Returns the system's time zone. Only the first call reads the disk.
pub fn zone() -> &'static TimeZone {
    static ZONE: OnceLock<TimeZone> = OnceLock::new();
    // jiff indexes the whole zoneinfo directory to find a zone by its name, and keeps that index.
    let local = || TimeZone::tzif("localtime", &fs::read("/etc/localtime").ok()?).ok();
    ZONE.get_or_init(|| env::var_os("TZ").is_none().then(local).flatten().unwrap_or_else(TimeZone::system))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_stays_one_line_that_fits_a_pipe() {
        let line = error_line(Level::Warn, format_args!("a\r\nb\x1b[0m größe\u{2028}"));
        assert!(line.ends_with("] a\\r\\nb\\u{1b}[0m größe\\u{2028}\n"), "{line}");
        for length in PIPE_BUF / 2 - 40..PIPE_BUF / 2 {
            assert!(error_line(Level::Warn, format_args!("{}", "ö".repeat(length))).len() <= PIPE_BUF);
        }
    }
}
