//! What the worker does about each message from the master.

use std::{os::fd::OwnedFd, time::Duration};

use ipc::{ToMaster, ToWorker};

use super::{Connections, drain::Drain, measure, passwords};
use crate::{
    log::{self, log},
    master,
    phase::{self, Phase},
    runtime, tls,
};

pub async fn listen(connections: &'static Connections, drain: &'static Drain) {
    while let Ok((order, descriptors)) = master::listen().await {
        handle(order, descriptors, connections, drain);
    }
    log!(Error, "the master is gone, so this worker stops");
    drain.begin(Phase::Stopping, connections.worker.prepared.config.server.stop_timeout);
}

pub fn handle(order: ToWorker, descriptors: Vec<OwnedFd>, connections: &'static Connections, drain: &Drain) {
    match order {
        ToWorker::Drain { timeout_ms, hand_over } => {
            drain
                .begin(if hand_over { Phase::HandingOver } else { Phase::Stopping }, Duration::from_millis(timeout_ms));
        }
        ToWorker::Abandon(addresses) => *connections.abandoned.borrow_mut() = addresses,
        ToWorker::Adopt(handed) => connections.adopt_all(handed, descriptors),
        ToWorker::Taken(count) => connections.handover.confirm(count),
        ToWorker::Ping => runtime::start(|| pong(connections)),
        ToWorker::Reopen(path) => log::reopen(&path, descriptors.into_iter().next()),
        ToWorker::Passwords(path) => {
            passwords::update(connections.worker.prepared, path, descriptors.into_iter().next())
        }
        ToWorker::Measure => measure::report(connections),
        ToWorker::Totals(json) => connections.worker.stats.on_totals(json),

        ToWorker::SpoolFile => connections.worker.spool_space.receive_file(descriptors.into_iter().next()),
        ToWorker::Resolved(names) => names.into_iter().for_each(|name| connections.worker.upstreams.inherit(name)),
        ToWorker::Probe => connections.worker.upstreams.probe(),
        ToWorker::HealthUpdates(updates) => {
            updates.into_iter().for_each(|update| connections.worker.upstreams.learn(update))
        }

        ToWorker::Usage(batch) => connections.worker.limiter.on_spent(&batch),
        ToWorker::Leases(leases) => connections.worker.limiter.on_leases(&leases),
        ToWorker::Exhausted(keys) => connections.worker.limiter.on_exhausted(&keys),

        ToWorker::TicketKeys(keys) => tls::tickets::set_keys(&keys),
    }
}

/// The master ends a reload at this answer, so after an order to hand over it waits for the worker to retire.
async fn pong(connections: &Connections) {
    phase::until(|| phase::current() != Phase::HandingOver || phase::is_retired()).await;
    master::send(&ToMaster::Pong);
    measure::report_news(connections);
}
