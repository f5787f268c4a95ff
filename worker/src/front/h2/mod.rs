//! HTTP/2 towards clients: a connection's task starts a task for each stream, and keeps the connection's timeouts.

mod reply;
mod request;
mod shutdown;

use std::{future::poll_fn, io, pin::pin, rc::Rc, task::Poll, time::Duration};

use shutdown::Shutdown;

use super::{Affinity, Connection, Next, Stage, linger};
use crate::{
    context::Worker,
    lifecycle::{Hold, Phase},
    log::log,
    message::Request,
    pipeline,
    proto::h2::{ConnectionError, Disconnect, Driver, ErrorCode, H2Stream, Incoming, Role, Session, StreamError},
    runtime::{
        self, Buffer, Time,
        memory::{self, Pressure},
    },
};

/// The kernel's limit on unsent bytes (TCP_NOTSENT_LOWAT) once a client uses priorities. It is low, so that an urgent
/// response can overtake others.
const MAX_UNSENT: u32 = 16 << 10;

const SLOW_HEAD: ConnectionError = ConnectionError::excess("a head took longer than server.header_timeout");

/// The state of an HTTP/2 connection that is kept while it is parked.
pub struct State {
    session: Rc<Session>,
    limits_unsent: bool,
    /// Delays the worker's retirement for as long as requests may begin on this connection.
    hold: Option<Hold>,
}

/// Why a connection's task ends.
enum End {
    /// The connection has no stream, and can be parked.
    Idle,
    /// The connection has had no stream for too long.
    Expired,
    /// The final GOAWAY has left, and all streams are done.
    Drained,
    Disconnect(Disconnect),
}

impl From<Disconnect> for End {
    fn from(cause: Disconnect) -> Self {
        Self::Disconnect(cause)
    }
}

/// The state of a connection's task, from its wake-up until the connection is parked or closed.
struct Task<'a> {
    worker: &'static Worker,
    connection: &'a Connection,
    state: &'a mut State,
    driver: Driver<'a>,
    /// When the connection was accepted, or its last stream ended. PINGs and the like do not change it.
    idle_since: Time,
    had_streams: bool,
    shutdown: Option<Shutdown>,
}

/// Serves a connection until it is idle or ends. `input` is what has been read already.
pub async fn serve(worker: &'static Worker, connection: &mut Connection, input: Buffer) -> Next {
    let config = &worker.prepared.config;
    let mut state = match connection.h2.take() {
        Some(state) => state,
        // HTTP/2 state cannot be handed over, so a retired worker must not create any.
        None if worker.lifecycle.is_retired() => return Next::HandOver(input),
        None => {
            connection.affinity = Affinity::shared();
            let session = Session::new(Role::Server, config.server.max_header_size);
            Box::new(State { session, limits_unsent: false, hold: Some(worker.lifecycle.hold()) })
        }
    };
    let session = Rc::clone(&state.session);
    let mut task = Task {
        worker,
        connection,
        state: &mut state,
        driver: Driver::new(&session, &connection.stream, input, config.defaults.timeouts.send),
        idle_since: connection.since,
        had_streams: false,
        shutdown: None,
    };
    let mut phase_changes = pin!(worker.lifecycle.watch());
    let end = poll_fn(|context| match task.run_turn() {
        Ok(()) => phase_changes.as_mut().poll(context).map(|()| unreachable!("the watch never ends")),
        Err(end) => Poll::Ready(end),
    });
    match end.await {
        End::Idle => {}
        end => return Box::pin(task.close(end)).await,
    }
    let idle_since = task.idle_since;
    drop(task);
    session.protocol_mut().shrink();
    if session.protocol().has_been_used() {
        connection.stage = Stage::Served;
    }
    (connection.since, connection.h2) = (idle_since, Some(state));
    Next::Idle
}

/// Sends GOAWAY on a parked connection that is about to be closed, so that the client retries a request that crosses
/// the close.
pub fn send_goaway(connection: &Connection) {
    if let Some(state) = &connection.h2 {
        let mut driver = Driver::new(&state.session, &connection.stream, Buffer::default(), Duration::MAX);
        driver.close(Some(ErrorCode::NO_ERROR), StreamError::Closed);
    }
}

impl Task<'_> {
    /// Reads frames, starts new streams, writes output and checks the timeouts, all without waiting.
    fn run_turn(&mut self) -> Result<(), End> {
        if self.state.hold.is_some() && self.worker.lifecycle.is_retired() {
            self.state.session.write(|protocol, out| protocol.go_away(ErrorCode::NO_ERROR, out));
        }
        self.state.session.protocol_mut().set_short_of_memory(memory::pressure() == Pressure::NearLimit);
        let received = self.driver.receive();
        self.log_refusals();
        received?;
        self.start_streams()?;
        self.shut_down_if_due();
        let is_sent = !self.driver.gathers() && self.driver.send()?.is_ready();
        let server = &self.worker.prepared.config.server;
        if self.driver.partial_head_since().is_some_and(|since| is_over(since, server.header_timeout)) {
            return Err(Disconnect::Violation(SLOW_HEAD).into());
        }
        if self.state.session.protocol().stream_count() > 0 {
            self.had_streams = true;
        } else if is_sent {
            self.check_idle()?;
        }
        self.driver.wait();
        Ok(())
    }

    /// Polls each new stream's handler in place. Most finish at once, and only the others stay as tasks.
    fn start_streams(&mut self) -> Result<(), Disconnect> {
        let (worker, listener, session) = (self.worker, self.connection.listener, &self.state.session);
        if !self.state.limits_unsent && session.protocol().has_priorities() {
            self.state.limits_unsent = true;
            self.connection.stream.limit_unsent(MAX_UNSENT);
        }
        loop {
            let Some(Incoming { id, request: head, defect, has_body }) = session.protocol_mut().accept() else {
                return Ok(());
            };

            self.had_streams = true;
            let stream = H2Stream::new(session, id);
            runtime::start(|| {
                request::serve_stream(
                    worker,
                    listener,
                    stream,
                    Request::new(head, self.connection.client()),
                    defect,
                    has_body,
                )
            });
            if session.is_batch_full() {
                let _ = self.driver.send()?;
            }
        }
    }

    #[inline]
    fn log_refusals(&self) {
        let Some(refused) = self.state.session.protocol_mut().take_refused() else { return };
        let (reason, others) = (refused.reason, refused.count - 1);
        let mut request = Request::new(refused.first, self.connection.client());
        pipeline::identify(self.worker, self.connection.listener, &mut request);
        let others = if others > 0 { format!(", and {others} more") } else { String::new() };
        log!(Info, request = &request, kind = reason, "refused an HTTP/2 stream with REFUSED_STREAM{others}: {reason}");
    }

    /// A relayed connection ends after its first requests too, so that the old worker which relays it can exit.
    fn shut_down_if_due(&mut self) {
        let session = &self.state.session;
        if self.worker.lifecycle.phase() != Phase::Serving || self.connection.relayed.is_some() && self.had_streams {
            self.shutdown.get_or_insert_with(Shutdown::begin).advance(session);
        }
        if !session.protocol().takes_streams() {
            self.state.hold = None;
        }
    }

    /// Decides whether to park or close a connection that has no stream and no output.
    fn check_idle(&mut self) -> Result<(), End> {
        let (server, protocol) = (&self.worker.prepared.config.server, || self.state.session.protocol());
        if std::mem::take(&mut self.had_streams) {
            self.idle_since = runtime::now();
        }
        let limit = if protocol().has_been_used() { server.keepalive_timeout } else { server.header_timeout };
        // A frame that has begun in time may be a request, and has `server.header_timeout` to end.
        let began_in_time = self.driver.partial_head_since().is_some_and(|since| since < self.idle_since + limit);
        // With no shutdown under way, the final GOAWAY was sent only if the client has forged the ACK of our shutdown
        // PING.
        if self.shutdown.map_or(!protocol().takes_streams(), |shutdown| {
            shutdown.is_complete(&self.state.session, self.worker.lifecycle.phase())
        }) {
            Err(End::Drained)
        } else if runtime::now() < self.idle_since + limit && self.shutdown.is_none() && self.driver.is_quiescent() {
            Err(End::Idle)
        } else if !began_in_time && is_over(self.idle_since, limit) {
            Err(End::Expired)
        } else {
            Ok(())
        }
    }

    async fn close(&mut self, end: End) -> Next {
        let (client, socket) = (self.connection.ip(), &self.connection.stream);
        let (goaway, lingers) = match end {
            End::Idle | End::Expired => (Some(ErrorCode::NO_ERROR), true),
            End::Drained => (None, true),
            End::Disconnect(Disconnect::Closed) => (None, false),
            End::Disconnect(Disconnect::Violation(ConnectionError { code, reason })) => {
                log!(Info, kind = reason, "closed a connection from {client}: {reason}");
                // A client that floods gets no lingering close.
                (Some(code), code != ErrorCode::ENHANCE_YOUR_CALM)
            }
            End::Disconnect(Disconnect::Stalled) => {
                log!(Info, "closed a connection from {client}: it took nothing for timeouts.send");
                let _ = socket.reset_on_close();
                (None, false)
            }
            End::Disconnect(Disconnect::Failed(error)) => {
                match error.kind() {
                    io::ErrorKind::InvalidData => log!(Info, "closed a connection from {client}: {error}"),
                    _ => log!(Debug, "lost the connection to {client}: {error}"),
                }
                (None, false)
            }
        };
        self.driver.close(goaway, StreamError::Closed);
        self.state.hold = None;
        if lingers {
            linger(socket, Buffer::default(), self.worker).await;
        }
        // Wait for the handlers, which count towards `max_connections` and must write their log lines before the worker
        // exits.
        self.driver.streams_released().await;
        Next::Close
    }
}

/// Whether `limit` has passed. If not, the running task is woken once it has.
fn is_over(since: Time, limit: Duration) -> bool {
    runtime::poll_until(since + limit).is_ready()
}
