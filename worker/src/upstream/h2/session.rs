//! One HTTP/2 connection to a server: the task that drives it, and the permits that requests hold on it.

use std::{
    cell::Cell,
    future::poll_fn,
    io,
    pin::pin,
    rc::{Rc, Weak},
    task::{Poll, ready},
    time::Duration,
};

use crate::{
    net::Stream,
    proto::h2::{self, Disconnect, Driver, ErrorCode, H2Stream, OutgoingHead, Role, StreamError},
    runtime::{self, Buffer, Event, Time},
};

/// How long a server may take nothing from a connection that no request has set a timeout for.
const DEFAULT_SEND_TIMEOUT: Duration = Duration::from_secs(60);

/// One HTTP/2 connection to an upstream server, with the count of its permits.
pub struct Session {
    shared: Rc<h2::Session>,
    /// The connection's task owns the socket, which closes when that task ends.
    socket: Weak<Stream>,
    permits: Cell<usize>,
    /// How long the connection stays open with no permit, or `None` if it is to get no more permits.
    keep_for: Cell<Option<Duration>>,
    released_at: Cell<Time>,
    /// When the server last sent anything.
    last_read: Cell<Time>,
    failure: Cell<Option<io::Error>>,
    /// Notified when the connection opens, closes, or loses its last permit.
    changed: Event,
}

/// The right to open one stream on a `Session`.
pub struct StreamPermit {
    session: Rc<Session>,
    sent_at: Cell<Option<Time>>,
}

impl Session {
    /// Returns a permit, if the connection has room for a stream and the server has not sent GOAWAY. The connection's
    /// task may not have seen a close yet, so a request that cannot be retried sets `ask_kernel` to check for one.
    pub fn permit(self: &Rc<Self>, ask_kernel: bool) -> Option<StreamPermit> {
        if self.permits.get() >= self.limit() || !self.is_kept() {
            return None;
        }
        if !self.takes_streams() || ask_kernel && self.socket.upgrade().is_none_or(|socket| socket.has_peer_closed()) {
            self.retire();
            return None;
        }
        Some(StreamPermit::new(Rc::clone(self)))
    }

    pub fn is_kept(&self) -> bool {
        self.keep_for.get().is_some()
    }

    pub fn is_idle(&self) -> bool {
        self.permits.get() == 0
    }

    /// Stops granting permits. The connection closes after the last one is dropped.
    pub fn retire(&self) {
        self.keep_for.set(None);
        self.changed.notify();
    }

    fn limit(&self) -> usize {
        self.shared.protocol().stream_limit()
    }

    fn takes_streams(&self) -> bool {
        self.shared.protocol().takes_streams()
    }

    async fn run(self: Rc<Self>, socket: Rc<Stream>) {
        let mut driver = Driver::new(&self.shared, &socket, Buffer::default(), DEFAULT_SEND_TIMEOUT);
        let mut changes = pin!(self.changed.wait_until(|| false));
        let end = poll_fn(|context| {
            let _ = changes.as_mut().poll(context);
            self.poll_turn(&mut driver)
        });
        let end = end.await;
        let (goaway, error, cause) = match end {
            Ok(()) => (Some(ErrorCode::NO_ERROR), StreamError::Closed, None),
            Err(Disconnect::Closed) => (None, StreamError::Closed, Some(io::Error::other("it closed the connection"))),
            Err(Disconnect::Violation(error)) => (Some(error.code), StreamError::Violation(error.reason), None),
            Err(Disconnect::Stalled) => (None, StreamError::Stalled, Some(io::ErrorKind::TimedOut.into())),
            Err(Disconnect::Failed(cause)) => {
                self.retire();
                driver.receive_rest().await;
                (None, StreamError::Closed, Some(cause))
            }
        };
        driver.close(goaway, error);
        self.failure.set(Some(cause.unwrap_or_else(|| io::Error::other(error))));
        self.retire();
    }

    /// Ready once the connection has failed, or is no longer wanted. Each permit has its own timeouts.
    fn poll_turn(&self, driver: &mut Driver<'_>) -> Poll<Result<(), Disconnect>> {
        let limit = self.limit();
        driver.receive()?;
        let _ = driver.send()?;
        driver.wait();
        self.last_read.set(driver.read_at());
        if self.limit() != limit {
            self.changed.notify();
        }
        if !self.is_idle() {
            return Poll::Pending;
        }
        let keep_for = self.keep_for.get().filter(|_| self.takes_streams());
        ready!(runtime::poll_until(self.released_at.get() + keep_for.unwrap_or_default()));
        Poll::Ready(Ok(()))
    }
}

impl StreamPermit {
    /// Starts HTTP/2 on a new connection, and returns its first permit. The connection closes with that permit unless it
    /// is shared.
    ///
    /// Waits for the server's SETTINGS, since a stream past its limit would be refused. Has no timeout, so the caller
    /// must set one.
    pub async fn open(socket: Stream, max_head: usize) -> io::Result<Self> {
        let socket = Rc::new(socket);
        let permit = Self::new(Rc::new(Session {
            shared: h2::Session::new(Role::Client, max_head),
            socket: Rc::downgrade(&socket),
            permits: Cell::new(0),
            keep_for: Cell::new(None),
            released_at: Cell::default(),
            last_read: Cell::default(),
            failure: Cell::new(None),
            changed: Event::default(),
        }));
        let session = &permit.session;
        runtime::spawn(Rc::clone(session).run(socket));
        let outcome = || if session.limit() > 0 { Some(Ok(())) } else { session.failure.take().map(Err) };
        let opened = session.changed.wait_for(outcome).await;
        opened.map_err(|error| io::Error::new(error.kind(), format!("it does not speak HTTP/2: {error}")))?;
        Ok(permit)
    }

    fn new(session: Rc<Session>) -> Self {
        session.permits.set(session.permits.get() + 1);
        Self { session, sent_at: Cell::new(None) }
    }

    /// Makes the connection available to other requests, and returns it with its limit on streams.
    pub fn share(&self, idle_timeout: Duration) -> (Rc<Session>, usize) {
        self.session.keep_for.set(self.session.takes_streams().then_some(idle_timeout));
        (Rc::clone(&self.session), self.session.limit())
    }

    /// Whether the head is within the size that the server has announced.
    pub fn can_carry(&self, head: &OutgoingHead<'_>) -> bool {
        self.session.shared.protocol().can_carry(head)
    }

    /// Opens the stream. If it fails, nothing has been sent.
    pub fn send(&self, head: &OutgoingHead<'_>) -> Result<H2Stream, StreamError> {
        self.sent_at.set(Some(runtime::now()));
        let shared = &self.session.shared;
        shared.write(|protocol, out| protocol.send_request(head, out)).map(|id| H2Stream::new(shared, id))
    }
}

impl Drop for StreamPermit {
    fn drop(&mut self) {
        let session = &self.session;
        session.permits.set(session.permits.get() - 1);
        session.released_at.set(runtime::now());
        // Retire the connection if the server has sent nothing since this request. If its host has vanished, TCP would
        // take a quarter of an hour to notice.
        if self.sent_at.get().is_some_and(|sent_at| session.last_read.get() < sent_at) {
            session.retire();
        } else if session.is_idle() {
            session.changed.notify();
        }
    }
}
