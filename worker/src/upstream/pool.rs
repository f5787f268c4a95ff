//! The idle connections to one server.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    future::poll_fn,
    rc::Rc,
    task::Poll,
    time::Duration,
};

use conf::Keepalive;

use crate::{
    net::Stream,
    runtime::{self, Interest, TaskId, Time},
};

/// A pool of idle HTTP/1 connections. The newest is used first (LIFO), so that the oldest can expire when the load
/// falls.
pub struct Pool {
    config: Keepalive,
    idle: RefCell<VecDeque<(Stream, Time)>>,
    sweeper: Cell<Sweeper>,
}

/// The state of the task that closes expired connections, and those that the server has closed. It runs while the pool
/// has any.
#[derive(Clone, Copy)]
enum Sweeper {
    Absent,
    Spawned,
    Running(TaskId),
}

impl Pool {
    pub fn new(config: Keepalive) -> Rc<Self> {
        Rc::new(Self { config, idle: RefCell::default(), sweeper: Cell::new(Sweeper::Absent) })
    }

    /// Takes an idle connection that has no pending input or close. Epoll knows that only as of the start of this turn,
    /// so a request that cannot be retried sets `ask_kernel` to check again.
    pub fn take(&self, ask_kernel: bool) -> Option<Stream> {
        let mut idle = self.idle.borrow_mut();
        let is_quiet = |stream: &Stream| !((ask_kernel || stream.may_have_input()) && stream.has_input());
        let mut newest_first = std::iter::from_fn(|| idle.pop_back());
        newest_first.find(|(stream, expiry)| runtime::now() < *expiry && is_quiet(stream)).map(|(stream, _)| stream)
    }

    /// Adds an idle connection. `server_timeout` is the server's `Keep-Alive: timeout`. We close before it does, since
    /// its close could cross a request.
    pub fn put(self: &Rc<Self>, stream: Stream, server_timeout: Option<Duration>) {
        let margin = |timeout: Duration| timeout - (timeout / 2).min(Duration::from_secs(1));
        let span = server_timeout.map_or(self.config.idle, |timeout| margin(timeout).min(self.config.idle));
        if stream.io().is(Interest::ReadClosed) {
            return;
        }
        match self.sweeper.get() {
            Sweeper::Running(task) => stream.io().set_reader(task),
            Sweeper::Spawned => {}
            Sweeper::Absent => {
                let pool = Rc::clone(self);
                self.sweeper.set(Sweeper::Spawned);
                runtime::spawn(poll_fn(move |_| pool.sweep()));
            }
        }
        let mut idle = self.idle.borrow_mut();
        idle.push_back((stream, runtime::now() + span));
        if idle.len() > self.config.max {
            idle.pop_front();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.idle.borrow().is_empty()
    }

    /// Closes all connections, and lets the sweeper end.
    pub fn clear(&self) {
        self.idle.take();
        if let Sweeper::Running(task) = self.sweeper.get() {
            task.wake();
        }
    }

    fn sweep(&self) -> Poll<()> {
        let mut idle = self.idle.borrow_mut();
        idle.retain(|(stream, expiry)| {
            runtime::poll_until(*expiry).is_pending() && stream.io().poll(Interest::ReadClosed).is_pending()
        });
        self.sweeper.set(if idle.is_empty() { Sweeper::Absent } else { Sweeper::Running(TaskId::current()) });
        if idle.is_empty() { Poll::Ready(()) } else { Poll::Pending }
    }
}
