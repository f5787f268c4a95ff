//! One HTTP/2 connection to a server: the task that drives it, and the leases that requests hold on it.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    io,
    pin::{Pin, pin},
    rc::Rc,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use futures_lite::future;
use h2::{
    SendStream,
    client::{Connection, ResponseFuture, SendRequest},
};

use crate::{
    body::{H2_SEND_BUFFER, H2_SMALL_FRAME_BUDGET, H2Data, h2_error},
    http::h2::header_list_size,
    net::{Stream, Transport},
    runtime::{self, Event, Time},
};

/// The most streams on one connection, however many the server allows.
pub const MAX_STREAMS: usize = 128;
/// How much of a response may wait for a slow client. The connection's window covers that of every stream, so that
/// no client holds up another.
const STREAM_WINDOW: u32 = 256 << 10;

#[derive(Default)]
pub struct Session {
    /// There while the connection runs.
    sender: RefCell<Option<SendRequest<H2Data>>>,
    /// How many streams it takes. None until the server's SETTINGS have come.
    limit: Cell<usize>,
    leases: Cell<usize>,
    /// How long it stays open with no lease. `None` if it is to get no more.
    keep_for: Cell<Option<Duration>>,
    released_at: Cell<Time>,
    /// When the server last sent anything.
    heard_at: Cell<Time>,
    failure: Cell<Option<io::Error>>,
    /// It has opened, closed, or lost its last lease.
    changed: Event,
}

/// The right to one stream.
pub struct Lease {
    session: Rc<Session>,
    sent_at: Cell<Option<Time>>,
}

impl Session {
    /// A lease on it, if it has room and the server has not said GOAWAY.
    pub fn lease(self: &Rc<Self>) -> Option<Lease> {
        if self.leases.get() >= self.limit.get() || !self.is_kept() {
            return None;
        }
        let ready = self.sender.borrow_mut().as_mut()?.poll_ready(&mut Context::from_waker(Waker::noop()));
        if !matches!(ready, Poll::Ready(Ok(()))) {
            self.retire();
            return None;
        }
        Some(Lease::new(Rc::clone(self)))
    }

    pub fn is_kept(&self) -> bool {
        self.keep_for.get().is_some()
    }

    pub fn is_idle(&self) -> bool {
        self.leases.get() == 0
    }

    /// It gets no more leases, and closes after the last.
    pub fn retire(&self) {
        self.keep_for.set(None);
        self.changed.notify();
    }

    async fn run(self: Rc<Self>, stream: Stream, max_head: usize) {
        let outcome = self.drive(&Transport::to_server(&stream), max_head).await;
        self.failure.set(Some(outcome.err().unwrap_or_else(|| io::Error::other("it closed the connection"))));
        self.sender.take();
        self.retire();
    }

    async fn drive(&self, transport: &Transport<'_>, max_head: usize) -> io::Result<()> {
        let mut builder = h2::client::Builder::new();
        builder
            .enable_push(false)
            .initial_max_send_streams(0)
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS as u32)
            .data_frame_budget(H2_SMALL_FRAME_BUDGET)
            .max_send_buffer_size(H2_SEND_BUFFER)
            .max_header_list_size(header_list_size(max_head));
        let (sender, mut h2) = builder.handshake(transport).await.map_err(h2_error)?;
        self.sender.replace(Some(sender));
        let mut changes = pin!(self.changed.wait_until(|| false));
        poll_fn(|context| {
            let _ = changes.as_mut().poll(context);
            self.poll_turn(&mut h2, transport, context)
        })
        .await?;
        // With no sender left, `h2` says GOAWAY. That is a courtesy, and not waited for.
        if self.sender.take().is_some() && self.is_idle() && future::poll_once(&mut h2).await.is_some() {
            let _ = transport.poll_send();
        }
        Ok(())
    }

    /// Ready once the connection has ended, or is no longer wanted. Each lease has its own timeouts.
    fn poll_turn(
        &self,
        h2: &mut Connection<&Transport<'_>, H2Data>,
        transport: &Transport<'_>,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        let ended = Pin::new(&mut *h2).poll(context).map_err(h2_error);
        let sent = transport.poll_send();
        if ended.is_ready() || matches!(sent, Poll::Ready(Err(_))) {
            return if ended.is_ready() { ended } else { sent };
        }
        self.heard_at.set(transport.read_at());
        let limit = h2.max_concurrent_send_streams().min(MAX_STREAMS);
        if self.limit.replace(limit) != limit {
            self.changed.notify();
        }
        if !self.is_idle() {
            return Poll::Pending;
        }
        ready!(runtime::poll_until(self.released_at.get() + self.keep_for.get().unwrap_or_default()));
        Poll::Ready(Ok(()))
    }
}

impl Lease {
    /// The first lease on a new connection, which closes with it unless it is shared. It waits for the server's
    /// SETTINGS, since a stream past its limit would be refused. The caller bounds the wait.
    pub async fn open(stream: Stream, max_head: usize) -> io::Result<Self> {
        let lease = Self::new(Rc::default());
        let session = &lease.session;
        runtime::spawn(Rc::clone(session).run(stream, max_head));
        let outcome = || if session.limit.get() > 0 { Some(Ok(())) } else { session.failure.take().map(Err) };
        let opened = session.changed.wait_for(outcome).await;
        opened.map_err(|error| io::Error::new(error.kind(), format!("it does not speak HTTP/2: {error}")))?;
        Ok(lease)
    }

    fn new(session: Rc<Session>) -> Self {
        session.leases.set(session.leases.get() + 1);
        Self { session, sent_at: Cell::new(None) }
    }

    /// Opens its connection to other requests, and gives its limit on streams.
    pub fn share(&self, idle_timeout: Duration) -> (Rc<Session>, usize) {
        self.session.keep_for.set(self.session.sender.borrow().is_some().then_some(idle_timeout));
        (Rc::clone(&self.session), self.session.limit.get())
    }

    /// If it fails, nothing has been sent.
    pub fn send(
        &self,
        request: http::Request<()>,
        ends: bool,
    ) -> Result<(ResponseFuture, SendStream<H2Data>), h2::Error> {
        self.sent_at.set(Some(runtime::now()));
        // A sender takes no second request while its last may have to wait for room, so each gets its own.
        let mut sender = self.session.sender.borrow().clone().ok_or(h2::Reason::REFUSED_STREAM)?;
        sender.send_request(request, ends)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let session = &self.session;
        session.leases.set(session.leases.get() - 1);
        session.released_at.set(runtime::now());
        // A request was given up with not a byte from the server since. If its host has vanished, TCP would take a
        // quarter of an hour to say so.
        if self.sent_at.get().is_some_and(|sent_at| session.heard_at.get() < sent_at) {
            session.retire();
        } else if session.is_idle() {
            session.changed.notify();
        }
    }
}
