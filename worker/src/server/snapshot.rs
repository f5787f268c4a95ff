//! Gathers this worker's counters for the master.

use ipc::{ToMaster, metrics::Snapshot};

use super::Connections;
use crate::{
    metrics,
    runtime::{self, Lane},
};

pub fn report(connections: &Connections) {
    connections.worker.master.send(&ToMaster::Snapshot(snapshot(connections)));
}

/// Sends counters that the master has not asked for. This bounds what a crash can lose on a server that nobody scrapes.
pub fn report_unasked(connections: &Connections) {
    if metrics::has_unreported() {
        connections.worker.master.send(&ToMaster::UnaskedSnapshot(snapshot(connections)));
    }
}

fn snapshot(connections: &Connections) -> Box<Snapshot> {
    let worker = connections.worker;
    let mut snapshot = metrics::take_snapshot(&worker.prepared.config);
    let upstreams = worker.upstreams.all.iter();
    snapshot.servers = upstreams.map(|upstream| (upstream.config.name.clone(), upstream.cluster.health())).collect();
    let stats = &mut snapshot.stats;
    stats.connections = connections.by_state().map(|(state, count)| (state.into(), count as u64)).collect();
    stats.max_connections = connections.max as u64;
    stats.work.busy_us = runtime::busy_time().as_micros() as u64;
    stats.lag_us = runtime::lag().as_micros() as u64;
    stats.queued = Lane::ALL.map(|lane| (lane.name().into(), lane.queued() as u64)).into();
    (stats.work.cache_hits, stats.work.cache_misses) = (worker.files.hits.get(), worker.files.misses.get());
    stats.cache_bytes = worker.files.bytes_in_memory();
    Box::new(snapshot)
}
