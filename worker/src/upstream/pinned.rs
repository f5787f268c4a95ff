//! Upstream connections that belong to one client connection.
//!
//! NTLM and Negotiate (RFC 4559) authenticate a connection and not a request. A connection that has carried such
//! credentials never returns to the shared pool. It waits for its client's next request, and closes with that client.
//! The same holds for each connection that starts with a PROXY header, since that names the client.

use std::{
    cell::{Cell, RefCell},
    net::IpAddr,
    rc::Rc,
};

use conf::Keepalive;

use super::{UpstreamRequest, pool::Pool};
use crate::{
    message::{Name, Request},
    upstream::{Server, Tries, Upstream},
};

/// The `Authorization` schemes that tie a login to its connection.
const SCHEMES: [&[u8]; 4] = [b"NTLM", b"Negotiate", b"Nego2", b"Kerberos"];
/// How many servers one client connection may have connections to, and how many idle ones to each. Only a client that
/// sends requests in parallel opens a second one.
const MAX_PINS: usize = 4;
const MAX_IDLE: usize = 4;

/// The pinned pools of one client connection, oldest first. They are stored in its `Affinity`.
#[derive(Default)]
struct Pins {
    all: RefCell<Vec<Pin>>,
    /// Whether a request has logged a connection in. Otherwise the pins are only for PROXY headers.
    has_login: Cell<bool>,
}

/// One client's private pool of connections to one server.
struct Pin {
    /// The index of the upstream.
    upstream: usize,
    /// The client's address, since a trusted proxy may carry several clients on one connection.
    client: IpAddr,
    server: Rc<Server>,
    pool: Rc<Pool>,
}

impl Drop for Pin {
    fn drop(&mut self) {
        self.pool.clear();
    }
}

impl Upstream {
    /// Returns a server to which the request's client has an idle pinned connection.
    #[inline(always)]
    pub(super) fn pinned_server(&self, request: &Request, tries: &Tries) -> Option<Rc<Server>> {
        // With a PROXY header every connection is pinned, and the balancer still decides.
        let pins = request.client.affinity.get::<Pins>().filter(|_| self.config.proxy_protocol.is_none())?.all.borrow();
        let is_usable =
            |server: &Server| !server.is_removed.get() && server.health.passes_checks() && tries.allow(server);
        let mut own = pins.iter().rev().filter(|pin| pin.upstream == self.index && pin.client == request.client.ip);
        own.find(|pin| !pin.pool.is_empty() && is_usable(&pin.server)).map(|pin| Rc::clone(&pin.server))
    }

    /// Returns the client's private pool for `server`, if the request logs in or the pool has an idle connection.
    #[inline(always)]
    pub(super) fn private_pool(
        &self,
        request: &Request,
        head: &UpstreamRequest<'_>,
        server: &Rc<Server>,
    ) -> Option<Rc<Pool>> {
        let (affinity, client) = (&request.client.affinity, request.client.ip);
        let logs_in =
            head.fields.has(Name::Authorization) && head.fields.all(Name::Authorization).any(is_connection_auth);
        let pins: &Pins = if self.needs_pin(logs_in) { affinity.get_or_default() } else { affinity.get() }?;
        self.pinned_pool(pins, server, client, logs_in)
    }

    /// Whether a request makes its connection unfit for other clients.
    #[inline(always)]
    fn needs_pin(&self, logs_in: bool) -> bool {
        logs_in || self.config.proxy_protocol.is_some()
    }

    fn pinned_pool(&self, pins: &Pins, server: &Rc<Server>, client: IpAddr, logs_in: bool) -> Option<Rc<Pool>> {
        let is_private = self.needs_pin(logs_in);
        pins.has_login.set(pins.has_login.get() || logs_in);
        let mut pins = pins.all.borrow_mut();
        match pins.iter().find(|pin| Rc::ptr_eq(&pin.server, server) && pin.client == client) {
            Some(pin) => (is_private || !pin.pool.is_empty()).then(|| Rc::clone(&pin.pool)),
            None if is_private => {
                if pins.len() == MAX_PINS {
                    pins.remove(0);
                }
                // The client believes that it is logged in for as long as its own connection is open.
                let Keepalive { idle, max } = self.config.keepalive;
                let pool = Pool::new(match logs_in {
                    true => Keepalive { idle: idle.max(self.prepared.config.server.keepalive_timeout), max: MAX_IDLE },
                    false => Keepalive { idle, max: max.min(MAX_IDLE) },
                });
                pins.push(Pin { upstream: self.index, client, server: Rc::clone(server), pool: Rc::clone(&pool) });
                Some(pool)
            }
            None => None,
        }
    }
}

/// Whether the app may know the request's user from its connection, with no sign of that in the request.
pub fn logs_in_connection(request: &Request) -> bool {
    request.client.affinity.get::<Pins>().is_some_and(|pins| pins.has_login.get())
        || request.fields.all(Name::Authorization).any(is_connection_auth)
}

/// Whether the credentials authenticate the connection. Only prefixes are compared, since a lenient server may need no
/// space after the scheme.
fn is_connection_auth(credentials: &[u8]) -> bool {
    SCHEMES.iter().any(|scheme| credentials.get(..scheme.len()).is_some_and(|start| start.eq_ignore_ascii_case(scheme)))
}
