//! The metrics of TCP and UDP streams.

use ipc::metrics::Totals;

use super::format::{Blocks, Samples, counter, gauge, label};

pub fn streams(totals: &Totals) -> Vec<Blocks<'_>> {
    let all = || totals.streams.iter().map(|(name, traffic)| (label("stream", name), traffic));
    let open = totals.streams.keys().map(|name| (label("stream", name), totals.open_sessions(name)));
    vec![
        gauge("stream_open_sessions", "Open TCP connections and UDP flows.", open, Samples::put),
        counter("stream_sessions_total", "Connections and flows that have ended.", all(), Samples::statuses),
        counter("stream_received_bytes_total", "Bytes from clients.", all(), |out, it| out.put(it.received)),
        counter("stream_sent_bytes_total", "Bytes to clients.", all(), |out, it| out.put(it.sent)),
    ]
}
