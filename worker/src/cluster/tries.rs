//! The servers that one request has tried, and which others it may still try.

use std::{rc::Rc, time::Duration};

use conf::Timeouts;

use super::{Server, ServerPools};
use crate::net::Endpoint;

pub struct Tries<P> {
    left: u32,
    /// How much longer the request may wait for connections: `tries` times `timeouts.connect` at the start.
    connect_budget: Duration,
    /// Each with whether connecting to it timed out.
    failed: Vec<(Rc<Server<P>>, bool)>,
}

impl<P: ServerPools> Tries<P> {
    pub fn new(upstream: &conf::Upstream, timeouts: &Timeouts) -> Self {
        Self { left: upstream.tries, connect_budget: timeouts.connect * upstream.tries, failed: Vec::new() }
    }

    /// Whether a try is left for any server that the request has not been to.
    pub fn remain(&self) -> bool {
        self.left > 0 && !self.connect_budget.is_zero()
    }

    /// The addresses of one name count as one try while they take no connection, as long as the budget lasts.
    pub fn allow(&self, server: &Server<P>) -> bool {
        let is_new = !self.failed.iter().any(|(other, _)| std::ptr::eq(&**other, server));
        is_new && !self.connect_budget.is_zero() && (self.left > 0 || self.has_tried_name_of(server))
    }

    /// Whether another address of the same name and family was silent. A network that drops IPv6 makes all of them so.
    pub fn is_suspect(&self, server: &Server<P>) -> bool {
        let is_ipv6 = |server: &Server<P>| matches!(server.endpoint, Endpoint::Tcp(address) if address.is_ipv6());
        let is_alike = |other: &Server<P>| other.entry == server.entry && is_ipv6(other) == is_ipv6(server);
        self.failed.iter().any(|(other, timed_out)| *timed_out && is_alike(other))
    }

    pub fn connect_failed(&mut self, server: Rc<Server<P>>, waited: Duration, timed_out: bool) {
        if !self.has_tried_name_of(&server) {
            self.left = self.left.saturating_sub(1);
        }
        self.connect_budget = self.connect_budget.saturating_sub(waited);
        self.failed.push((server, timed_out));
    }

    pub fn exchange_failed(&mut self, server: Rc<Server<P>>) {
        self.left = self.left.saturating_sub(1);
        self.failed.push((server, false));
    }

    fn has_tried_name_of(&self, server: &Server<P>) -> bool {
        self.failed.iter().any(|(other, _)| other.entry == server.entry)
    }
}
