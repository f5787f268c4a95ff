//! The HTTP/2 connections to one server.

use std::{
    cell::{Cell, RefCell},
    io,
    rc::Rc,
};

use conf::{Keepalive, Protocol};

use super::session::{Session, StreamPermit};
use crate::{
    proto::h2::MAX_STREAMS,
    runtime::{CountGuard, Event},
    upstream::connection::UpstreamConnection,
};

/// The protocol of a server's latest connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Negotiated {
    /// No TLS handshake has negotiated a protocol yet.
    Unknown,
    H1,
    H2 {
        streams: usize,
    },
}

/// The pool of HTTP/2 connections to one server. The oldest is filled first, so that the newest can expire when the
/// load falls.
pub struct Sessions {
    config: Keepalive,
    negotiated: Cell<Negotiated>,
    open: RefCell<Vec<Rc<Session>>>,
    /// How many requests have found no free stream. `connecting` counts those of them that are opening a connection.
    waiting: Cell<usize>,
    connecting: Cell<usize>,
    changed: Event,
}

impl Sessions {
    pub fn new(upstream: &conf::Upstream) -> Self {
        let negotiated = match upstream.protocol {
            Protocol::Https(_) => Negotiated::Unknown,
            Protocol::H2c => Negotiated::H2 { streams: MAX_STREAMS },
            Protocol::Http | Protocol::Cgi(_) => Negotiated::H1,
        };
        Self {
            config: upstream.keepalive,
            negotiated: Cell::new(negotiated),
            open: RefCell::default(),
            waiting: Cell::new(0),
            connecting: Cell::new(0),
            changed: Event::default(),
        }
    }

    pub fn negotiated(&self) -> Negotiated {
        self.negotiated.get()
    }

    pub fn permit(&self, ask_kernel: bool) -> Option<StreamPermit> {
        self.open.borrow().iter().find_map(|session| session.permit(ask_kernel))
    }

    /// Runs `connect`, or waits for a stream on a connection that another request is opening. Has no timeout, so the
    /// caller must set one.
    pub(in crate::upstream) async fn join_or(
        &self,
        connect: impl Future<Output = io::Result<UpstreamConnection>>,
    ) -> io::Result<UpstreamConnection> {
        // No wake-up on drop: a cancelled waiter frees no stream, and waking all waiters would be O(n²).
        let _waiting = CountGuard::new(&self.waiting, 1);
        let chance = || {
            let streams = match self.negotiated() {
                Negotiated::Unknown => MAX_STREAMS,
                Negotiated::H1 => 1,
                Negotiated::H2 { streams } => streams,
            };
            self.permit(false).map(Some).or((self.connecting.get() * streams < self.waiting.get()).then_some(None))
        };
        if let Some(permit) = self.changed.wait_for(chance).await {
            return Ok(UpstreamConnection::H2(permit));
        }
        let _connecting = CountGuard::new(&self.connecting, 1).notifying(&self.changed);
        let connection = connect.await?;
        self.negotiated.set(match &connection {
            UpstreamConnection::H2(permit) => {
                let (session, streams) = permit.share(self.config.idle);
                let mut open = self.open.borrow_mut();
                open.retain(|session| session.is_kept());
                open.push(session);
                Negotiated::H2 { streams }
            }
            _ => Negotiated::H1,
        });
        Ok(connection)
    }

    /// Closes the idle connections past `keepalive.max`.
    pub fn trim(&self) {
        self.keep_idle(self.config.max);
    }

    pub fn keep_idle(&self, most: usize) {
        let open = self.open.borrow();
        if open.len() > most {
            let idle = open.iter().filter(|session| session.is_kept() && session.is_idle());
            idle.skip(most).for_each(|session| session.retire());
        }
    }
}
