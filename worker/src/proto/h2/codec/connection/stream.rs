//! The state of one stream (RFC 9113 section 5.1), and the table of a connection's streams.

use std::{collections::VecDeque, fmt};

use crate::{
    message::{Fields, Response},
    proto::h2::{
        ErrorCode, StreamId,
        frame::{self, kind},
    },
    proto::mux::Priority,
};

/// The reader and writer of a stream, which the connection notifies of changes. In a worker it is a task.
pub trait Owner: Default {
    /// Called when the stream has a new head, new bytes, room to send, or an error.
    fn wake(&self);

    /// Reports how much memory the stream holds for bytes and trailers that its owner has not taken.
    fn set_buffered(&mut self, bytes: usize);
}

/// Why a stream has ended early.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StreamError {
    /// The peer has sent RST_STREAM.
    Reset(ErrorCode),
    /// The server has certainly not acted on the request, so it is safe to send again (section 8.7).
    Unprocessed,
    /// The peer has broken the protocol or a limit.
    Violation(&'static str),
    /// The peer has taken nothing from the connection for too long.
    Stalled,
    /// The connection is gone, or we have reset the stream.
    Closed,
}

impl fmt::Display for StreamError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Reset(code) => write!(f, "it reset the stream with {code}"),
            Self::Unprocessed => f.write_str("it refused the stream"),
            Self::Violation(reason) => f.write_str(reason),
            Self::Stalled => f.write_str("timed out"),
            Self::Closed => f.write_str("the HTTP/2 connection has closed"),
        }
    }
}

impl std::error::Error for StreamError {}

/// The receive window of a stream or of the connection: how much the peer may still send (section 6.9).
pub struct ReceiveWindow {
    available: u32,
    /// Bytes that have been passed on, and not yet returned to the peer in a WINDOW_UPDATE.
    consumed: u32,
}

impl ReceiveWindow {
    pub fn new(size: u32) -> Self {
        Self { available: size, consumed: 0 }
    }

    /// Subtracts received bytes from the window. Returns false if the peer has exceeded it.
    pub fn take(&mut self, bytes: u32) -> bool {
        self.available.checked_sub(bytes).map(|left| self.available = left).is_some()
    }

    /// Returns flow-control credit to the peer. The WINDOW_UPDATE is delayed until it at least doubles the window.
    pub fn release(&mut self, bytes: u32, stream: StreamId, out: &mut Vec<u8>) {
        self.consumed += bytes;
        if self.consumed > 0 && self.consumed >= self.available {
            frame::write(out, kind::WINDOW_UPDATE, 0, stream, &self.consumed.to_be_bytes());
            self.available += std::mem::take(&mut self.consumed);
        }
    }
}

/// What a stream expects next from the peer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Expecting {
    /// `interim` counts the 1xx heads so far.
    Response { to_head: bool, interim: u8 },
    /// `left` is what remains of a declared length.
    Body { left: Option<u64> },
    /// The peer has ended its side.
    Nothing,
}

/// The state of one stream. It stays in the table until its owner releases it, even after it has closed.
pub struct Stream<O> {
    pub id: StreamId,
    pub owner: O,
    pub error: Option<StreamError>,

    pub expecting: Expecting,
    pub receive_window: ReceiveWindow,
    pub responses: VecDeque<Response>,
    /// Received bytes that the owner has not taken. The window bounds them.
    pub inbox: Vec<u8>,
    /// Bytes that the owner has taken, and may not have passed on yet.
    pub lent: u32,
    pub trailers: Option<Fields>,
    /// The stream's share of `SHARED_HEAD_BUDGET`.
    pub head_cost: usize,

    pub has_sent_end: bool,
    /// The send window. A change of SETTINGS_INITIAL_WINDOW_SIZE can make it negative (section 6.9.2).
    pub send_window: i64,
    pub priority: Priority,
    /// Among incremental streams of one urgency, the lowest turn sends first.
    pub turn: u64,
    /// How many bytes the stream's owner is waiting to send.
    pub waiting: u32,
}

impl<O: Owner> Stream<O> {
    pub fn is_closed(&self) -> bool {
        self.error.is_some() || self.has_sent_end && self.expecting == Expecting::Nothing
    }

    /// Returns the stream's sort key for sending. The lowest goes first (RFC 9218 section 10).
    pub fn rank(&self) -> (u8, bool, u64) {
        let Priority { urgency, incremental } = self.priority;
        (urgency, incremental, if incremental { self.turn } else { self.id.into() })
    }

    /// Whether the stream is waiting to send, and its own window allows that.
    pub fn is_ready_to_send(&self) -> bool {
        self.waiting > 0 && self.send_window > 0 && self.error.is_none()
    }

    pub fn fail(&mut self, error: StreamError) {
        if !self.is_closed() {
            self.error = Some(error);
            self.owner.wake();
        }
    }

    pub fn report_buffered(&mut self) {
        let heads = self.responses.iter().map(|response| &response.fields).chain(&self.trailers);
        let heads: usize = heads.map(|fields| fields.as_lines().len()).sum();
        self.owner.set_buffered(self.inbox.capacity() + self.lent as usize + heads);
    }
}

/// The streams in the order of their ids, which is the order in which they open.
pub struct Streams<O>(VecDeque<Stream<O>>);

impl<O> Streams<O> {
    pub fn new() -> Self {
        Self(VecDeque::new())
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn push(&mut self, stream: Stream<O>) {
        self.0.push_back(stream);
    }

    #[inline]
    pub fn get(&mut self, id: StreamId) -> Option<&mut Stream<O>> {
        let index = self.position(id)?;
        self.0.get_mut(index)
    }

    pub fn remove(&mut self, id: StreamId) -> Option<Stream<O>> {
        self.0.remove(self.position(id)?)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Stream<O>> {
        self.0.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Stream<O>> {
        self.0.iter_mut()
    }

    pub fn shrink(&mut self) {
        self.0.shrink_to_fit();
    }

    #[inline]
    fn position(&self, id: StreamId) -> Option<usize> {
        // Streams mostly finish in order, so check the oldest first.
        if self.0.front()?.id == id { Some(0) } else { self.0.binary_search_by_key(&id, |stream| stream.id).ok() }
    }
}
