//! The state that workers have in common. The master keeps it, so it survives crashes, reloads and upgrades.

mod certificates;
mod drained;
mod health;
mod metrics;
mod names;
mod permits;
mod tickets;

use conf::Config;
use ipc::{Time, ToWorker, gcra::Gcra, metrics::StoreStats};
use serde::{Deserialize, Serialize};

use self::{
    certificates::ManagedCertificates, drained::DrainedServers, health::HealthTable, metrics::MetricsStore,
    names::ResolvedNames, permits::PermitTable, tickets::TicketKeys,
};

/// The most entries in one message, so that a worker's loop never spends long on one.
const BATCH: usize = 1024;

/// The state that all workers share through the master.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SharedState {
    pub names: ResolvedNames,
    #[serde(rename = "verdicts")]
    pub health: HealthTable,
    pub drained: DrainedServers,
    #[serde(rename = "debts")]
    pub rate_limits: Gcra,
    pub permits: PermitTable,
    pub tickets: TicketKeys,
    /// The cache helper's latest report, with the evictions of all helpers so far.
    pub response_cache: StoreStats,
    pub certificates: ManagedCertificates,
    #[serde(rename = "ledger")]
    pub metrics: MetricsStore,
}

impl SharedState {
    /// Returns the messages that a new worker on `config` starts with, the most urgent first.
    pub fn initial_messages(&self, config: &Config, now: Time) -> Vec<ToWorker> {
        let keys = has_tls(config).then(|| self.tickets.message());
        let (health, rate_limits) =
            (self.health.valid_for(config, &self.names), self.rate_limits.outstanding(now.as_micros()));
        keys.into_iter()
            .chain((!self.drained.0.is_empty()).then(|| self.drained.message()))
            .chain(
                self.certificates.updates_for(config).chunks(BATCH).map(|batch| ToWorker::Certificates(batch.into())),
            )
            .chain(self.names.all().chunks(BATCH).map(|batch| ToWorker::Resolved(batch.into())))
            .chain(health.chunks(BATCH).map(|batch| ToWorker::HealthUpdates(batch.into())))
            .chain(rate_limits.chunks(BATCH).map(|batch| ToWorker::Usage(batch.into())))
            .collect()
    }

    /// Forgets what is known of the upstreams that `config` no longer has.
    pub fn prune_upstreams(&mut self, config: &Config) {
        self.names.prune(config);
        self.health.prune(config, &self.names);
        self.drained.prune(config, &self.names);
    }
}

/// Whether workers on `config` need ticket keys.
pub fn has_tls(config: &Config) -> bool {
    config.sites.iter().any(|site| site.tls.is_some())
}
