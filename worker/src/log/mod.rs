//! The error log and the access logs.

use std::fmt;

use conf::Level;

/// Writes a line to the error log: `log!(Warn, "…", …)`.
macro_rules! log {
    ($level:ident, $($message:tt)+) => {
        $crate::log::report(conf::Level::$level, format_args!($($message)+))
    };
}
pub(crate) use log;

/// One line of the error log.
pub fn error_line(level: Level, message: fmt::Arguments<'_>) -> String {
    format!("[{level:?}] {message}\n")
}

pub(crate) fn report(level: Level, message: fmt::Arguments<'_>) {
    if level <= Level::Info {
        eprint!("{}", error_line(level, message));
    }
}
