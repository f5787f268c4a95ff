//! The backends that `turnpike drain` has taken out of service.

use std::collections::BTreeSet;

use conf::{Address, Config};
use ipc::ToWorker;
use serde::{Deserialize, Serialize};

use super::names::ResolvedNames;

/// The drained addresses. Each is a socket address, or a host name and port, which stands for all its addresses.
#[derive(Default, Serialize, Deserialize)]
pub struct DrainedServers(pub BTreeSet<String>);

impl DrainedServers {
    pub fn message(&self) -> ToWorker {
        ToWorker::DrainedServers(self.0.iter().cloned().collect())
    }

    /// Forgets the addresses that `config` lacks, so that a backend which is added there later starts in service. One
    /// that an unresolved name may turn out to have is kept.
    pub fn prune(&mut self, config: &Config, names: &ResolvedNames) {
        let may_be = |server: &conf::UpstreamServer, mark: &str| match &server.address {
            Address::Name(host, port) if !names.contains(host) => mark.ends_with(&format!(":{port}")),
            address => names.spellings(address).iter().any(|own| own == mark),
        };
        self.0.retain(|mark| {
            config.upstreams.iter().flat_map(|upstream| &upstream.servers).any(|server| may_be(server, mark))
        });
    }
}
