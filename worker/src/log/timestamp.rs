//! The local time in access lines, formatted once a second.

use std::{cell::RefCell, time::Duration};

use ipc::log::zone;
use jiff::Timestamp;

thread_local! {
    static LATEST: RefCell<Second> = const {
        RefCell::new(Second { unix: u64::MAX, combined: String::new(), civil: String::new(), offset: String::new() })
    };
}

/// The formatted timestamps of one second, cached for all its lines.
struct Second {
    unix: u64,
    combined: String,
    civil: String,
    offset: String,
}

/// Writes the time in the form `06/Nov/1994:08:49:37 +0100`.
pub fn combined(line: &mut Vec<u8>, time: Duration) {
    with_second(time, |second| line.extend_from_slice(second.combined.as_bytes()));
}

/// Writes the time in the form `1994-11-06T08:49:37.250+01:00`.
pub fn rfc3339(line: &mut Vec<u8>, time: Duration) {
    with_second(time, |second| {
        line.extend_from_slice(second.civil.as_bytes());
        milliseconds(line, time);
        line.extend_from_slice(second.offset.as_bytes());
    });
}

/// Writes a decimal point and three digits of milliseconds.
pub fn milliseconds(line: &mut Vec<u8>, time: Duration) {
    let digit = |position| b'0' + (time.subsec_millis() / position % 10) as u8;
    line.extend_from_slice(&[b'.', digit(100), digit(10), digit(1)]);
}

fn with_second(time: Duration, take: impl FnOnce(&Second)) {
    LATEST.with_borrow_mut(|latest| {
        if latest.unix != time.as_secs() {
            *latest = Second::at(time.as_secs());
        }
        take(latest);
    });
}

impl Second {
    #[cold]
    fn at(unix: u64) -> Self {
        let time = Timestamp::from_second(unix.cast_signed()).unwrap_or_default().to_zoned_datetime(zone().clone());
        let [combined, civil, offset] =
            ["%d/%b/%Y:%H:%M:%S %z", "%Y-%m-%dT%H:%M:%S", "%:z"].map(|format| time.strftime(format).to_string());
        Self { unix, combined, civil, offset }
    }
}
