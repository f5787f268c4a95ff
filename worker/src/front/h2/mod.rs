//! HTTP/2 towards clients: a connection from its preface to its GOAWAY. The `h2` crate does the framing, and has no
//! clock, so every timeout is here.

mod exchange;
mod idle;
mod streams;

use std::{
    future::poll_fn,
    io,
    pin::pin,
    rc::Rc,
    task::{Context, Poll, ready},
    time::Duration,
};

use h2::Reason;
use idle::Idle;
pub use idle::{dismiss_longest_idle, longest_idle_since};
use streams::Streams;

use super::{Connection, Parting, linger};
use crate::{
    body::{H2_SEND_BUFFER, H2_SMALL_FRAME_BUDGET, H2Data, h2_error},
    handler::Services,
    http::h2::header_list_size,
    log::log,
    net::Transport,
    phase::{self, Phase},
    runtime::{self, Buffer, Time},
};

const MAX_STREAMS: usize = 128;
/// A reset frees a stream's place at once, but its handler may go on for a while. New streams wait at this many.
const MAX_HANDLERS: usize = 2 * MAX_STREAMS;
/// How much of request bodies may wait for a slow upstream, for one stream and for all.
const STREAM_WINDOW: u32 = 512 << 10;
const CONNECTION_WINDOW: u32 = 4 << 20;
/// At a stop, how long an idle client has to confirm the GOAWAY.
const IDLE_AT_STOP: Duration = Duration::from_secs(1);

/// Why a connection ends.
enum End {
    /// Either side has said GOAWAY and all streams are done, or the client has closed.
    Closed,
    /// It has been idle for too long.
    Expired,
    /// It is idle, and its place is needed.
    Dismissed,
    SlowHead,
    Pushed,
    /// The client takes nothing.
    Stalled,
    ResetFlood,
    Failed(io::Error),
}

struct Session<'a> {
    server: &'static conf::Server,
    transport: &'a Transport<'a>,
    h2: h2::server::Connection<&'a Transport<'a>, H2Data>,
    streams: &'a Rc<Streams>,
    accepted: Time,
    /// When it first said GOAWAY.
    leaving_since: Option<Time>,
    idle: Idle,
}

/// `input` is what has been read already. The connection is never parked: its state lives in `h2`.
pub async fn serve(services: &'static Services, connection: &Connection, input: Buffer) -> Parting {
    let server = &services.plan.config.server;
    let transport = Transport::to_client(&connection.stream, input);
    let streams = Streams::new(services, connection);
    let handshake = async { settings(server).handshake(&transport).await.map_err(h2_error) };
    let h2 = match Box::pin(runtime::before(connection.since + server.header_timeout, handshake)).await {
        Ok(h2) => h2,
        Err(error) => {
            report(
                &if error.kind() == io::ErrorKind::TimedOut { End::SlowHead } else { End::Failed(error) },
                connection,
            );
            return Parting::Close;
        }
    };
    let (accepted, idle) = (connection.since, Idle::new(&connection.stream));
    let end = Session { server, transport: &transport, h2, streams: &streams, accepted, leaving_since: None, idle }
        .run()
        .await;
    report(&end, connection);
    // The rest is sent as far as it goes at once, or with patience if it holds responses.
    if transport.poll_send().is_pending() && matches!(end, End::Closed) {
        let _ = poll_fn(|_| poll_sent(&transport, &streams)).await;
    }
    match end {
        End::Stalled => drop(connection.stream.reset_on_close()),
        End::Dismissed | End::SlowHead | End::ResetFlood => {}
        _ => Box::pin(linger(&connection.stream, Buffer::default())).await,
    }
    // Its handlers count towards `max_connections`, and get to write their log lines before the worker exits.
    if streams.running() > 0 {
        let _ = connection.stream.shutdown();
        poll_fn(|context| streams.poll_none_running(context)).await;
    }
    Parting::Close
}

fn settings(server: &conf::Server) -> h2::server::Builder {
    let mut builder = h2::server::Builder::new();
    builder
        .max_concurrent_streams(MAX_STREAMS as u32)
        .max_pending_accept_reset_streams(MAX_HANDLERS)
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .data_frame_budget(H2_SMALL_FRAME_BUDGET)
        .max_send_buffer_size(H2_SEND_BUFFER)
        .max_header_list_size(header_list_size(server.max_header_size));
    builder
}

fn report(end: &End, connection: &Connection) {
    let client = connection.ip();
    match end {
        End::Closed | End::Expired | End::Dismissed => {}
        End::SlowHead => log!(Info, "closed a connection from {client}: a head took longer than server.header_timeout"),
        End::Pushed => log!(Info, "closed a connection from {client}: it sent an HTTP/2 PUSH_PROMISE"),
        End::Stalled => log!(Info, "closed a connection from {client}: it took nothing for timeouts.send"),
        End::ResetFlood => log!(Info, "closed a connection from {client}: it resets its HTTP/2 streams without pause"),
        End::Failed(error) if error.kind() == io::ErrorKind::InvalidData => {
            log!(Info, "closed a connection from {client}: HTTP/2 {error}");
        }
        End::Failed(error) => log!(Debug, "lost the connection to {client}: {error}"),
    }
}

/// Ready once all output has been sent.
fn poll_sent(transport: &Transport<'_>, streams: &Streams) -> Poll<Result<(), End>> {
    if let Poll::Ready(sent) = transport.poll_send() {
        return Poll::Ready(sent.map_err(End::Failed));
    }
    let since = transport.stalled_since().unwrap_or_else(runtime::now);
    runtime::poll_until(since + streams.send_timeout()).map(|()| Err(End::Stalled))
}

impl Session<'_> {
    async fn run(&mut self) -> End {
        let mut phase_changes = pin!(phase::watch());
        let end = poll_fn(|context| {
            let _ = phase_changes.as_mut().poll(context);
            self.poll_turn(context).map_or_else(Poll::Ready, |()| Poll::Pending)
        });
        let end = end.await;
        let reason = match end {
            End::Closed | End::Stalled | End::Failed(_) => return end,
            End::Expired | End::Dismissed => Reason::NO_ERROR,
            End::Pushed => Reason::PROTOCOL_ERROR,
            End::SlowHead | End::ResetFlood => Reason::ENHANCE_YOUR_CALM,
        };
        // It names the last stream that was taken, so a client knows to send any later one again.
        self.h2.abrupt_shutdown(reason);
        let _ = futures_lite::future::poll_once(poll_fn(|context| self.h2.poll_closed(context))).await;
        end
    }

    /// Does all that can be done now.
    fn poll_turn(&mut self, context: &mut Context<'_>) -> Result<(), End> {
        if self.idle.is_dismissed() {
            return Err(End::Dismissed);
        }
        let started = self.streams.started();
        if let Poll::Ready(closed) = self.poll_streams(context) {
            return Err(closed.map_or_else(|error| End::Failed(h2_error(error)), |()| End::Closed));
        }
        if self.transport.has_pushed() {
            return Err(End::Pushed);
        }
        if self.streams.is_flooded() {
            return Err(End::ResetFlood);
        }
        if poll_sent(self.transport, self.streams)?.is_pending() {
            // `h2` may have stopped reading, so the client is not to blame for what has not come.
            self.idle.leave();
            return Ok(());
        }
        if self.transport.head_open_since().is_some_and(|since| is_over(since, self.server.header_timeout)) {
            return Err(End::SlowHead);
        }
        if self.streams.started() > started {
            self.idle.leave();
        }
        if self.streams.poll_none_running(context).is_ready() && self.has_expired(context) {
            return Err(End::Expired);
        }
        Ok(())
    }

    /// Reads and writes frames, and starts a task for each new stream. Ready once the connection is over.
    fn poll_streams(&mut self, context: &mut Context<'_>) -> Poll<Result<(), h2::Error>> {
        loop {
            // A new client gets its first request in, since not all of them would try again.
            if phase::current() != Phase::Serving && self.streams.started() > 0 {
                self.h2.graceful_shutdown();
                self.leaving_since.get_or_insert_with(runtime::now);
            }
            if self.streams.running() >= MAX_HANDLERS || self.streams.is_flooded() {
                return self.h2.poll_closed(context);
            }
            let Some((request, mut respond)) = ready!(self.h2.poll_accept(context)?) else {
                return Poll::Ready(Ok(()));
            };
            // By never confirming the GOAWAY, a client could go on under access rules that a reload has replaced.
            if self.leaving_since.is_some_and(|since| runtime::now() >= since + self.server.header_timeout) {
                respond.send_reset(Reason::REFUSED_STREAM);
            } else {
                runtime::start(|| self.streams.answer(request, respond));
            }
        }
    }

    /// For a connection with nothing in hand. PINGs and the like do not make it any younger.
    fn has_expired(&mut self, context: &Context<'_>) -> bool {
        let (since, limit) = match self.streams.started() {
            0 => (self.accepted, self.server.header_timeout),
            _ => (self.idle.enter(context), self.server.keepalive_timeout),
        };
        is_over(since, if phase::current() == Phase::Stopping { limit.min(IDLE_AT_STOP) } else { limit })
    }
}

/// If it is not, the task is woken once it is.
fn is_over(since: Time, limit: Duration) -> bool {
    runtime::poll_until(since + limit).is_ready()
}
