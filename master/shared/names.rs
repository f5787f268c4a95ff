//! The latest addresses of each upstream host name, so that a new worker need not wait for DNS.

use std::{
    collections::{BTreeMap, HashSet},
    net::SocketAddr,
};

use conf::{Address, Config, Upstream};
use ipc::Resolved;
use serde::{Deserialize, Serialize};

/// The resolved addresses by host name. Their port is zero.
#[derive(Default, Serialize, Deserialize)]
pub struct ResolvedNames(BTreeMap<String, Vec<SocketAddr>>);

impl ResolvedNames {
    pub fn record(&mut self, Resolved { host, addresses }: Resolved) {
        self.0.insert(host, addresses);
    }

    pub fn all(&self) -> Vec<Resolved> {
        self.0.iter().map(|(host, addresses)| Resolved { host: host.clone(), addresses: addresses.clone() }).collect()
    }

    /// Forgets the names that `config` does not use.
    pub fn prune(&mut self, config: &Config) {
        let servers = config.upstreams.iter().flat_map(|upstream| &upstream.servers);
        let used: HashSet<_> = servers
            .filter_map(|server| match &server.address {
                Address::Name(host, _) => Some(host),
                _ => None,
            })
            .collect();
        self.0.retain(|host, _| used.contains(host));
    }

    pub fn contains(&self, host: &str) -> bool {
        self.0.contains_key(host)
    }

    /// Returns a backend's address as the config has it, followed by those that it has resolved to.
    pub fn spellings(&self, address: &Address) -> Vec<String> {
        let resolved = if let Address::Name(host, port) = address { self.resolve(host, *port) } else { None };
        [address.to_string()].into_iter().chain(resolved.into_iter().flatten()).collect()
    }

    fn resolve(&self, host: &str, port: u16) -> Option<impl Iterator<Item = String>> {
        Some(self.0.get(host)?.iter().copied().map(move |mut address| {
            address.set_port(port);
            address.to_string()
        }))
    }

    /// Returns an upstream's addresses, formatted as in health updates. Returns `None` if one of its names is
    /// unresolved.
    pub fn servers_of(&self, upstream: &Upstream) -> Option<HashSet<String>> {
        let mut servers = HashSet::new();
        for server in &upstream.servers {
            match &server.address {
                Address::Name(host, port) => servers.extend(self.resolve(host, *port)?),
                address => _ = servers.insert(address.to_string()),
            }
        }
        Some(servers)
    }
}
