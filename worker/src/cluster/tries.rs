//! The servers that one request has tried, and which others it may still try.

use std::{rc::Rc, time::Duration};

use conf::Timeouts;

use super::{Server, ServerPools};
use crate::net::Endpoint;

/// The retry budget of one request.
pub struct Tries<P> {
    left: u32,
    /// How much longer the request may wait for connections: `tries` times `timeouts.connect` at the start.
    connect_budget: Duration,
    /// The servers that have failed.
    failed: Vec<(Rc<Server<P>>, Failure)>,
}

/// How a try has failed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Failure {
    Connect,
    ConnectTimeout,
    Exchange,
}

impl<P: ServerPools> Tries<P> {
    pub fn new(upstream: &conf::Upstream, timeouts: &Timeouts) -> Self {
        Self { left: upstream.tries, connect_budget: timeouts.connect * upstream.tries, failed: Vec::new() }
    }

    /// Whether no server has failed yet.
    pub fn is_first(&self) -> bool {
        self.failed.is_empty()
    }

    /// Whether the request has a try left.
    pub fn remain(&self) -> bool {
        self.left > 0 && !self.connect_budget.is_zero()
    }

    /// Whether `server` may be tried. Failed connects to the addresses of one name count as one try, while the budget
    /// lasts.
    pub fn allow(&self, server: &Server<P>) -> bool {
        let is_new = !self.failed.iter().any(|(other, _)| std::ptr::eq(&**other, server));
        is_new
            && server.is_in_service()
            && !self.connect_budget.is_zero()
            && (self.left > 0 || self.has_tried_name_of(server))
    }

    /// Whether a connect to another address of the same name and family has timed out, as all do on a network that
    /// drops IPv6.
    pub fn is_suspect(&self, server: &Server<P>) -> bool {
        let is_ipv6 = |server: &Server<P>| matches!(server.endpoint, Endpoint::Tcp(address) if address.is_ipv6());
        let is_alike = |other: &Server<P>| other.entry == server.entry && is_ipv6(other) == is_ipv6(server);
        self.failed.iter().any(|(other, failure)| *failure == Failure::ConnectTimeout && is_alike(other))
    }

    pub fn connect_failed(&mut self, server: Rc<Server<P>>, waited: Duration, timed_out: bool) {
        if !self.has_tried_name_of(&server) {
            self.left = self.left.saturating_sub(1);
        }
        self.connect_budget = self.connect_budget.saturating_sub(waited);
        self.failed.push((server, if timed_out { Failure::ConnectTimeout } else { Failure::Connect }));
    }

    pub fn exchange_failed(&mut self, server: Rc<Server<P>>) {
        self.left = self.left.saturating_sub(1);
        self.failed.push((server, Failure::Exchange));
    }

    /// Whether the request would have a try left after the current one.
    pub fn has_spare(&self) -> bool {
        self.left > 1
    }

    /// Returns the server with this `cookie`, if it took the request's connection and failed only after that.
    pub fn reached(&self, cookie: u64) -> Option<&Server<P>> {
        self.failed
            .iter()
            .find(|(server, failure)| server.cookie == cookie && *failure == Failure::Exchange)
            .map(|(server, _)| &**server)
    }

    fn has_tried_name_of(&self, server: &Server<P>) -> bool {
        self.failed.iter().any(|(other, _)| other.entry == server.entry)
    }
}
