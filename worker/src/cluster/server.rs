//! One address of an upstream.

use std::{cell::Cell, io, rc::Rc};

use conf::Address;
use xxhash_rust::xxh3::xxh3_64;

use super::health::Health;
use crate::{
    net::{Endpoint, Stream},
    runtime::CountGuard,
};

/// The open connections that a protocol keeps to one server. A cluster only stores them.
pub trait ServerPools: 'static {
    fn new(upstream: &conf::Upstream) -> Self;
}

/// One address of an upstream, with its health and load as this worker sees them.
pub struct Server<P> {
    pub endpoint: Endpoint,
    /// The endpoint as text.
    pub label: Rc<str>,
    pub config: &'static conf::UpstreamServer,
    pub health: Health,
    /// The server's index in the config's `servers`. The addresses of one name share it.
    pub(super) entry: usize,
    /// A hash of the address. It is the same in every worker, release and machine, so that balancing and cookies agree.
    pub id: u64,
    pub pools: P,
    /// The running total of smooth weighted round-robin.
    pub(super) current_weight: Cell<i64>,
    /// Whether a task runs the server's health checks.
    pub(super) is_watched: Cell<bool>,
    /// Whether the server's name no longer resolves to this address.
    pub is_removed: Cell<bool>,
    in_flight: Cell<usize>,
}

impl<P: ServerPools> Server<P> {
    pub(super) fn new(upstream: &'static conf::Upstream, entry: usize, endpoint: Endpoint) -> Rc<Self> {
        let label: Rc<str> = endpoint.to_string().into();
        Rc::new(Self {
            id: xxh3_64(label.as_bytes()),
            endpoint,
            label,
            config: &upstream.servers[entry],
            health: Health::new(upstream),
            entry,
            pools: P::new(upstream),
            current_weight: Cell::new(0),
            is_watched: Cell::new(false),
            is_removed: Cell::new(false),
            in_flight: Cell::new(0),
        })
    }

    /// Opens a new connection, bypassing the pools. Has no timeout, so the caller must set one.
    pub fn connect(&self) -> impl Future<Output = io::Result<Stream>> {
        Stream::connect(&self.endpoint)
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight.get()
    }

    /// Returns a key by which servers are preferred. Requests go to those with the lowest.
    pub fn rank(&self) -> impl Ord + use<P> {
        (!self.health.passes_checks(), self.health.is_ejected(), self.config.backup)
    }

    /// Counts a request as in flight for as long as the guard lives.
    pub fn count_in_flight(&self) -> CountGuard<'_> {
        CountGuard::new(&self.in_flight, 1)
    }

    /// Returns the server's host name or IP address, as the config has it.
    pub fn host(&self) -> String {
        match &self.config.address {
            Address::Ip(address) => address.ip().to_string(),
            Address::Name(host, _) => host.clone(),
            Address::Unix(_) => "localhost".into(),
        }
    }
}

/// Counts a stream as in flight on a server for as long as it lives. Unlike `count_in_flight`, it borrows nothing.
pub struct InFlight<P>(Rc<Server<P>>);

impl<P> InFlight<P> {
    pub fn new(server: Rc<Server<P>>) -> Self {
        server.in_flight.update(|count| count + 1);
        Self(server)
    }

    pub fn server(&self) -> &Rc<Server<P>> {
        &self.0
    }
}

impl<P> Drop for InFlight<P> {
    fn drop(&mut self) {
        self.0.in_flight.update(|count| count - 1);
    }
}
