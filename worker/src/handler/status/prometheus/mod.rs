//! The totals as Prometheus metrics.

mod cache;
mod certificates;
mod format;
mod streams;

use std::{collections::BTreeMap, iter::once};

use ipc::metrics::{Totals, WorkerState, WorkerStats};

use self::format::{Blocks, Samples, counter, family, gauge, label, seconds};

/// Returns the text in small pieces, each rendered on demand.
pub fn blocks(totals: &Totals) -> impl Iterator<Item = String> {
    [
        server(totals),
        sites(totals),
        streams::streams(totals),
        upstreams(totals),
        certificates::certificates(totals),
        cache::response_cache(totals),
        workers(totals),
    ]
    .into_iter()
    .flatten()
    .flatten()
}

fn server(totals: &Totals) -> Vec<Blocks<'_>> {
    let all = || once((String::new(), totals));
    vec![
        gauge("build_info", "The master's release.", all(), |out, it| out.put_by("version", &it.version, 1)),
        gauge("start_time_seconds", "When counting began.", all(), |out, it| out.put(it.started)),
        gauge("generation", "Goes up at each reload and upgrade.", all(), |out, it| out.put(it.generation)),
        counter("reloads_total", "Reloads and upgrades that have ended.", all(), |out, it| {
            out.put_all("result", [("success", it.reloads.succeeded), ("failure", it.reloads.failed)]);
        }),
        gauge("last_reload_successful", "Whether the last reload or upgrade succeeded.", all(), |out, it| {
            out.put(u8::from(it.reloads.last_error.is_none()));
        }),
        gauge("workers", "Living workers.", all(), |out, it| {
            for state in [WorkerState::Starting, WorkerState::Serving, WorkerState::Draining] {
                out.put_by("state", state.name(), it.workers.iter().filter(|worker| worker.state == state).count());
            }
        }),
        gauge("connections", "Open connections from clients.", all(), |out, it| out.put_all("state", it.connections())),
        counter("connections_accepted_total", "Connections accepted.", all(), |out, it| out.put(it.work().accepted)),
        counter("tls_handshakes_total", "TLS handshakes with clients.", all(), |out, it| {
            let work = it.work();
            out.put_all(
                "result",
                [
                    ("full", work.full_handshakes),
                    ("resumed", work.resumed_handshakes),
                    ("failed", work.failed_handshakes),
                ],
            );
        }),
        counter("log_lines_dropped_total", "Lines that a log did not take.", all(), |out, it| {
            out.put(it.work().dropped_log_lines);
        }),
    ]
}

fn sites(totals: &Totals) -> Vec<Blocks<'_>> {
    let all = || totals.sites.iter().map(|(name, traffic)| (label("site", name), traffic));
    vec![
        counter("requests_total", "Requests that have ended.", all(), Samples::statuses),
        counter("received_bytes_total", "Bytes of request bodies.", all(), |out, it| out.put(it.received)),
        counter("sent_bytes_total", "Bytes of response bodies.", all(), |out, it| out.put(it.sent)),
        family("histogram", "request_duration_seconds", "From head to last byte.", all(), Samples::latency),
    ]
}

fn upstreams(totals: &Totals) -> Vec<Blocks<'_>> {
    let all = || totals.upstreams.iter().map(|(name, upstream)| (label("upstream", name), upstream));
    let answers = || all().map(|(labels, upstream)| (labels, &upstream.answers));
    let servers = || totals.servers.iter().map(|(name, servers)| (label("upstream", name), servers));
    vec![
        counter("upstream_responses_total", "Attempts that were answered.", answers(), Samples::statuses),
        counter("upstream_failures_total", "Attempts that failed.", all(), |out, it| {
            out.put_all("cause", &it.failures)
        }),
        counter("upstream_sent_bytes_total", "Bytes of request bodies.", answers(), |out, it| out.put(it.sent)),
        counter("upstream_received_bytes_total", "Bytes of answers' bodies.", answers(), |out, it| {
            out.put(it.received)
        }),
        counter("upstream_connections_total", "The connections that attempts had.", all(), |out, it| {
            out.put_all("reused", [(false, it.opened), (true, it.reused)]);
        }),
        family("histogram", "upstream_duration_seconds", "Until an answer's head.", answers(), Samples::latency),
        gauge("upstream_server_up", "Whether a server is healthy.", servers(), |out, it| {
            out.put_all("server", it.iter().map(|server| (&server.address, u8::from(server.up))));
        }),
        gauge("upstream_server_drained", "Whether the operator has taken a server out.", servers(), |out, it| {
            out.put_all("server", it.iter().map(|server| (&server.address, u8::from(server.out_of_service.is_some()))));
        }),
        gauge("upstream_server_in_flight", "Requests in flight to a backend.", servers(), |out, it| {
            out.put_all("server", it.iter().map(|server| (&server.address, server.in_flight)));
        }),
    ]
}

/// Renders the workers' metrics. A label names a slot and not a process, so that reloads neither add nor reset series.
fn workers(totals: &Totals) -> Vec<Blocks<'_>> {
    let work = || totals.slots.iter().enumerate().map(|(slot, work)| (label("worker", slot), work));
    let stats = || {
        let mut slots: BTreeMap<usize, Vec<&WorkerStats>> = BTreeMap::new();
        totals.workers.iter().for_each(|worker| slots.entry(worker.slot).or_default().push(&worker.stats));
        slots.into_iter().map(|(slot, stats)| (label("worker", slot), stats))
    };
    vec![
        counter("worker_requests_total", "Requests that have ended.", work(), |out, it| out.put(it.requests)),
        counter("worker_busy_seconds_total", "Time in which the loop did not wait.", work(), |out, it| {
            out.put(seconds(it.busy_us));
        }),
        gauge("worker_loop_lag_seconds", "The longest turn of the loop in the last 15 s.", stats(), |out, it| {
            out.put(seconds(it.iter().map(|stats| stats.lag_us).max().unwrap_or(0)));
        }),
        gauge("worker_queued_jobs", "Jobs that wait for a thread of the pool.", stats(), |out, it| {
            let mut lanes: BTreeMap<_, u64> = BTreeMap::new();
            it.iter().flat_map(|stats| &stats.queued).for_each(|(lane, jobs)| *lanes.entry(lane).or_default() += jobs);
            out.put_all("lane", lanes);
        }),
        counter("worker_file_cache_lookups_total", "Look-ups in the file cache.", work(), |out, it| {
            out.put_all("result", [("hit", it.cache_hits), ("miss", it.cache_misses)]);
        }),
        gauge("worker_file_cache_bytes", "What the file cache holds.", stats(), |out, it| {
            out.put(it.iter().map(|stats| stats.cache_bytes).sum::<u64>());
        }),
    ]
}
