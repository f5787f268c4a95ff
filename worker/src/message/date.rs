//! The Date field, formatted once a second.

use std::{
    cell::Cell,
    io::Write,
    time::{Duration, SystemTime},
};

use httpdate::HttpDate;

/// An HTTP date, such as `Sun, 06 Nov 1994 08:49:37 GMT`.
pub type Date = [u8; 29];

thread_local! {
    static LATEST: Cell<(u64, Date)> = const { Cell::new((0, *b"Thu, 01 Jan 1970 00:00:00 GMT")) };
}

/// Formats a time that is given in seconds since 1970.
#[inline]
pub fn at(second: u64) -> Date {
    match LATEST.get() {
        (latest, date) if latest == second => date,
        _ => format(second),
    }
}

#[cold]
fn format(second: u64) -> Date {
    let (mut date, time) = ([0; _], HttpDate::from(SystemTime::UNIX_EPOCH + Duration::from_secs(second)));
    write!(&mut date[..], "{time}").expect("a date has a fixed length");
    LATEST.set((second, date));
    date
}
