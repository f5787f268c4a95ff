//! Shares the queue of password hashes among clients, so that one guesser cannot fill it.

use std::{
    cell::{Cell, RefCell},
    io,
    net::IpAddr,
    rc::Rc,
    time::Duration,
};

use foldhash::HashMap;

use crate::{
    message::address,
    runtime::{self, Event},
};

/// How many hashes of one client may be queued or running. That is enough to keep the pool's threads busy.
const SLOTS: usize = 4;
/// The most slots and waiting requests of one client together. Requests past `SLOTS` wait and are not refused, since
/// many users may share an address.
const MAX_REQUESTS: usize = 128;
const TIMEOUT: Duration = Duration::from_secs(60);

/// Limits the password hashes that each client has in the offload pool. Clients are keyed by `address::network`, and
/// each slot and each waiter holds a reference to its client.
#[derive(Default)]
pub struct HashSlots(RefCell<HashMap<[u8; 16], Rc<Client>>>);

/// The slots that one client address has taken.
#[derive(Default)]
struct Client {
    taken: Cell<usize>,
    freed: Event,
}

/// The right to have one hash in the queue, until it is dropped.
pub struct Slot(Rc<Client>);

impl HashSlots {
    /// Waits for one of the client's slots. `None` if too many of its requests wait already, or after the timeout.
    pub async fn take(&self, client: IpAddr) -> Option<Slot> {
        let client = {
            let mut clients = self.0.borrow_mut();
            clients.retain(|_, client| Rc::strong_count(client) > 1);
            let client = clients.entry(address::network(client)).or_default();
            (Rc::strong_count(client) <= MAX_REQUESTS).then(|| Rc::clone(client))?
        };
        let free = async {
            client.freed.wait_until(|| client.taken.get() < SLOTS).await;
            io::Result::Ok(())
        };
        runtime::within(TIMEOUT, free).await.ok()?;
        client.taken.update(|taken| taken + 1);
        Some(Slot(client))
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.taken.update(|taken| taken - 1);
        self.0.freed.notify();
    }
}
