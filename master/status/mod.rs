//! Formats the output of `turnpike status`.

mod cache;
mod certificates;
mod errors;
pub mod format;
mod streams;

use ipc::metrics::{Totals, Traffic, WorkerTotals};

pub use self::certificates::certificates;
use self::format::{age, percentile, share, size, span, table};

pub fn render(totals: &Totals) -> String {
    let sections = [
        summary(totals),
        cache::response_cache(totals),
        workers(totals),
        sites(totals),
        streams::render(totals),
        upstreams(totals),
        servers(totals),
        certificates(&totals.certificates, totals.time),
        errors::recent(totals),
    ];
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
    text += &errors::last_reload(totals);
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
            let health = server.describe().into();
            [upstream.clone(), server.address.clone(), health, server.in_flight.to_string()]
        })
    });
    let errors = totals.servers.values().flatten().map(|server| server.last_error.as_deref());
    let head = errors.clone().any(|error| error.is_some()).then_some("LAST ERROR");
    let table = table(["UPSTREAM", "SERVER", "HEALTH", "IN FLIGHT"], 3, rows);
    let lines = table.lines().zip([head].into_iter().chain(errors));
    lines.map(|(line, error)| error.map_or_else(|| format!("{line}\n"), |error| format!("{line}  {error}\n"))).collect()
}
