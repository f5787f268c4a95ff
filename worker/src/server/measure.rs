//! Gathers this worker's counters for the master.

use super::Connections;
use crate::{
    channel::ToMaster,
    master, metrics,
    runtime::{self, Lane},
};

pub fn report(connections: &Connections) {
    let mut snapshot = metrics::take_snapshot(&connections.services.plan.config);
    let vitals = &mut snapshot.vitals;
    vitals.connections = connections.by_state().map(|(state, count)| (state.into(), count as u64)).into();
    vitals.max_connections = connections.max as u64;
    vitals.work.busy_us = runtime::busy_time().as_micros() as u64;
    vitals.lag_us = runtime::lag().as_micros() as u64;
    vitals.queued = Lane::ALL.map(|lane| (lane.name().into(), lane.queued() as u64)).into();
    master::tell(&ToMaster::Snapshot(Box::new(snapshot)));
}
