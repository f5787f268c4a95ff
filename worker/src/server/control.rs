//! Handles the messages from the master.

use std::{os::fd::OwnedFd, time::Duration};

use ipc::{ToMaster, ToWorker, cache::CacheOrder};

use super::{Connections, certificates, drain::Drain, snapshot, watched};
use crate::{
    lifecycle::Phase,
    log::{self, log},
    runtime,
};

pub async fn listen(connections: &'static Connections, drain: &'static Drain) {
    while let Ok((message, descriptors)) = connections.worker.master.receive().await {
        handle(message, descriptors, connections, drain);
    }
    log!(Error, "the master is gone, so this worker stops");
    drain.begin(Phase::Stopping, connections.worker.prepared.config.server.stop_timeout);
}

pub fn handle(message: ToWorker, descriptors: Vec<OwnedFd>, connections: &'static Connections, drain: &Drain) {
    let worker = connections.worker;
    match message {
        ToWorker::Drain { timeout_ms, hand_over } => {
            drain
                .begin(if hand_over { Phase::HandingOver } else { Phase::Stopping }, Duration::from_millis(timeout_ms));
        }
        ToWorker::Abandon(addresses) => *connections.abandoned.borrow_mut() = addresses,
        ToWorker::Adopt(handed) => connections.adopt_all(handed, descriptors),
        ToWorker::Taken(count) => connections.handover.confirm(count),
        ToWorker::Flows(message) => connections.on_flow_message(message, descriptors),
        ToWorker::Ping => runtime::start(|| pong(connections)),
        ToWorker::Reopen(path) => log::reopen(&path, descriptors.into_iter().next()),
        ToWorker::FileChanged(change) => watched::update(worker, change, descriptors.into_iter().next()),
        ToWorker::ReportStats => snapshot::report(connections),
        ToWorker::Totals(json) => worker.stats.on_totals(json),

        ToWorker::Cache(CacheOrder::Link) => descriptors.into_iter().for_each(|socket| worker.responses.attach(socket)),
        ToWorker::Cache(CacheOrder::Purge(id, purges)) => runtime::spawn(async move {
            worker.master.send(&ToMaster::Purged(id, worker.responses.purge(purges).await));
        }),

        ToWorker::SpoolFile => worker.spool_space.receive_file(descriptors.into_iter().next()),
        ToWorker::Resolved(names) => names.into_iter().for_each(|name| worker.upstreams.clusters.inherit(name)),
        ToWorker::DrainedServers(addresses) => worker.upstreams.clusters.set_drained(addresses),
        ToWorker::RunHealthChecks => worker.upstreams.probe(),
        ToWorker::HealthUpdates(updates) => {
            updates.into_iter().for_each(|update| worker.upstreams.clusters.apply_update(update))
        }

        ToWorker::Usage(batch) => worker.limiter.on_usage(&batch),
        ToWorker::Leases(leases) => worker.limiter.on_leases(&leases),
        ToWorker::Exhausted(keys) => worker.limiter.on_exhausted(&keys),
        ToWorker::Permits(update) => worker.permits.on_update(update),

        ToWorker::TicketKeys(keys) => worker.prepared.tls.ticket_keys.set(&keys),
        ToWorker::Certificates(updates) => certificates::update(worker, updates),
    }
}

/// Answers a ping. The master ends a reload at this answer, so a worker that hands over waits until it has retired.
async fn pong(connections: &Connections) {
    let lifecycle = connections.worker.lifecycle;
    lifecycle.until(|| lifecycle.phase() != Phase::HandingOver || lifecycle.is_retired()).await;
    connections.worker.master.send(&ToMaster::Pong);
    snapshot::report_unasked(connections);
}
