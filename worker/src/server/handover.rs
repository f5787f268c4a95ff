//! A retired worker's side of a reload: it passes its connections, through the master, to the new workers.
//!
//! The worker keeps each descriptor until the master has confirmed it, so a shortage on the way only causes a delay.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    future::ready,
    os::fd::{OwnedFd, RawFd},
    rc::Rc,
    time::Duration,
};

use futures_lite::future;
use ipc::{Bytes, HandedConnection, HandedTunnel, MAX_DESCRIPTORS, Stage, ToMaster};
use socket2::{Domain, Socket, Type};

use super::Connections;
use crate::{
    front::{self, Connection},
    lifecycle::Phase,
    log::log,
    master::MasterLink,
    net::Stream,
    permits::Permit,
    runtime::{self, Buffer, Event, Time},
    streams::{Session, Tunnel},
};

/// The most connections in one message, and the amount of data at which a message takes no more.
const BATCH: usize = 128;
const BATCH_BYTES: usize = 128 << 10;
/// The pause before connections that the master had no room for are offered again.
const RETRY_PAUSE: Duration = Duration::from_millis(10);
/// After this time a batch counts as taken. Sending it again could make a request run twice.
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(10);

/// The connections that a retired worker has yet to pass to the master.
#[derive(Default)]
pub struct Handover {
    /// Parked connections that are yet to move. They wait for those in `outbox`, which may have a request.
    parked: RefCell<Vec<RawFd>>,
    outbox: RefCell<VecDeque<Outgoing>>,
    /// How many batches the master has yet to confirm, and how many connections of the last one it took.
    unconfirmed: Cell<usize>,
    taken: Cell<usize>,
    /// When relayed connections should close, so that none is cut off by this worker's exit.
    close_relays_at: Cell<Time>,
    changed: Event,
}

/// A connection that waits for the master to take it.
struct Outgoing {
    handed: HandedConnection,
    sockets: Vec<Rc<OwnedFd>>,
    /// These keep it counted until then: against its client's limit, and for a stream against its backend.
    _permit: Option<Permit>,
    _session: Option<Session>,
}

impl Handover {
    /// Returns the number of connections that wait in the outbox.
    pub fn len(&self) -> usize {
        self.outbox.borrow().len()
    }

    pub fn add_parked(&self, fd: RawFd) {
        self.parked.borrow_mut().push(fd);
        self.changed.notify();
    }

    /// Handles the master's answer to a batch.
    pub fn confirm(&self, taken: usize) {
        self.unconfirmed.update(|count| count.saturating_sub(1));
        self.taken.set(taken);
        self.changed.notify();
    }

    /// Queues a connection that has no TLS session in this worker.
    fn push(&self, connection: Connection, input: &[u8]) {
        let handed = HandedConnection { input: Bytes(input.into()), ..describe(&connection) };
        self.push_handed(handed, connection.stream.into_fd(), connection.permit);
    }

    fn push_handed(&self, handed: HandedConnection, socket: OwnedFd, permit: Option<Permit>) {
        self.outbox.borrow_mut().push_back(Outgoing {
            handed,
            sockets: vec![socket.into()],
            _permit: permit,
            _session: None,
        });
        self.changed.notify();
    }

    /// Queues a TCP stream, whose state is `state`.
    pub fn push_tunnel(&self, tunnel: Tunnel, state: HandedTunnel) {
        let handed = HandedConnection {
            listener: tunnel.listener.name(),
            peer: tunnel.session.client,
            stage: Stage::Established,
            input: Bytes::default(),
            relay: None,
            tunnel: Some(state.into()),
        };
        let (session, sockets) = tunnel.into_parts();
        let sockets = sockets.map(Rc::new).into();
        self.outbox.borrow_mut().push_back(Outgoing { handed, sockets, _permit: None, _session: Some(session) });
        self.changed.notify();
    }

    /// Offers the front of the outbox to the master. Returns whether the master took all of it.
    async fn send_batch(&self, master: &MasterLink) -> bool {
        let (mut handed, mut descriptors, mut bytes) = (Vec::new(), Vec::new(), 0);
        for next in self.outbox.borrow().iter().take(BATCH) {
            if bytes >= BATCH_BYTES || descriptors.len() + next.sockets.len() > MAX_DESCRIPTORS {
                break;
            }
            handed.push(next.handed.clone());
            descriptors.extend(next.sockets.iter().cloned());
            bytes += next.handed.data_length();
        }
        let offered = handed.len();
        master.send_with(&ToMaster::HandOver(handed), descriptors);
        self.unconfirmed.update(|count| count + 1);
        future::or(self.changed.wait_until(|| self.unconfirmed.get() == 0), runtime::sleep(CONFIRM_TIMEOUT)).await;
        let taken = if self.unconfirmed.get() == 0 { self.taken.get().min(offered) } else { offered };
        self.outbox.borrow_mut().drain(..taken);
        taken == offered
    }
}

impl Connections {
    /// Hands connections over, from the worker's retirement until the server stops. The worker exits at `deadline`.
    pub async fn hand_over_all(&'static self, deadline: Time) {
        let handover = &self.handover;
        handover.close_relays_at.set(runtime::now() + (deadline - runtime::now()) / 2);
        handover.parked.replace(self.idle_list.borrow().select(|connection| self.moves_while_idle(connection)));
        handover.parked.borrow_mut().extend(self.tunnels.select(Tunnel::can_move));
        let lifecycle = self.worker.lifecycle;
        future::or(lifecycle.until(|| lifecycle.phase() == Phase::Stopping), self.send_batches()).await;
        handover.outbox.take();
        self.released.notify();
    }

    /// Whether an idle connection is handed over at once. A TLS connection stays until it has a request, since a relay
    /// costs two more descriptors. But if its listener is gone it goes at once, for the new worker to keep or close
    /// before a request crosses the close.
    pub fn moves_while_idle(&self, connection: &Connection) -> bool {
        !connection.is_http2() && (connection.stream.plain().is_some() || self.is_abandoned(connection.listener))
    }

    /// Passes a connection on. For a TLS connection this lasts as long as its relay does.
    pub async fn hand_over(&self, connection: Connection, input: Buffer) {
        if self.worker.lifecycle.phase() == Phase::Stopping {
            return;
        }
        if connection.stream.plain().is_some() {
            return self.handover.push(connection, &input);
        }
        let pair = || ready(Socket::pair(Domain::UNIX, Type::STREAM.nonblocking(), None));
        let (ours, theirs) = match self.worker.descriptors.open(pair).await {
            Ok(_) if self.worker.lifecycle.phase() == Phase::Stopping => return,
            Ok(pair) => pair,
            Err(error) => return log!(Warn, "cannot relay a TLS connection to a new worker: {error}"),
        };
        let relay = connection.describe_relay(self.handover.close_relays_at.get());
        self.handover.push_handed(
            HandedConnection { relay: Some(relay.into()), ..describe(&connection) },
            theirs.into(),
            None,
        );
        front::relay(&connection.stream, &Stream::new(ours.into()), input, self.worker).await;
    }

    async fn send_batches(&'static self) {
        let handover = &self.handover;
        loop {
            handover.changed.wait_until(|| handover.len() + handover.parked.borrow().len() > 0).await;
            for _ in handover.len()..BATCH {
                let Some(fd) = handover.parked.borrow_mut().pop() else { break };
                let Some(connection) = self.idle_list.borrow_mut().remove(fd) else {
                    // A tunnel's task sees that the worker has retired, and queues it.
                    self.wake_tunnel(fd);
                    continue;
                };
                let busy = self.count_as_busy();
                runtime::start(|| async move {
                    self.hand_over(*connection, Buffer::default()).await;
                    drop(busy);
                });
            }
            if handover.len() == 0 {
                runtime::yield_now().await;
            } else if !handover.send_batch(self.worker.master).await {
                runtime::sleep(RETRY_PAUSE).await;
            }
            self.released.notify();
        }
    }
}

fn describe(connection: &Connection) -> HandedConnection {
    HandedConnection {
        listener: connection.listener.address.to_string(),
        peer: connection.peer,
        stage: connection.stage,
        input: Bytes::default(),
        relay: connection.relayed.as_ref().map(|relayed| relayed.relay.clone().into()),
        tunnel: None,
    }
}
