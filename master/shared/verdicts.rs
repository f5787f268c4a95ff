//! The latest verdict of the health checks on each upstream server.

use std::collections::BTreeMap;

use conf::Config;
use ipc::HealthUpdate;
use serde::{Deserialize, Serialize};

use super::names::Names;

/// A name that keeps moving to new addresses leaves verdicts behind. Beyond this many, the oldest goes, a
/// healthy one first.
const MAX_PER_UPSTREAM: usize = 1024;

/// By upstream, oldest first.
#[derive(Default, Serialize, Deserialize)]
pub struct Verdicts(BTreeMap<String, Vec<HealthUpdate>>);

impl Verdicts {
    pub fn record(&mut self, verdict: HealthUpdate) {
        let known = self.0.entry(verdict.upstream.clone()).or_default();
        known.retain(|earlier| earlier.server != verdict.server);
        if known.len() == MAX_PER_UPSTREAM {
            known.remove(known.iter().position(|earlier| earlier.healthy).unwrap_or(0));
        }
        known.push(verdict);
    }

    /// Those that hold under `config`: on upstreams that have checks, and on addresses that these still have. No
    /// check would ever lift any other.
    pub fn under(&self, config: &Config, names: &Names) -> Vec<HealthUpdate> {
        let current = |upstream: &conf::Upstream| {
            let (verdicts, servers) = (self.0.get(&upstream.name)?, names.servers_of(upstream));
            Some(verdicts.iter().filter(move |it| servers.as_ref().is_none_or(|servers| servers.contains(&it.server))))
        };
        checked(config).filter_map(current).flatten().cloned().collect()
    }

    /// Forgets those that do not hold under `config`.
    pub fn prune(&mut self, config: &Config, names: &Names) {
        let holding = self.under(config, names);
        self.0.clear();
        holding.into_iter().for_each(|verdict| self.0.entry(verdict.upstream.clone()).or_default().push(verdict));
    }
}

fn checked(config: &Config) -> impl Iterator<Item = &conf::Upstream> {
    config.upstreams.iter().filter(|upstream| upstream.health.is_some())
}
