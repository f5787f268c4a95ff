//! The state of a connection, in either role.
//!
//! The caller feeds bytes to `receive`, and sends whatever the methods append to `out`. Time is an argument, counted
//! from any fixed point. Each stream has an `Owner`, who is woken when the stream changes and must `release` it.

mod blocks;
mod floods;
mod flow;
mod heads;
mod receive;
mod send;
mod stream;

use std::{collections::VecDeque, mem, ops::Range, time::Duration};

use blocks::{PartialBlock, RefusedStreams};
use floods::{MAX_OVERHEAD_FRAMES, OVERHEAD_FRAME_BURST, RESET_BURST};
use stream::{Expecting, ReceiveWindow, Stream, Streams};

use super::{
    ErrorCode, MAX_STREAMS, PREFACE, StreamId,
    frame::{self, MAX_U31, kind, setting},
    hpack::{Decoder, Encoder},
};
use crate::message::{Fields, RequestHead, Response};
use crate::proto::mux::{Budget, Priority, RequestDefect};

pub use heads::OutgoingHead;
pub use receive::Pause;
pub use send::Wait;
pub use stream::{Owner, StreamError};

/// The size of every window before a setting or a WINDOW_UPDATE changes it.
const DEFAULT_WINDOW: u32 = 65_535;
/// The payload of the PING that follows the first GOAWAY.
const DRAIN_PING: [u8; 8] = *b"draining";

/// Which side of a connection Turnpike is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Turnpike is the server, and the peer is a client.
    Server,
    /// Turnpike is the client, and the peer is an upstream.
    Client,
}

impl Role {
    /// Returns the receive windows of one stream and of the whole connection. An upstream connection is shared, so its
    /// window is the sum of all stream windows, and no slow client can hold up another.
    const fn windows(self) -> (u32, u32) {
        match self {
            Self::Server => (512 << 10, 16 << 20),
            Self::Client => (256 << 10, (256 << 10) * MAX_STREAMS as u32),
        }
    }
}

/// A stream that a client has opened.
pub struct Incoming {
    pub id: StreamId,
    pub request: RequestHead,
    pub defect: Option<RequestDefect>,
    pub has_body: bool,
}

/// The result of `Connection::read`.
#[derive(Debug, PartialEq, Eq)]
pub enum Body {
    /// The caller's buffer now holds body bytes.
    Bytes,
    Pending,
    /// The body has ended, with these trailers if there are any.
    End(Option<Fields>),
}

/// How far the peer's side of the handshake has come.
#[derive(PartialEq, Eq)]
enum Handshake {
    AwaitsPreface,
    AwaitsSettings,
    Done,
}

/// The protocol state of one HTTP/2 connection. `O` is the `Owner` of each stream.
pub struct Connection<O> {
    role: Role,
    handshake: Handshake,
    /// The size limit of a head, from `server.max_header_size`.
    max_head: usize,
    decoder: Decoder,
    encoder: Encoder,
    streams: Streams<O>,
    incoming: VecDeque<Incoming>,
    refused: Option<Box<RefusedStreams>>,

    /// The highest id that the client has used.
    last_id: StreamId,
    /// The highest id that we have handed to an owner. A server's GOAWAY names it.
    last_accepted: StreamId,
    /// The highest id that we have reset. Frames that crossed a reset are ignored, for this stream and older ones.
    last_reset: StreamId,
    /// The latest range of stream ids that the client has skipped. It may not open them later.
    skipped: Range<StreamId>,
    /// Set by our final GOAWAY as a server, and by the peer's GOAWAY as a client.
    takes_no_streams: bool,
    is_shutdown_confirmed: bool,

    receive_window: ReceiveWindow,
    partial_block: Option<Box<PartialBlock>>,
    /// When the first bytes of the incomplete frame or header block arrived.
    partial_since: Option<Duration>,
    /// The sum of the streams' `head_cost`.
    head_cost: usize,
    /// When a new stream began to wait because of `is_at_capacity`. Releasing any stream clears this.
    at_capacity_since: Option<Duration>,
    is_short_of_memory: bool,
    resets: Budget,
    overhead_frames: Budget,

    send_window: i64,
    peer_initial_window: u32,
    peer_max_streams: u32,
    peer_max_header_list: u32,
    /// How many streams wait to send.
    waiting: usize,
    next_turn: u64,
    /// A PRIORITY_UPDATE that has come before its request. Only the latest is kept.
    early_priority: Option<(StreamId, Priority)>,
    has_priorities: bool,
}

impl<O: Owner> Connection<O> {
    /// Writes our side of the handshake.
    pub fn new(role: Role, max_head: usize, now: Duration, out: &mut Vec<u8>) -> Self {
        let (stream_window, connection_window) = role.windows();
        let connection = Self {
            role,
            handshake: if role == Role::Server { Handshake::AwaitsPreface } else { Handshake::AwaitsSettings },
            max_head,
            decoder: Decoder::default(),
            encoder: Encoder::default(),
            streams: Streams::new(),
            incoming: VecDeque::new(),
            refused: None,
            last_id: 0,
            last_accepted: 0,
            last_reset: 0,
            skipped: 0..0,
            takes_no_streams: false,
            is_shutdown_confirmed: false,
            receive_window: ReceiveWindow::new(connection_window),
            partial_block: None,
            partial_since: None,
            head_cost: 0,
            at_capacity_since: None,
            is_short_of_memory: false,
            resets: Budget::new(RESET_BURST, RESET_BURST, now),
            overhead_frames: Budget::new(OVERHEAD_FRAME_BURST, MAX_OVERHEAD_FRAMES, now),
            send_window: DEFAULT_WINDOW.into(),
            peer_initial_window: DEFAULT_WINDOW,
            peer_max_streams: u32::MAX,
            peer_max_header_list: u32::MAX,
            waiting: 0,
            next_turn: 0,
            early_priority: None,
            has_priorities: false,
        };
        let for_role: &[_] = match role {
            Role::Server => {
                &[(setting::MAX_CONCURRENT_STREAMS, MAX_STREAMS as u32), (setting::NO_RFC7540_PRIORITIES, 1)]
            }
            Role::Client => &[(setting::ENABLE_PUSH, 0)],
        };
        let max_list = connection.max_header_list().try_into().unwrap_or(u32::MAX);
        let for_both = [(setting::INITIAL_WINDOW_SIZE, stream_window), (setting::MAX_HEADER_LIST_SIZE, max_list)];
        let pairs = for_role.iter().chain(&for_both);
        let settings: Vec<_> =
            pairs.flat_map(|(id, value)| id.to_be_bytes().into_iter().chain(value.to_be_bytes())).collect();
        if role == Role::Client {
            out.extend_from_slice(PREFACE);
        }
        frame::write(out, kind::SETTINGS, 0, 0, &settings);
        frame::write(out, kind::WINDOW_UPDATE, 0, 0, &(connection_window - DEFAULT_WINDOW).to_be_bytes());
        connection
    }

    /// How many streams have not been released.
    pub fn stream_count(&self) -> usize {
        self.streams.len()
    }

    /// Whether the client has opened any stream yet.
    pub fn has_been_used(&self) -> bool {
        self.last_id > 0
    }

    pub fn takes_streams(&self) -> bool {
        !self.takes_no_streams
    }

    /// How many streams the server allows at once. It is zero until its SETTINGS have come.
    pub fn stream_limit(&self) -> usize {
        if self.handshake == Handshake::Done { MAX_STREAMS.min(self.peer_max_streams as usize) } else { 0 }
    }

    /// Whether the client has sent any RFC 9218 priority signal.
    pub fn has_priorities(&self) -> bool {
        self.has_priorities
    }

    /// Returns the streams that have got REFUSED_STREAM since the last call.
    #[inline]
    pub fn take_refused(&mut self) -> Option<Box<RefusedStreams>> {
        self.refused.take()
    }

    /// Returns the next stream that the client has opened. The caller becomes its owner.
    #[inline]
    pub fn accept(&mut self) -> Option<Incoming> {
        let next = self.incoming.pop_front();
        if next.is_none() {
            self.incoming = VecDeque::new();
        }
        next
    }

    /// Returns the owner of a stream.
    ///
    /// # Panics
    ///
    /// This and all other methods that take a stream's id panic if the stream has been released.
    pub fn owner(&mut self, id: StreamId) -> &mut O {
        &mut self.stream(id).owner
    }

    pub fn error(&mut self, id: StreamId) -> Option<StreamError> {
        self.stream(id).error
    }

    /// Takes the next response head that the server has sent on a stream.
    pub fn next_response(&mut self, id: StreamId) -> Result<Option<Response>, StreamError> {
        let stream = self.stream(id);
        stream.responses.pop_front().map_or_else(|| stream.error.map_or(Ok(None), Err), |response| Ok(Some(response)))
    }

    /// Replaces `buffer` with the body bytes received so far. Each call also confirms that the bytes of the previous
    /// call have been passed on, and only then does the flow-control window reopen for them. Bytes that arrived before
    /// an error are returned before the error.
    pub fn read(&mut self, id: StreamId, buffer: &mut Vec<u8>, out: &mut Vec<u8>) -> Result<Body, StreamError> {
        let stream = self.streams.get(id).expect("the stream has an owner");
        *buffer = mem::take(&mut stream.inbox);
        let passed_on = mem::replace(&mut stream.lent, buffer.len() as u32);
        stream.report_buffered();
        self.receive_window.release(passed_on, 0, out);
        if stream.expecting != Expecting::Nothing && stream.error.is_none() {
            stream.receive_window.release(passed_on, id, out);
        }
        match stream.expecting {
            _ if !buffer.is_empty() => Ok(Body::Bytes),
            Expecting::Nothing => Ok(Body::End(stream.trailers.take())),
            _ => stream.error.map_or(Ok(Body::Pending), Err),
        }
    }

    /// Forgets a stream, and resets it with `code` if it has not closed.
    pub fn release(&mut self, id: StreamId, code: ErrorCode, out: &mut Vec<u8>) {
        let stream = self.streams.remove(id).expect("the stream has an owner");
        if !stream.is_closed() {
            self.write_reset(id, code, out);
        } else if stream.error.is_none() {
            self.resets.earn(1);
        }
        self.receive_window.release(stream.lent + stream.inbox.len() as u32, 0, out);
        self.waiting -= usize::from(stream.waiting > 0);
        self.head_cost -= stream.head_cost;
        self.at_capacity_since = None;
    }

    /// Starts a graceful shutdown (RFC 9113 section 6.8): a GOAWAY that still allows every stream, and a PING. When the
    /// PING is answered, all requests that crossed the GOAWAY have come, and the final one is sent.
    pub fn announce_shutdown(&mut self, out: &mut Vec<u8>) {
        write_goaway(MAX_U31, ErrorCode::NO_ERROR, out);
        frame::write(out, kind::PING, 0, 0, &DRAIN_PING);
    }

    /// Whether the client has answered that PING, and so knows of the GOAWAY.
    pub fn is_shutdown_confirmed(&self) -> bool {
        self.is_shutdown_confirmed
    }

    /// Sends the final GOAWAY. Later streams are refused, and the client knows that it may send them again.
    pub fn go_away(&mut self, code: ErrorCode, out: &mut Vec<u8>) {
        self.takes_no_streams = true;
        write_goaway(self.last_accepted, code, out);
    }

    /// Fails all streams that have not closed, because the connection has ended.
    pub fn fail(&mut self, error: StreamError) {
        self.takes_no_streams = true;
        self.streams.iter_mut().for_each(|stream| stream.fail(error));
        for incoming in mem::take(&mut self.incoming) {
            self.release(incoming.id, ErrorCode::CANCEL, &mut Vec::new());
        }
    }

    /// Frees the stream list's spare memory while the connection has no stream. The HPACK tables stay.
    pub fn shrink(&mut self) {
        self.streams.shrink();
    }

    /// A header list past this size ends the connection. It is well above `max_head`, so that a head that is merely too
    /// long gets an error page and harms no other stream.
    fn max_header_list(&self) -> usize {
        self.max_head.saturating_mul(2).saturating_add(64 << 10)
    }

    #[inline]
    fn stream(&mut self, id: StreamId) -> &mut Stream<O> {
        self.streams.get(id).expect("the stream has an owner")
    }

    #[inline]
    fn add_stream(&mut self, id: StreamId, expecting: Expecting, priority: Priority, head_cost: usize) {
        self.next_turn += 1;
        self.head_cost += head_cost;
        self.streams.push(Stream {
            id,
            owner: O::default(),
            error: None,
            expecting,
            receive_window: ReceiveWindow::new(self.role.windows().0),
            responses: VecDeque::new(),
            inbox: Vec::new(),
            lent: 0,
            trailers: None,
            head_cost,
            has_sent_end: false,
            send_window: self.peer_initial_window.into(),
            priority,
            turn: self.next_turn,
            waiting: 0,
        });
    }

    fn write_reset(&mut self, id: StreamId, code: ErrorCode, out: &mut Vec<u8>) {
        self.last_reset = self.last_reset.max(id);
        frame::write(out, kind::RST_STREAM, 0, id, &code.0.to_be_bytes());
    }
}

fn write_goaway(last_stream: StreamId, code: ErrorCode, out: &mut Vec<u8>) {
    frame::write(out, kind::GOAWAY, 0, 0, [last_stream.to_be_bytes(), code.0.to_be_bytes()].as_flattened());
}
