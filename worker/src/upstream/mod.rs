//! The servers behind the proxy: which one gets a request, how it is reached, and when another is tried.

mod alpn;
mod background;
mod balance;
mod exchange;
mod fastcgi;
mod fetch;
mod h1;
mod h2;
mod health;
mod link;
mod names;
mod pinned;
mod pool;
mod probe;
mod server;
mod tries;

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
};

use background::Background;
use conf::Address;
pub use exchange::{Attempt, Conversation, Fault, Unanswered};
pub use fetch::Fetch;
use foldhash::HashMap;
pub use link::{Answer, Head, MAX_INTERIM, too_many_interim};
use names::Resolver;
pub use server::Server;

use crate::{
    Plan,
    channel::{Resolved, Verdict},
    metrics::{self, ServerHealth, UpstreamMeter},
    net::Endpoint,
    runtime::{self, Event},
};

/// All upstreams of a config, by their index in it.
pub struct Upstreams {
    pub all: Vec<Upstream>,
    resolver: Rc<Resolver>,
    /// The indices of those with health checks, by name.
    checked: HashMap<&'static str, usize>,
    probing: Cell<bool>,
}

impl Upstreams {
    pub fn new(plan: &'static Plan) -> Self {
        let resolver = Rc::new(Resolver::new(&plan.config));
        let configs = plan.config.upstreams.iter().enumerate();
        let all = configs.clone().map(|(index, _)| Upstream::new(plan, index, Rc::clone(&resolver))).collect();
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
    pub fn learn(&self, verdict: Verdict) {
        if let Some(&index) = self.checked.get(verdict.upstream.as_str()) {
            self.all[index].learn(&verdict);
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
    plan: &'static Plan,
    index: usize,
    background: Rc<Background>,
    servers: RefCell<Vec<Rc<Server>>>,
    resolver: Rc<Resolver>,
    /// How many of its names wait for their first look-up.
    unresolved: Cell<usize>,
    /// Notified when `servers` or `unresolved` changes.
    resolved: Event,
    /// Verdicts on addresses that this worker has not found yet.
    early_verdicts: RefCell<Vec<Verdict>>,
}

impl Upstream {
    const MAX_EARLY_VERDICTS: usize = 1024;

    fn new(plan: &'static Plan, index: usize, resolver: Rc<Resolver>) -> Self {
        let config = &plan.config.upstreams[index];
        let servers = config.servers.iter().enumerate().filter_map(|(entry, server)| match &server.address {
            Address::Ip(address) => Some(Server::new(config, entry, Endpoint::Tcp(*address))),
            Address::Unix(path) => Some(Server::new(config, entry, Endpoint::Unix(path.clone()))),
            Address::Name(..) => None,
        });
        let servers: Vec<_> = servers.collect();
        Self {
            config,
            plan,
            index,
            background: Rc::default(),
            resolver,
            unresolved: Cell::new(config.servers.len() - servers.len()),
            servers: RefCell::new(servers),
            resolved: Event::default(),
            early_verdicts: RefCell::default(),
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

    fn learn(&self, verdict: &Verdict) {
        let servers = self.servers.borrow();
        let mut concerned = servers.iter().filter(|server| *server.label == verdict.server).peekable();
        let mut early = self.early_verdicts.borrow_mut();
        early.retain(|other| other.server != verdict.server);
        if concerned.peek().is_none() && early.len() < Self::MAX_EARLY_VERDICTS {
            early.push(verdict.clone());
        }
        concerned.for_each(|server| server.health.learn(verdict));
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
        self.early_verdicts.take().iter().for_each(|verdict| self.learn(verdict));
        self.resolved.notify();
    }
}
