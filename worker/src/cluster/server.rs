//! One address of an upstream.

use std::{cell::Cell, rc::Rc};

use conf::Address;
use xxhash_rust::xxh3::xxh3_64;

use super::health::Health;
use crate::{
    net::Endpoint,
    runtime::Counted,
    upstream::{h2::Sessions, pool::Pool},
};

pub struct Server {
    pub endpoint: Endpoint,
    /// The endpoint as text.
    pub label: Rc<str>,
    pub config: &'static conf::UpstreamServer,
    pub health: Health,
    /// Its place in `servers`, which the addresses of one name share.
    pub entry: usize,
    /// The same in every worker, release and machine, so that hashes and cookies agree.
    pub id: u64,
    pub pool: Rc<Pool>,
    pub sessions: Sessions,
    /// How far it is behind its share of requests.
    pub credit: Cell<i64>,
    /// Whether a task runs its health checks.
    pub is_watched: Cell<bool>,
    /// Whether its name has stopped resolving to it.
    pub is_gone: Cell<bool>,
    in_flight: Cell<usize>,
}

impl Server {
    pub fn new(upstream: &'static conf::Upstream, entry: usize, endpoint: Endpoint) -> Rc<Self> {
        let label: Rc<str> = endpoint.to_string().into();
        Rc::new(Self {
            id: xxh3_64(label.as_bytes()),
            endpoint,
            label,
            config: &upstream.servers[entry],
            health: Health::new(upstream),
            entry,
            pool: Pool::new(upstream.keepalive),
            sessions: Sessions::new(upstream),
            credit: Cell::new(0),
            is_watched: Cell::new(false),
            is_gone: Cell::new(false),
            in_flight: Cell::new(0),
        })
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight.get()
    }

    /// Requests go to the servers of the lowest rank.
    pub fn rank(&self) -> impl Ord + use<> {
        (!self.health.passes_checks(), self.health.is_resting(), self.config.backup)
    }

    /// Counts a request as in flight for as long as the guard lives.
    pub fn occupy(&self) -> Counted<'_> {
        Counted::new(&self.in_flight, 1)
    }

    /// Its name or IP address, as the config has it.
    pub fn host(&self) -> String {
        match &self.config.address {
            Address::Ip(address) => address.ip().to_string(),
            Address::Name(host, _) => host.clone(),
            Address::Unix(_) => "localhost".into(),
        }
    }

    /// Its host and port, as the config has them.
    pub fn authority(&self) -> String {
        authority(&self.config.address)
    }
}

pub fn authority(address: &Address) -> String {
    match address {
        Address::Unix(_) => "localhost".into(),
        address => address.to_string(),
    }
}
