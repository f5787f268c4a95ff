//! The latest verdict of the health checks on each upstream server.

use std::collections::{BTreeMap, HashSet};

use conf::Config;
use serde::{Deserialize, Serialize};
use worker::channel::Verdict;

/// A name that keeps moving to new addresses leaves verdicts behind. Beyond this many, the oldest goes.
const MAX_PER_UPSTREAM: usize = 1024;

/// By upstream, oldest first.
#[derive(Default, Serialize, Deserialize)]
pub struct Verdicts(BTreeMap<String, Vec<Verdict>>);

impl Verdicts {
    pub fn record(&mut self, verdict: Verdict) {
        let known = self.0.entry(verdict.upstream.clone()).or_default();
        known.retain(|earlier| earlier.server != verdict.server);
        if known.len() == MAX_PER_UPSTREAM {
            known.remove(0);
        }
        known.push(verdict);
    }

    /// Those that hold under `config`. Without checks, nothing would ever lift one.
    pub fn under(&self, config: &Config) -> Vec<Verdict> {
        checked(config).filter_map(|upstream| self.0.get(upstream)).flatten().cloned().collect()
    }

    /// Forgets those that do not hold under `config`.
    pub fn prune(&mut self, config: &Config) {
        let checked: HashSet<_> = checked(config).collect();
        self.0.retain(|upstream, _| checked.contains(upstream));
    }
}

fn checked(config: &Config) -> impl Iterator<Item = &String> {
    config.upstreams.iter().filter(|upstream| upstream.health.is_some()).map(|upstream| &upstream.name)
}
