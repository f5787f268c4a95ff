//! The idle connections to one server.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    rc::Rc,
    time::Duration,
};

use conf::Keepalive;

use crate::{
    net::Stream,
    runtime::{self, Interest, Time},
};

/// How often a pool that holds connections looks for those that the server has closed.
const SWEEP_EVERY: Duration = Duration::from_secs(1);

/// The newest is used first, so that the oldest can expire when the load falls.
pub struct Pool {
    config: Keepalive,
    idle: RefCell<VecDeque<(Stream, Time)>>,
    sweeping: Cell<bool>,
}

impl Pool {
    pub fn new(config: Keepalive) -> Rc<Self> {
        Rc::new(Self { config, idle: RefCell::default(), sweeping: Cell::new(false) })
    }

    /// A connection on which the server has said nothing since its last answer. Epoll knows that as of the start of
    /// this turn. For a request that cannot be sent twice, `make_sure` asks the kernel too.
    pub fn take(&self, make_sure: bool) -> Option<Stream> {
        let mut idle = self.idle.borrow_mut();
        let is_quiet = |stream: &Stream| !((make_sure || stream.may_have_input()) && stream.has_input());
        let mut newest_first = std::iter::from_fn(|| idle.pop_back());
        newest_first.find(|(stream, expiry)| runtime::now() < *expiry && is_quiet(stream)).map(|(stream, _)| stream)
    }

    /// `server_timeout` is how long the server says that it keeps the connection. We leave before it does, since its
    /// close could cross a request.
    pub fn put(self: &Rc<Self>, stream: Stream, server_timeout: Option<Duration>) {
        let margin = |timeout: Duration| timeout - (timeout / 2).min(Duration::from_secs(1));
        let span = server_timeout.map_or(self.config.idle, |timeout| margin(timeout).min(self.config.idle));
        let mut idle = self.idle.borrow_mut();
        idle.push_back((stream, runtime::now() + span));
        if idle.len() > self.config.max {
            idle.pop_front();
        }
        if !idle.is_empty() && !self.sweeping.replace(true) {
            runtime::spawn(Rc::clone(self).sweep());
        }
    }

    pub fn clear(&self) {
        self.idle.take();
    }

    async fn sweep(self: Rc<Self>) {
        let next_expiry = || self.idle.borrow().iter().map(|(_, expiry)| *expiry).min();
        while let Some(expiry) = next_expiry() {
            runtime::sleep_until(expiry.min(runtime::now() + SWEEP_EVERY)).await;
            let is_live =
                |(stream, expiry): &(Stream, Time)| runtime::now() < *expiry && !stream.io().is(Interest::PeerDone);
            self.idle.borrow_mut().retain(is_live);
        }
        self.sweeping.set(false);
    }
}
