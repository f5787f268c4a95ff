//! Takes servers out of service and back, as `turnpike drain` and `turnpike undrain` order.
//!
//! A drained server is never picked. The master learns from each worker's `in_flight` when its last request has ended.

use std::cell::RefCell;

use foldhash::HashSet;

use super::{Clusters, Server, ServerPools};

/// The addresses that are drained. A host name and port stands for all its addresses, also for those of later lookups.
#[derive(Default)]
pub struct DrainMarks(RefCell<HashSet<String>>);

impl DrainMarks {
    pub fn contains(&self, address: &str) -> bool {
        self.0.borrow().contains(address)
    }

    /// Brings a server in line with the marks.
    pub fn apply<P: ServerPools>(&self, server: &Server<P>) {
        let is_drained = self.contains(&server.label) || server.name().is_some_and(|name| self.contains(&name));
        match (server.is_drained.replace(is_drained), is_drained) {
            (false, true) => server.pools.close_idle(),
            (true, false) => server.health.on_undrained(),
            _ => {}
        }
    }
}

impl<P: ServerPools> Clusters<P> {
    /// Replaces the set of drained addresses.
    pub fn set_drained(&self, addresses: Vec<String>) {
        self.marks.0.replace(addresses.into_iter().collect());
        for cluster in &self.all {
            cluster.servers.borrow().iter().for_each(|server| self.marks.apply(server));
        }
    }
}
