//! The HTTP/2 connections to one server.

use std::{
    cell::{Cell, RefCell},
    io,
    rc::Rc,
};

use conf::{Keepalive, Protocol};

use super::session::{Lease, Session};
use crate::{
    proto::h2::MAX_STREAMS,
    runtime::{CountGuard, Event},
    upstream::connection::UpstreamConnection,
};

/// What a server spoke on its latest connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Speaks {
    /// ALPN has yet to tell.
    Unknown,
    H1,
    H2 {
        streams: usize,
    },
}

/// The oldest is filled first, so that the newest can expire when the load falls.
pub struct Sessions {
    config: Keepalive,
    speaks: Cell<Speaks>,
    open: RefCell<Vec<Rc<Session>>>,
    /// Requests that have found no room, and how many of them are connecting.
    wanting: Cell<usize>,
    connecting: Cell<usize>,
    changed: Event,
}

impl Sessions {
    pub fn new(upstream: &conf::Upstream) -> Self {
        let speaks = match upstream.protocol {
            Protocol::Https(_) => Speaks::Unknown,
            Protocol::H2c => Speaks::H2 { streams: MAX_STREAMS },
            Protocol::Http | Protocol::FastCgi => Speaks::H1,
        };
        Self {
            config: upstream.keepalive,
            speaks: Cell::new(speaks),
            open: RefCell::default(),
            wanting: Cell::new(0),
            connecting: Cell::new(0),
            changed: Event::default(),
        }
    }

    pub fn speaks(&self) -> Speaks {
        self.speaks.get()
    }

    pub fn lease(&self) -> Option<Lease> {
        self.open.borrow().iter().find_map(Session::lease)
    }

    /// Runs `connect`, unless the connections that others are making will have room. The caller bounds the wait.
    pub(in crate::upstream) async fn join_or(
        &self,
        connect: impl Future<Output = io::Result<UpstreamConnection>>,
    ) -> io::Result<UpstreamConnection> {
        // One that leaves frees nothing, and if each woke all the others, a crowd would cost its square.
        let _wanting = CountGuard::new(&self.wanting, 1);
        let chance = || {
            let streams = match self.speaks() {
                Speaks::Unknown => MAX_STREAMS,
                Speaks::H1 => 1,
                Speaks::H2 { streams } => streams,
            };
            self.lease().map(Some).or((self.connecting.get() * streams < self.wanting.get()).then_some(None))
        };
        if let Some(lease) = self.changed.wait_for(chance).await {
            return Ok(UpstreamConnection::H2(lease));
        }
        let _connecting = CountGuard::new(&self.connecting, 1).notifying(&self.changed);
        let connection = connect.await?;
        self.speaks.set(match &connection {
            UpstreamConnection::H2(lease) => {
                let (session, streams) = lease.share(self.config.idle);
                let mut open = self.open.borrow_mut();
                open.retain(|session| session.is_kept());
                open.push(session);
                Speaks::H2 { streams }
            }
            _ => Speaks::H1,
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
