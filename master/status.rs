//! Formats the output of `turnpike status`.

use ipc::metrics::{Histogram, Totals, Traffic, WorkerTotals};

pub fn render(totals: &Totals) -> String {
    let sections = [summary(totals), workers(totals), sites(totals), upstreams(totals), servers(totals)];
    sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n")
}

fn summary(totals: &Totals) -> String {
    let Totals { version, pid, generation, traffic, .. } = totals;
    let up = age(totals.uptime_ms / 1000);
    let (requests, failed) = (traffic.responses(..), traffic.responses(500..));
    let (received, sent) = (size(traffic.received), size(traffic.sent));
    let by_state = totals.connections().into_iter().map(|(state, count)| format!("{count} {state}, "));
    let work = totals.work();
    let mut text = format!(
        "turnpike {version}, pid {pid}, generation {generation}, up {up}\n\
         requests: {requests}, {failed} of them 5xx; {received} received, {sent} sent\n\
         connections: {}{} accepted\n",
        by_state.collect::<String>(),
        work.accepted,
    );
    if totals.sandbox_missing {
        text += "sandbox: none, since this kernel offers no Landlock\n";
    }
    if work.dropped_log_lines > 0 {
        text += &format!("dropped log lines: {}\n", work.dropped_log_lines);
    }
    text
}

fn workers(totals: &Totals) -> String {
    let row = |WorkerTotals { pid, slot, generation, state, stats }: &WorkerTotals| {
        let work = stats.work;
        [
            slot.to_string(),
            pid.to_string(),
            generation.to_string(),
            state.name().into(),
            stats.connections.values().sum::<u64>().to_string(),
            work.requests.to_string(),
            span(stats.lag_us),
            stats.queued.values().sum::<u64>().to_string(),
            share(work.cache_hits, work.cache_misses),
        ]
    };
    let heads = ["WORKER", "PID", "GENERATION", "STATE", "CONNECTIONS", "REQUESTS", "LAG", "QUEUED", "CACHE HITS"];
    table(heads, 1, totals.workers.iter().map(row))
}

fn sites(totals: &Totals) -> String {
    let row = |(name, traffic): (&String, &Traffic)| {
        [
            if name.is_empty() { "(no site)".into() } else { name.clone() },
            traffic.responses(..).to_string(),
            traffic.responses(400..500).to_string(),
            traffic.responses(500..).to_string(),
            percentile(&traffic.latency, 50),
            percentile(&traffic.latency, 99),
            size(traffic.received),
            size(traffic.sent),
        ]
    };
    table(["SITE", "REQUESTS", "4XX", "5XX", "P50", "P99", "RECEIVED", "SENT"], 1, totals.sites.iter().map(row))
}

fn upstreams(totals: &Totals) -> String {
    let rows = totals.upstreams.iter().map(|(name, upstream)| {
        [
            name.clone(),
            upstream.answers.responses(..).to_string(),
            upstream.answers.responses(500..).to_string(),
            upstream.failures.values().sum::<u64>().to_string(),
            percentile(&upstream.answers.latency, 50),
            percentile(&upstream.answers.latency, 99),
            share(upstream.reused, upstream.opened),
        ]
    });
    table(["UPSTREAM", "ANSWERS", "5XX", "FAILURES", "P50", "P99", "REUSED"], 1, rows)
}

fn servers(totals: &Totals) -> String {
    let rows = totals.servers.iter().flat_map(|(upstream, servers)| {
        servers.iter().map(move |server| {
            let health = server.state.name().into();
            [upstream.clone(), server.address.clone(), health, server.in_flight.to_string()]
        })
    });
    let errors = totals.servers.values().flatten().map(|server| server.last_error.as_deref());
    let head = errors.clone().any(|error| error.is_some()).then_some("LAST ERROR");
    let table = table(["UPSTREAM", "SERVER", "HEALTH", "IN FLIGHT"], 3, rows);
    let lines = table.lines().zip([head].into_iter().chain(errors));
    lines.map(|(line, error)| error.map_or_else(|| format!("{line}\n"), |error| format!("{line}  {error}\n"))).collect()
}

/// Formats a table whose first `left` columns are left-aligned. Returns an empty string if there are no rows.
fn table<const N: usize>(heads: [&str; N], left: usize, rows: impl Iterator<Item = [String; N]>) -> String {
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
fn percentile(histogram: &Histogram, percent: u64) -> String {
    let [under @ .., all] = histogram.cumulative();
    match under.iter().position(|&count| count * 100 >= all * percent) {
        _ if all == 0 => "-".into(),
        Some(bucket) => format!("<{}", span(Histogram::BOUNDS_US[bucket])),
        None => format!(">{}", span(Histogram::BOUNDS_US[under.len() - 1])),
    }
}

fn share(part: u64, rest: u64) -> String {
    (part * 100).checked_div(part + rest).map_or("-".into(), |percent| format!("{percent}%"))
}

fn span(micros: u64) -> String {
    let (unit, name) = if micros < 1_000_000 { (100, "ms") } else { (100_000, "s") };
    format!("{}{name}", (micros / unit) as f64 / 10.0)
}

fn age(seconds: u64) -> String {
    let (days, hours, minutes) = (seconds / 86400, seconds / 3600 % 24, seconds / 60 % 60);
    match (days, hours, minutes) {
        (0, 0, 0) => format!("{seconds}s"),
        (0, 0, _) => format!("{minutes}m {}s", seconds % 60),
        (0, _, _) => format!("{hours}h {minutes}m"),
        _ => format!("{days}d {hours}h"),
    }
}

fn size(bytes: u64) -> String {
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
