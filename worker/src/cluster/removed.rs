//! Backends that have left their upstream, by a reload or a lookup, and still have streams or requests in flight.
//!
//! They stay on the status page until the last one has ended, and `turnpike drain` waits for them.

use std::{
    cell::RefCell,
    rc::{Rc, Weak},
};

use foldhash::HashMap;
use ipc::metrics::{OutOfService, ServerHealth, ServerState};

use super::{Server, ServerPools};

/// A backend that only an older worker's config had. Each `Rc` of it counts as one stream in flight.
pub struct FormerServer {
    pub address: Box<str>,
    /// The host name and port that the old config had for `address`.
    pub name: Option<String>,
}

/// The removed backends of one cluster. It keeps none of them alive.
pub struct RemovedServers<P> {
    unresolved: RefCell<Vec<Weak<Server<P>>>>,
    /// By address. It grows only with the backends of the streams that older workers hand over.
    former: RefCell<HashMap<Box<str>, Weak<FormerServer>>>,
}

impl<P: ServerPools> RemovedServers<P> {
    pub(super) fn new() -> Self {
        Self { unresolved: RefCell::default(), former: RefCell::default() }
    }

    /// Removes a server whose name no longer resolves to its address.
    pub(super) fn add(&self, server: &Rc<Server<P>>) {
        server.is_removed.set(true);
        let mut unresolved = self.unresolved.borrow_mut();
        unresolved.retain(|other| other.strong_count() > 0);
        unresolved.push(Rc::downgrade(server));
    }

    /// Counts an older worker's stream as in flight on a backend that this cluster lacks, for as long as the result lives.
    pub fn hold(&self, address: &str, name: Option<&str>) -> Rc<FormerServer> {
        let mut former = self.former.borrow_mut();
        former.get(address).and_then(Weak::upgrade).unwrap_or_else(|| {
            let server = Rc::new(FormerServer { address: address.into(), name: name.map(String::from) });
            former.insert(address.into(), Rc::downgrade(&server));
            server
        })
    }

    /// Adds the removed backends that are in use to the entries of the status page.
    pub(super) fn report(&self, entries: &mut Vec<ServerHealth>) {
        let mut add = |address: &str, name: Option<String>, in_flight: usize| {
            let in_flight = in_flight as u64;
            match entries.iter_mut().find(|entry| entry.address == address) {
                // A later lookup has brought the address back.
                Some(entry) => entry.in_flight += in_flight,
                None => entries.push(ServerHealth {
                    address: address.into(),
                    name,
                    in_flight,
                    out_of_service: Some(OutOfService::Drained),
                    state: ServerState::Down,
                    ..ServerHealth::default()
                }),
            }
        };
        for server in self.unresolved.borrow().iter().filter_map(Weak::upgrade).filter(|it| it.in_flight() > 0) {
            add(&server.label, server.name(), server.in_flight());
        }
        for server in self.former.borrow().values().filter_map(Weak::upgrade) {
            // One reference is this loop's own.
            add(&server.address, server.name.clone(), Rc::strong_count(&server) - 1);
        }
    }
}
