//! The servers of each upstream: their addresses, their health, and which one gets a request.

mod balance;
pub mod health;
mod names;
pub mod server;
pub mod tries;

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
};

use conf::Address;
use foldhash::HashMap;
use ipc::{HealthUpdate, Resolved, metrics::ServerHealth};

use crate::{
    cluster::names::Resolver,
    lifecycle::Lifecycle,
    master::MasterLink,
    metrics::{self, UpstreamMeter},
    net::{DescriptorQueue, Endpoint},
    prepare::Prepared,
    runtime::{self, Event},
    upstream::{background::Background, probe},
};

pub use server::Server;

/// All upstreams of a config, by their index in it.
pub struct Upstreams {
    pub all: Vec<Upstream>,
    resolver: Rc<Resolver>,
    /// The indices of those with health checks, by name.
    checked: HashMap<&'static str, usize>,
    probing: Cell<bool>,
}

impl Upstreams {
    pub fn new(
        prepared: &'static Prepared,
        lifecycle: &'static Lifecycle,
        master: &'static MasterLink,
        descriptors: &'static DescriptorQueue,
    ) -> Self {
        let resolver = Rc::new(Resolver::new(&prepared.config));
        let configs = prepared.config.upstreams.iter().enumerate();
        let all = configs
            .clone()
            .map(|(index, _)| Upstream::new(prepared, index, Rc::clone(&resolver), lifecycle, master, descriptors))
            .collect();
        let checked = configs.filter(|(_, config)| config.health.is_some());
        let checked = checked.map(|(index, config)| (config.name.as_str(), index)).collect();
        Self { all, resolver, checked, probing: Cell::new(false) }
    }

    /// Starts looking names up.
    pub fn start(&'static self) {
        self.resolver.start(&self.all);
    }

    /// Takes the addresses that an earlier worker has found for a name.
    pub fn inherit(&self, resolved: Resolved) {
        self.resolver.inherit(resolved, &self.all);
    }

    /// Makes this the worker that runs the active health checks, until it drains.
    pub fn probe(&'static self) {
        if !self.probing.replace(true) {
            for upstream in &self.all {
                if let Some(health) = &upstream.config.health {
                    runtime::spawn(probe::run(upstream, health));
                }
            }
        }
    }

    /// Takes in what some worker's health checks have found.
    pub fn learn(&self, update: HealthUpdate) {
        if let Some(&index) = self.checked.get(update.upstream.as_str()) {
            self.all[index].learn(&update);
        }
    }

    /// Waits for the scripts that work on after their response. No new request may begin meanwhile.
    pub async fn background_ended(&self) {
        for upstream in &self.all {
            upstream.background.idle().await;
        }
    }

    pub fn close_idle(&self) {
        for server in self.all.iter().flat_map(Upstream::servers) {
            server.pool.clear();
            server.sessions.keep_idle(0);
        }
    }
}

/// A group of servers that answer alike. All its state is this worker's own.
pub struct Upstream {
    pub config: &'static conf::Upstream,
    pub prepared: &'static Prepared,
    pub lifecycle: &'static Lifecycle,
    pub master: &'static MasterLink,
    pub descriptors: &'static DescriptorQueue,
    pub index: usize,
    pub background: Rc<Background>,
    pub servers: RefCell<Vec<Rc<Server>>>,
    resolver: Rc<Resolver>,
    /// How many of its names wait for their first look-up.
    pub unresolved: Cell<usize>,
    /// Notified when `servers` or `unresolved` changes.
    pub resolved: Event,
    /// Verdicts on addresses that this worker has not found yet.
    early_updates: RefCell<Vec<HealthUpdate>>,
}

impl Upstream {
    const MAX_EARLY_UPDATES: usize = 1024;

    fn new(
        prepared: &'static Prepared,
        index: usize,
        resolver: Rc<Resolver>,
        lifecycle: &'static Lifecycle,
        master: &'static MasterLink,
        descriptors: &'static DescriptorQueue,
    ) -> Self {
        let config = &prepared.config.upstreams[index];
        let servers = config.servers.iter().enumerate().filter_map(|(entry, server)| match &server.address {
            Address::Ip(address) => Some(Server::new(config, entry, Endpoint::Tcp(*address))),
            Address::Unix(path) => Some(Server::new(config, entry, Endpoint::Unix(path.clone()))),
            Address::Name(..) => None,
        });
        let servers: Vec<_> = servers.collect();
        Self {
            config,
            prepared,
            lifecycle,
            master,
            descriptors,
            index,
            background: Rc::default(),
            resolver,
            unresolved: Cell::new(config.servers.len() - servers.len()),
            servers: RefCell::new(servers),
            resolved: Event::default(),
            early_updates: RefCell::default(),
        }
    }

    /// One for each address.
    pub fn servers(&self) -> Vec<Rc<Server>> {
        self.servers.borrow().clone()
    }

    pub fn meter(&self) -> UpstreamMeter {
        metrics::upstream(self.index)
    }

    pub fn health(&self) -> Vec<ServerHealth> {
        let health = |server: &Rc<Server>| ServerHealth {
            address: server.label.to_string(),
            in_flight: server.in_flight() as u64,
            ..server.health.report()
        };
        self.servers.borrow().iter().map(health).chain(self.unresolvable()).collect()
    }

    /// What to send as Host where no client has named one.
    pub fn default_host(&self) -> String {
        self.config.servers.first().map(|server| server::authority(&server.address)).unwrap_or_default()
    }

    pub fn learn(&self, update: &HealthUpdate) {
        let servers = self.servers.borrow();
        let mut concerned = servers.iter().filter(|server| *server.label == update.server).peekable();
        let mut early = self.early_updates.borrow_mut();
        early.retain(|other| other.server != update.server);
        if concerned.peek().is_none() && early.len() < Self::MAX_EARLY_UPDATES {
            early.push(update.clone());
        }
        concerned.for_each(|server| server.health.learn(update));
    }

    /// Makes these the addresses of one entry of `servers`. Those that stay keep their state.
    fn set_addresses(&self, entry: usize, mut endpoints: Vec<Endpoint>) {
        let mut servers = self.servers.borrow_mut();
        let gone = servers.extract_if(.., |server| server.entry == entry && !endpoints.contains(&server.endpoint));
        gone.for_each(|server| server.is_gone.set(true));
        endpoints
            .retain(|endpoint| !servers.iter().any(|server| server.entry == entry && server.endpoint == *endpoint));
        servers.extend(endpoints.into_iter().map(|endpoint| Server::new(self.config, entry, endpoint)));
        drop(servers);
        self.early_updates.take().iter().for_each(|update| self.learn(update));
        self.resolved.notify();
    }
}
