//! One address of an upstream.

use std::{cell::Cell, io, rc::Rc};

use aws_lc_rs::hmac;
use conf::Address;
use ipc::metrics::{OutOfService, ServerHealth, ServerState};
use xxhash_rust::xxh3::xxh3_64;

use super::health::Health;
use crate::{
    net::{Endpoint, Stream},
    runtime::CountGuard,
};

/// The open connections that a protocol keeps to one server. A cluster only stores them.
pub trait ServerPools: 'static {
    fn new(upstream: &conf::Upstream) -> Self;

    /// Closes the connections that carry no request.
    fn close_idle(&self) {}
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
    /// A hash of the address. It is the same in every worker, release and machine, so that their balancing agrees.
    pub id: u64,
    /// The value of the sticky cookie: an HMAC of the address under `sticky_key`, or without that, `id`.
    pub cookie: u64,
    pub pools: P,
    /// The running total of smooth weighted round-robin.
    pub(super) current_weight: Cell<i64>,
    /// Whether a task runs the server's health checks.
    pub(super) is_watched: Cell<bool>,
    /// Whether the server's name no longer resolves to this address.
    pub is_removed: Cell<bool>,
    /// Whether `turnpike drain` has taken the server out of service.
    pub(super) is_drained: Cell<bool>,
    in_flight: Cell<usize>,
}

impl<P: ServerPools> Server<P> {
    pub(super) fn new(upstream: &'static conf::Upstream, entry: usize, endpoint: Endpoint) -> Rc<Self> {
        let label: Rc<str> = endpoint.to_string().into();
        let id = xxh3_64(label.as_bytes());
        Rc::new(Self {
            id,
            cookie: upstream.sticky_key.as_ref().map_or(id, |key| keyed_hash(key, &label)),
            endpoint,
            label,
            config: &upstream.servers[entry],
            health: Health::new(upstream),
            entry,
            pools: P::new(upstream),
            current_weight: Cell::new(0),
            is_watched: Cell::new(false),
            is_removed: Cell::new(false),
            is_drained: Cell::new(false),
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

    /// Whether the server may be sent anything. Unlike an unhealthy server, one that is `down` or drained is not even
    /// the last resort.
    pub fn is_in_service(&self) -> bool {
        !self.config.down && !self.is_drained.get()
    }

    /// Returns a key that is lower for a healthier server.
    pub(super) fn health_rank(&self) -> (bool, bool) {
        (!self.health.passes_checks(), self.health.is_ejected())
    }

    /// Returns a key by which servers are preferred. Requests go to those with the lowest.
    pub fn rank(&self) -> impl Ord + use<P> {
        (self.health_rank(), self.config.backup)
    }

    /// Counts a request as in flight for as long as the guard lives. Take it before the first wait after `pick`, or
    /// `turnpike drain` could return while the request is still on its way.
    pub fn count_in_flight(&self) -> CountGuard<'_> {
        CountGuard::new(&self.in_flight, 1)
    }

    /// Returns the server's entry for the status page.
    pub(super) fn report(&self) -> ServerHealth {
        let (address, in_flight) = (self.label.to_string(), self.in_flight() as u64);
        let report = ServerHealth { address, name: self.name(), in_flight, ..self.health.report() };
        let out_of_service = match (self.config.down, self.is_drained.get()) {
            (true, _) => Some(OutOfService::Down),
            (false, true) => Some(OutOfService::Drained),
            (false, false) => return report,
        };
        ServerHealth { out_of_service, up: false, state: ServerState::Down, ..report }
    }

    /// Returns the host name and port that the config has, unless it has the address itself.
    pub fn name(&self) -> Option<String> {
        matches!(self.config.address, Address::Name(..)).then(|| self.config.address.to_string())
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

/// Returns the first 64 bits of the HMAC-SHA256 of `text`.
fn keyed_hash(key: &str, text: &str) -> u64 {
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes()), text.as_bytes());
    u64::from_be_bytes(*tag.as_ref().first_chunk().expect("SHA-256 gives 32 bytes"))
}

/// Counts a stream or a script as in flight on a server for as long as it lives. Unlike `count_in_flight`, it borrows nothing.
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
