//! The end of a worker: it finishes what it has in hand, and passes its idle connections on.

use std::{
    cell::Cell,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    os::fd::OwnedFd,
    time::Duration,
};

use conf::{ListenAddress, Listener};
use socket2::SockRef;

use super::Connections;
use crate::{
    channel::{Handed, MAX_DESCRIPTORS, ToMaster},
    front::{Connection, Stage},
    master,
    net::Stream,
    phase::{self, Phase},
    runtime::{self, Interest, Time},
};

/// How long an exiting worker waits for its logs and last messages to be taken.
pub const LAST_WORDS: Duration = Duration::from_secs(2);
/// At a stop, a connection is closed once it has been idle this long. One that is in use gets a last response with
/// `Connection: close` instead, since a close could cross its next request.
const IDLE_AT_STOP: Duration = Duration::from_millis(500);

pub struct Drain {
    connections: &'static Connections,
    deadline: Cell<Time>,
}

impl Drain {
    pub fn new(connections: &'static Connections) -> &'static Self {
        Box::leak(Box::new(Self { connections, deadline: Cell::new(Time::from_micros(u64::MAX)) }))
    }

    /// A stop may follow a reload, and then shortens the time.
    pub fn begin(&self, next: Phase, timeout: Duration) {
        let connections = self.connections;
        self.deadline.set(self.deadline.get().min(runtime::now() + timeout));
        phase::advance(next);
        if phase::current() == Phase::Stopping {
            connections.movable.take();
            connections.lot.borrow_mut().shorten_timeouts(IDLE_AT_STOP);
            connections.expire_by(runtime::now());
        } else {
            connections.movable.replace(connections.lot.borrow().movable());
        }
        connections.services.release_descriptors();
        connections.settled.notify();
    }

    /// Waits until the worker may exit, and gives the number of connections that were too slow.
    pub async fn run(&'static self) -> usize {
        phase::draining().await;
        runtime::spawn(self.hand_over());
        let ended = || self.connections.is_drained() || runtime::poll_until(self.deadline.get()).is_ready();
        self.connections.settled.wait_until(ended).await;
        // An exit would abort the scripts that work on after their response.
        let overdue = self.connections.settled.wait_until(|| runtime::poll_until(self.deadline.get()).is_ready());
        futures_lite::future::or(self.connections.services.upstreams.background_ended(), overdue).await;
        self.connections.count()
    }

    async fn hand_over(&self) {
        let Connections { movable, lot, settled, .. } = self.connections;
        loop {
            settled.wait_until(|| !movable.borrow().is_empty()).await;
            let rest = movable.borrow().len().saturating_sub(MAX_DESCRIPTORS);
            let batch = movable.borrow_mut().split_off(rest);
            let (handed, descriptors): (Vec<_>, _) =
                batch.into_iter().filter_map(|fd| lot.borrow_mut().remove(fd)).map(pack).unzip();
            if !handed.is_empty() {
                master::tell_with(&ToMaster::HandOver(handed), descriptors);
                master::flushed().await;
                settled.notify();
            }
        }
    }
}

fn pack(Connection { stream, listener, peer, stage, .. }: Connection) -> (Handed, OwnedFd) {
    (Handed { listener: listener.address.to_string(), peer, stage }, stream.into_fd())
}

/// Takes a connection from an older worker. It is closed if its listener is gone, or now speaks another protocol.
pub fn adopt(connections: &Connections, Handed { listener, peer, stage }: Handed, socket: OwnedFd) {
    let listeners = &connections.services.plan.config.listeners;
    let named = listeners.iter().find(|ours| ours.address.to_string() == listener);
    if let Some(listener) =
        named.or_else(|| covering(listeners, &socket)).filter(|ours| stage == Stage::Accepted || !ours.tls)
    {
        let stream = Stream::new(socket);
        // Joining epoll reports what has arrived meanwhile.
        stream.io().exhausted(Interest::Read);
        connections.park(Connection::new(stream, listener, peer, stage));
    }
}

/// The listener that would accept this connection today, as `:80` does one that came to `127.0.0.1:80`.
fn covering(listeners: &'static [Listener], socket: &OwnedFd) -> Option<&'static Listener> {
    let local = SockRef::from(socket).local_addr().ok()?.as_socket()?;
    let ip = local.ip().to_canonical();
    let unspecified: IpAddr = if ip.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let [exact, family] = [ip, unspecified].map(|ip| ListenAddress::Tcp((ip, local.port()).into()));
    let find = |address: &ListenAddress| listeners.iter().find(|ours| ours.address == *address);
    [exact, family, ListenAddress::Any(local.port())].iter().find_map(find)
}
