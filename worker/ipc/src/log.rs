//! The format of a line in the error log, which the master and the workers all write to.

use std::{env, fmt, fs, sync::OnceLock};

use conf::Level;
use jiff::{Timestamp, tz::TimeZone};
use libc::PIPE_BUF;

/// The marker at the end of a value that was truncated to fit its line.
pub const CUT: &str = "...";

/// Formats a line with the time, level, process id and message. It is truncated to fit one atomic write to a pipe.
pub fn error_line(level: Level, message: fmt::Arguments<'_>) -> String {
    let time = Timestamp::now().to_zoned_datetime(zone().clone());
    let level = match level {
        Level::Error => "error",
        Level::Warn => "warn",
        Level::Info => "info",
        Level::Debug => "debug",
    };
    let mut line = format!("{} {level} [{}] ", time.strftime("%Y-%m-%dT%H:%M:%S%.3f%:z"), std::process::id());
    for character in message.to_string().chars() {
        if is_unsafe(character) {
            line.extend(character.escape_default());
        } else {
            line.push(character);
        }
        if line.len() >= PIPE_BUF {
            line.truncate(line.floor_char_boundary(PIPE_BUF - CUT.len() - 1));
            line.push_str(CUT);
            break;
        }
    }
    line + "\n"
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
