//! The latest result of the active health checks of each backend, which new workers start from.

use std::collections::BTreeMap;

use conf::Config;
use ipc::HealthUpdate;
use serde::{Deserialize, Serialize};

use super::names::ResolvedNames;

/// The most results kept for one upstream, since a name whose addresses keep changing leaves stale ones behind. Beyond
/// this the oldest is dropped, preferably a healthy one.
const MAX_PER_UPSTREAM: usize = 1024;

/// The latest health updates by upstream name, oldest first.
#[derive(Default, Serialize, Deserialize)]
pub struct HealthTable(BTreeMap<String, Vec<HealthUpdate>>);

impl HealthTable {
    pub fn record(&mut self, update: HealthUpdate) {
        let known = self.0.entry(update.upstream.clone()).or_default();
        known.retain(|earlier| earlier.server != update.server);
        if known.len() == MAX_PER_UPSTREAM {
            known.remove(known.iter().position(|earlier| earlier.healthy).unwrap_or(0));
        }
        known.push(update);
    }

    /// Returns the updates that apply to `config`: those for upstreams that have checks, and for addresses that these
    /// still have. No check would ever reverse any other update.
    pub fn valid_for(&self, config: &Config, names: &ResolvedNames) -> Vec<HealthUpdate> {
        let current = |upstream: &conf::Upstream| {
            let (updates, servers) = (self.0.get(&upstream.name)?, names.servers_of(upstream));
            Some(updates.iter().filter(move |it| servers.as_ref().is_none_or(|servers| servers.contains(&it.server))))
        };
        checked(config).filter_map(current).flatten().cloned().collect()
    }

    /// Drops the updates that do not apply to `config`.
    pub fn prune(&mut self, config: &Config, names: &ResolvedNames) {
        let valid = self.valid_for(config, names);
        self.0.clear();
        valid.into_iter().for_each(|update| self.0.entry(update.upstream.clone()).or_default().push(update));
    }
}

fn checked(config: &Config) -> impl Iterator<Item = &conf::Upstream> {
    config.upstreams.iter().filter(|upstream| upstream.health.is_some())
}
