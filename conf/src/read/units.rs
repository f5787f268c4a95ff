//! Reads sizes, durations and rates.

use std::{ops::RangeInclusive, time::Duration};

use super::Node;

/// The largest size, 1,024 TiB. Sums of such sizes cannot overflow.
const MAX_SIZE: u64 = 1 << 50;
pub(crate) const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);
const MAX_RATE: f64 = 1e6;

/// Formats a size in a suitable unit, such as `1.5 KiB`. `gap` separates the number from the unit.
pub fn size_text(bytes: u64, gap: &str) -> String {
    match bytes.checked_ilog(1024) {
        None | Some(0) => format!("{bytes}{gap}B"),
        Some(power) => {
            let unit = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power as usize - 1];
            format!("{:.1}{gap}{unit}", bytes as f64 / 1024_f64.powi(power as i32))
        }
    }
}

impl Node<'_> {
    pub fn size(self) -> Option<u64> {
        self.size_within(0..=MAX_SIZE)
    }

    pub fn size_within(self, range: RangeInclusive<u64>) -> Option<u64> {
        self.bytes(self.scalar(), range)
    }

    /// Reads a number of bytes per second, with or without `/s`.
    pub fn byte_rate(self) -> Option<u64> {
        let text = self.scalar().map(|text| text.trim().to_ascii_lowercase());
        self.bytes(text.as_deref().map(|text| text.strip_suffix("/s").unwrap_or(text)), 1..=MAX_SIZE)
    }

    fn bytes(self, text: Option<&str>, range: RangeInclusive<u64>) -> Option<u64> {
        match text.and_then(parse_size) {
            Some(size) if range.contains(&size) => Some(size),
            Some(_) => self.expected(&format!("from {} to {}", show_size(*range.start()), show_size(*range.end())), ""),
            None => self.expected("a size", r#"write a number of bytes, or such as "64k", "10 MB" or "1.5GiB""#),
        }
    }

    /// Reads a duration that may be zero.
    pub fn duration(self) -> Option<Duration> {
        // Converting to lower case also keeps humantime from reading `1M` as a month.
        let text = self.scalar().unwrap_or_default().trim().to_ascii_lowercase();
        if parse_decimal(&text).is_some() {
            let hint = format!(r#"write "{text}s" for seconds, or "{text}ms" for milliseconds"#);
            return self.reject(format!("`{}` needs a unit", self.key), hint);
        }
        match humantime::parse_duration(&text) {
            Ok(duration) if duration <= MAX_DURATION => Some(duration),
            Ok(_) => self.expected("at most 365 days", ""),
            Err(_) => self.expected("a duration", r#"write such as "500ms", "30s", "1m 30s" or "2h""#),
        }
    }

    /// Reads a duration of at least 1 ms, for keys where zero would time everything out or make a loop spin.
    pub fn positive_duration(self) -> Option<Duration> {
        let duration = self.duration()?;
        if duration < Duration::from_millis(1) {
            return self.expected("at least 1ms", r#"zero does not turn it off; write a long one, such as "24h""#);
        }
        Some(duration)
    }

    /// Reads a rate like `100/m`. Returns the time between two requests, and the count as an integer from 1 to a
    /// million.
    pub fn rate(self) -> Option<(Duration, u32)> {
        let text = self.scalar().unwrap_or_default().to_ascii_lowercase();
        let Some((count, period)) = parse_rate(&text) else {
            return self.expected("a rate", r#"write such as "10/s", "100/m" or "1000/h""#);
        };
        let seconds = period.as_secs_f64() / count;
        if !(1.0 / MAX_RATE..=86_400.0).contains(&seconds) {
            return self.expected("from one a day to a million a second", "");
        }
        Some((Duration::from_secs_f64(seconds), count.clamp(1.0, MAX_RATE) as u32))
    }
}

/// Parses digits with at most one point. Rejects the signs, exponents and `inf` that `f64::from_str` accepts.
fn parse_decimal(text: &str) -> Option<f64> {
    text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.').then(|| text.parse().ok())?
}

fn parse_size(text: &str) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let shift = match unit {
        "" | "b" | "bytes" => 0,
        "k" | "kb" | "ki" | "kib" => 10,
        "m" | "mb" | "mi" | "mib" => 20,
        "g" | "gb" | "gi" | "gib" => 30,
        "t" | "tb" | "ti" | "tib" => 40,
        _ => return None,
    };
    if shift == 0 && number.contains('.') {
        return None;
    }
    // The result is exact up to MAX_SIZE, and the cast saturates.
    Some((parse_decimal(number.trim_end())? * (1u64 << shift) as f64) as u64)
}

fn show_size(size: u64) -> String {
    let units = [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")];
    let unit = units.into_iter().find(|(shift, _)| size >> shift > 0);
    unit.map_or(size.to_string(), |(shift, name)| format!("{}{name}", size >> shift))
}

fn parse_rate(text: &str) -> Option<(f64, Duration)> {
    let (count, period) = text.split_once('/')?;
    let (count, period) = (count.trim().trim_end_matches('r'), period.trim());
    let one = if period.starts_with(char::is_alphabetic) { "1" } else { "" };
    Some((parse_decimal(count)?, humantime::parse_duration(&format!("{one}{period}")).ok()?))
}
