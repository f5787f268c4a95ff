//! What the workers have in common. The master keeps it, so it outlives them, reloads and upgrades.

mod ledger;
mod names;
mod tickets;
mod verdicts;

use conf::Config;
use ipc::{ToWorker, gcra::Gcra};
use serde::{Deserialize, Serialize};

use self::{ledger::Ledger, names::Names, tickets::TicketKeys, verdicts::Verdicts};
use crate::supervisor::Time;

/// Entries in one message, so that a worker's loop never spends long on one.
const BATCH: usize = 1024;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Shared {
    pub names: Names,
    pub verdicts: Verdicts,
    pub debts: Gcra,
    pub tickets: TicketKeys,
    pub ledger: Ledger,
}

impl Shared {
    /// What a new worker on `config` must know, the most pressing first.
    pub fn greeting(&self, config: &Config, now: Time) -> Vec<ToWorker> {
        let keys = has_tls(config).then(|| self.tickets.message());
        let (verdicts, debts) =
            (self.verdicts.under(config, &self.names), self.debts.outstanding(now.as_micros() as u64));
        keys.into_iter()
            .chain(self.names.all().chunks(BATCH).map(|batch| ToWorker::Resolved(batch.into())))
            .chain(verdicts.chunks(BATCH).map(|batch| ToWorker::HealthUpdates(batch.into())))
            .chain(debts.chunks(BATCH).map(|batch| ToWorker::Usage(batch.into())))
            .collect()
    }

    /// Forgets what is known of the upstreams that `config` no longer has.
    pub fn prune_upstreams(&mut self, config: &Config) {
        self.names.prune(config);
        self.verdicts.prune(config, &self.names);
    }
}

/// Whether workers on `config` need ticket keys.
pub fn has_tls(config: &Config) -> bool {
    config.sites.iter().any(|site| site.tls.is_some())
}
