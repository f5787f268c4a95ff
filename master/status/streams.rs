//! The table of TCP and UDP streams.

use ipc::metrics::Totals;

use super::format::{size, table};

pub fn render(totals: &Totals) -> String {
    let rows = totals.streams.iter().map(|(name, traffic)| {
        [
            name.clone(),
            totals.open_sessions(name).to_string(),
            traffic.responses(..).to_string(),
            traffic.responses(400..500).to_string(),
            traffic.responses(500..).to_string(),
            size(traffic.received),
            size(traffic.sent),
        ]
    });
    table(["STREAM", "OPEN", "ENDED", "REFUSED", "FAILED", "RECEIVED", "SENT"], 1, rows)
}
