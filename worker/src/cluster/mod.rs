//! The servers of each upstream: their addresses, their health, and load balancing. Nothing here knows a protocol.
//!
//! The type parameter `P` is the protocol's pools of connections to one server. For HTTP that is `upstream::Pools`.

mod balance;
mod drain;
mod health;
mod names;
mod probe;
mod removed;
mod server;
#[cfg(test)]
pub mod tests;
mod tries;

use std::{
    cell::{Cell, RefCell},
    fmt,
    rc::Rc,
};

use conf::{Address, Config};
use foldhash::HashMap;
use ipc::{HealthUpdate, Resolved, metrics::ServerHealth};

use self::{drain::DrainMarks, names::Resolver, removed::RemovedServers};
use crate::{lifecycle::Lifecycle, master::MasterLink, net::Endpoint, runtime::Event};

pub use removed::FormerServer;
pub use server::{InFlight, Server, ServerPools};
pub use tries::Tries;

/// The clusters of all upstreams, in the order of `Config::upstreams`.
pub struct Clusters<P> {
    pub all: Vec<Cluster<P>>,
    resolver: Rc<Resolver>,
    marks: Rc<DrainMarks>,
    /// The index of each cluster that has health checks, by its name.
    checked: HashMap<&'static str, usize>,
}

impl<P: ServerPools> Clusters<P> {
    pub fn new(config: &'static Config, lifecycle: &'static Lifecycle, master: &'static MasterLink) -> Self {
        let resolver = Rc::new(Resolver::new(config));
        let marks = Rc::<DrainMarks>::default();
        let configs = config.upstreams.iter().enumerate();
        let all = configs
            .clone()
            .map(|(_, config)| Cluster::new(config, Rc::clone(&resolver), Rc::clone(&marks), lifecycle, master))
            .collect();
        let checked = configs.filter(|(_, config)| config.health.is_some());
        let checked = checked.map(|(index, config)| (config.name.as_str(), index)).collect();
        Self { all, resolver, marks, checked }
    }

    /// Starts resolving host names.
    pub fn start(&'static self) {
        self.resolver.start(&self.all);
    }

    /// Adopts the addresses that an earlier worker has resolved for a name.
    pub fn inherit(&self, resolved: Resolved) {
        self.resolver.inherit(resolved, &self.all);
    }

    /// Applies a health check result from another worker.
    pub fn apply_update(&self, update: HealthUpdate) {
        if let Some(&index) = self.checked.get(update.upstream.as_str()) {
            self.all[index].apply_update(&update);
        }
    }
}

/// The servers of one upstream. All its state is this worker's own.
pub struct Cluster<P> {
    pub config: &'static conf::Upstream,
    lifecycle: &'static Lifecycle,
    master: &'static MasterLink,
    servers: RefCell<Vec<Rc<Server<P>>>>,
    pub removed: RemovedServers<P>,
    resolver: Rc<Resolver>,
    marks: Rc<DrainMarks>,
    /// How many of the host names are waiting for their first lookup.
    unresolved: Cell<usize>,
    /// Notified when `servers` or `unresolved` changes.
    resolved: Event,
    /// Health updates for addresses that this worker has not resolved yet.
    early_updates: RefCell<Vec<HealthUpdate>>,
}

impl<P: ServerPools> Cluster<P> {
    const MAX_EARLY_UPDATES: usize = 1024;

    fn new(
        config: &'static conf::Upstream,
        resolver: Rc<Resolver>,
        marks: Rc<DrainMarks>,
        lifecycle: &'static Lifecycle,
        master: &'static MasterLink,
    ) -> Self {
        let servers = config.servers.iter().enumerate().filter_map(|(entry, server)| match &server.address {
            Address::Ip(address) => Some(Server::new(config, entry, Endpoint::Tcp(*address))),
            Address::Unix(path) => Some(Server::new(config, entry, Endpoint::Unix(path.clone()))),
            Address::Name(..) => None,
        });
        let servers: Vec<_> = servers.collect();
        Self {
            config,
            lifecycle,
            master,
            resolver,
            marks,
            unresolved: Cell::new(config.servers.len() - servers.len()),
            servers: RefCell::new(servers),
            removed: RemovedServers::new(),
            resolved: Event::default(),
            early_updates: RefCell::default(),
        }
    }

    /// Returns the first result that `look` finds among the servers.
    pub fn find_map<T>(&self, look: impl FnMut(&Rc<Server<P>>) -> Option<T>) -> Option<T> {
        self.servers.borrow().iter().find_map(look)
    }

    /// Returns the servers, one for each address.
    pub fn servers(&self) -> Vec<Rc<Server<P>>> {
        self.servers.borrow().clone()
    }

    /// Whether some host names are still waiting for their first lookup.
    pub fn has_pending_names(&self) -> bool {
        self.unresolved.get() > 0
    }

    /// Whether there are servers, and the operator has taken them all out of service.
    pub fn is_out_of_service(&self) -> bool {
        let servers = self.servers.borrow();
        !servers.is_empty() && !servers.iter().any(|server| server.is_in_service())
    }

    /// Names a server for the log.
    pub fn describe(&self, server: &Server<P>) -> impl fmt::Display {
        fmt::from_fn(|f| match (&self.config.name, &*server.label) {
            (name, label) if name == label => write!(f, "upstream {name}"),
            (name, label) => write!(f, "upstream {name} at {label}"),
        })
    }

    /// Returns each server's entry for the status page.
    pub fn health(&self) -> Vec<ServerHealth> {
        let mut entries = self.servers.borrow().iter().map(|it| it.report()).chain(self.unresolvable()).collect();
        self.removed.report(&mut entries);
        entries
    }

    fn apply_update(&self, update: &HealthUpdate) {
        let servers = self.servers.borrow();
        let mut concerned = servers.iter().filter(|server| *server.label == update.server).peekable();
        let mut early = self.early_updates.borrow_mut();
        early.retain(|other| other.server != update.server);
        if concerned.peek().is_none() && early.len() < Self::MAX_EARLY_UPDATES {
            early.push(update.clone());
        }
        concerned.for_each(|server| server.health.apply_update(update));
    }

    /// Replaces the addresses of one entry of the config's `servers`. Addresses that stay keep their health and pools.
    fn set_addresses(&self, entry: usize, mut endpoints: Vec<Endpoint>) {
        let mut servers = self.servers.borrow_mut();
        let gone = servers.extract_if(.., |server| server.entry == entry && !endpoints.contains(&server.endpoint));
        gone.for_each(|server| self.removed.add(&server));
        endpoints
            .retain(|endpoint| !servers.iter().any(|server| server.entry == entry && server.endpoint == *endpoint));
        let added = endpoints.into_iter().map(|endpoint| Server::new(self.config, entry, endpoint));
        servers.extend(added.inspect(|server| self.marks.apply(server)));
        drop(servers);
        self.early_updates.take().iter().for_each(|update| self.apply_update(update));
        self.resolved.notify();
    }
}
