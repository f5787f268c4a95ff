//! Formats tables and figures for a terminal.

use ipc::metrics::Histogram;

/// Formats a table whose first `left` columns are left-aligned. Returns an empty string if there are no rows.
pub fn table<const N: usize>(heads: [&str; N], left: usize, rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = [heads.map(String::from)].into_iter().chain(rows).collect();
    let widths: [_; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).enumerate().map(|(column, (cell, width))| {
            if column < left { format!("{cell:width$}") } else { format!("{cell:>width$}") }
        });
        cells.collect::<Vec<_>>().join("  ") + "\n"
    };
    if rows.len() > 1 { rows.iter().map(line).collect() } else { String::new() }
}

/// Formats a percentile as the bound of the histogram bucket that contains it.
pub fn percentile(histogram: &Histogram, percent: u64) -> String {
    let [under @ .., all] = histogram.cumulative();
    match under.iter().position(|&count| count * 100 >= all * percent) {
        _ if all == 0 => "-".into(),
        Some(bucket) => format!("<{}", span(Histogram::BOUNDS_US[bucket])),
        None => format!(">{}", span(Histogram::BOUNDS_US[under.len() - 1])),
    }
}

pub fn share(part: u64, rest: u64) -> String {
    (part * 100).checked_div(part + rest).map_or("-".into(), |percent| format!("{percent}%"))
}

pub fn span(micros: u64) -> String {
    let (unit, name) = if micros < 1_000_000 { (100, "ms") } else { (100_000, "s") };
    format!("{}{name}", (micros / unit) as f64 / 10.0)
}

pub fn age(seconds: u64) -> String {
    let (days, hours, minutes) = (seconds / 86400, seconds / 3600 % 24, seconds / 60 % 60);
    match (days, hours, minutes) {
        (0, 0, 0) => format!("{seconds}s"),
        (0, 0, _) => format!("{minutes}m {}s", seconds % 60),
        (0, _, _) => format!("{hours}h {minutes}m"),
        _ => format!("{days}d {hours}h"),
    }
}

pub fn size(bytes: u64) -> String {
    conf::size_text(bytes, "")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_are_shown_in_the_unit_that_fits() {
        assert_eq!([0, 1023, 1536, u64::MAX].map(size), ["0B", "1023B", "1.5KiB", "16.0EiB"]);
        assert_eq!([59, 61, 7260, 90000].map(age), ["59s", "1m 1s", "2h 1m", "1d 1h"]);
        let mut latency = Histogram { buckets: vec![49, 49].into(), sum_us: 0 };
        latency.buckets.resize(Histogram::BOUNDS_US.len(), 0);
        latency.buckets.push(2);
        assert_eq!([49, 50, 99].map(|percent| percentile(&latency, percent)), ["<1ms", "<2.5ms", ">60s"]);
    }
}
