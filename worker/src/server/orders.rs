//! What the worker does about each message from the master.

use std::{os::fd::OwnedFd, time::Duration};

use super::{Connections, drain::Drain, measure, passwords};
use crate::{
    channel::{ToMaster, ToWorker},
    log::{self, log},
    master,
    net::tls,
    phase::{self, Phase},
    runtime,
};

pub async fn listen(connections: &'static Connections, drain: &'static Drain) {
    while let Ok((order, descriptors)) = master::listen().await {
        obey(order, descriptors, connections, drain);
    }
    log!(Error, "the master is gone, so this worker stops");
    drain.begin(Phase::Stopping, connections.services.plan.config.server.stop_timeout);
}

pub fn obey(order: ToWorker, descriptors: Vec<OwnedFd>, connections: &'static Connections, drain: &Drain) {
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
        ToWorker::Passwords(path) => passwords::update(connections.services.plan, path, descriptors.into_iter().next()),
        ToWorker::Measure => measure::report(connections),
        ToWorker::Totals(json) => connections.services.inquiry.hear(json),

        ToWorker::SpoolFile => connections.services.spool_space.receive_file(descriptors.into_iter().next()),
        ToWorker::Resolved(names) => names.into_iter().for_each(|name| connections.services.upstreams.inherit(name)),
        ToWorker::Probe => connections.services.upstreams.probe(),
        ToWorker::Verdicts(verdicts) => {
            verdicts.into_iter().for_each(|verdict| connections.services.upstreams.learn(verdict))
        }

        ToWorker::Spent(batch) => connections.services.limiter.on_spent(&batch),
        ToWorker::Leases(leases) => connections.services.limiter.on_leases(&leases),
        ToWorker::Exhausted(keys) => connections.services.limiter.on_exhausted(&keys),

        ToWorker::TicketKeys(keys) => tls::tickets::set_keys(&keys),
    }
}

/// The master ends a reload at this answer, so after an order to hand over it waits for the worker to retire.
async fn pong(connections: &Connections) {
    phase::until(|| phase::current() != Phase::HandingOver || phase::is_retired()).await;
    master::tell(&ToMaster::Pong);
    measure::report_news(connections);
}
