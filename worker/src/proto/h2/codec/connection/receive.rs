//! Handles each incoming frame. Header blocks are passed on to `blocks`, and DATA and WINDOW_UPDATE to `flow`.

use std::time::Duration;

use super::{Connection, DRAIN_PING, Expecting, Handshake, Owner, Role, StreamError};
use crate::proto::h2::{
    ConnectionError, ErrorCode, MAX_STREAMS, PREFACE, StreamId,
    frame::{self, Frame, MAX_PAYLOAD, flag, kind, setting},
    may_be_preface,
};
use crate::proto::mux::Priority;

/// No frame is processed while this much output is unsent, so a peer that does not read cannot make us queue more.
const MAX_OUTPUT: usize = 256 << 10;
/// One call of `receive` decodes about this many bytes of heads at most.
const MAX_DECODED_PER_CALL: usize = 1 << 20;
/// How long a new stream waits for another to end while the connection is at capacity. Then it is refused.
const CAPACITY_WAIT: Duration = Duration::from_secs(1);
/// The most parameters in one SETTINGS frame. Real peers send fewer than ten.
const MAX_SETTINGS: usize = 32;

/// Why `receive` has stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pause {
    NeedsInput,
    /// Too much output is unsent. `receive` can continue once some has been sent.
    OutputFull,
    /// A new stream waits until another is released, or until this time.
    AtCapacity(Duration),
    /// The call has decoded `MAX_DECODED_PER_CALL`, and must let other tasks run.
    Yielded,
}

/// The state that the frame handlers share during one call of `receive`.
pub(super) struct ReceiveContext<'a> {
    pub now: Duration,
    pub out: &'a mut Vec<u8>,
    pub decoded: usize,
}

impl<O: Owner> Connection<O> {
    /// Takes whole frames off the front of `input`. `out` holds all output that has not been sent yet.
    /// After an error, the caller must send `go_away` with its code, and `fail` the streams.
    pub fn receive(&mut self, input: &mut &[u8], now: Duration, out: &mut Vec<u8>) -> Result<Pause, ConnectionError> {
        let pause = self.receive_frames(input, &mut ReceiveContext { now, out, decoded: 0 })?;
        if pause != Pause::NeedsInput {
            // The time in which we do not read must not count towards the peer's header timeout.
            self.partial_since = None;
        } else if !input.is_empty() || self.partial_block.is_some() {
            self.partial_since.get_or_insert(now);
        }
        Ok(pause)
    }

    /// Returns when the incomplete head began to arrive, if there is one. `input` is what `receive` has left. While no
    /// stream is open, any partial frame counts as a head.
    pub fn partial_head_since(&self, input: &[u8]) -> Option<Duration> {
        let is_head = self.partial_block.is_some() || input.get(3) == Some(&kind::HEADERS);
        self.partial_since.filter(|_| is_head || self.streams.len() == 0)
    }

    /// Whether `receive` would get past this pause now.
    pub fn can_resume(&self, pause: Pause, out_len: usize) -> bool {
        match pause {
            Pause::NeedsInput => false,
            Pause::OutputFull => out_len < self.max_output(),
            Pause::AtCapacity(_) => !self.is_at_capacity(),
            Pause::Yielded => true,
        }
    }

    /// Returns how much unsent output pauses `receive`. The client role has a higher limit, because its output also
    /// holds its request heads. If those stopped it from reading, it would deadlock with a server that does not read
    /// while its responses wait.
    #[inline]
    fn max_output(&self) -> usize {
        match self.role {
            Role::Server => MAX_OUTPUT,
            Role::Client => self.max_head.saturating_mul(MAX_STREAMS).saturating_add(MAX_OUTPUT),
        }
    }

    fn receive_frames(&mut self, input: &mut &[u8], call: &mut ReceiveContext<'_>) -> Result<Pause, ConnectionError> {
        if self.handshake == Handshake::AwaitsPreface {
            if !may_be_preface(input) {
                return Err(ConnectionError::protocol("it did not start with the HTTP/2 preface"));
            }
            let Some(rest) = input.strip_prefix(PREFACE) else { return Ok(Pause::NeedsInput) };
            (*input, self.handshake) = (rest, Handshake::AwaitsSettings);
        }
        while let Some((frame, length)) = frame::parse(input)? {
            if call.out.len() >= self.max_output() {
                return Ok(Pause::OutputFull);
            }
            if call.decoded >= MAX_DECODED_PER_CALL {
                return Ok(Pause::Yielded);
            }
            if matches!(frame, Frame::Headers { stream, .. } if stream > self.last_id)
                && self.is_at_capacity()
                && let until = *self.at_capacity_since.get_or_insert(call.now) + CAPACITY_WAIT
                && call.now < until
            {
                return Ok(Pause::AtCapacity(until));
            }
            self.on_frame(frame, call)?;
            *input = &input[length..];
            if self.partial_block.is_none() {
                self.partial_since = None;
            }
        }
        Ok(Pause::NeedsInput)
    }

    #[inline]
    fn on_frame(&mut self, frame: Frame<'_>, call: &mut ReceiveContext<'_>) -> Result<(), ConnectionError> {
        match frame {
            Frame::Continuation { stream, fragment, ends_block } => {
                return self.on_continuation(stream, fragment, ends_block, call);
            }
            _ if self.partial_block.is_some() => {
                return Err(ConnectionError::protocol("another frame interrupts an HTTP/2 header block"));
            }
            Frame::Settings(settings) => self.on_settings(settings, call)?,
            _ if self.handshake != Handshake::Done => {
                return Err(ConnectionError::protocol("its first HTTP/2 frame is not SETTINGS"));
            }
            Frame::Headers { stream, fragment, ends_stream, ends_block } => {
                return self.on_headers(stream, fragment, ends_stream, ends_block, call);
            }
            Frame::Data { stream, bytes, flow_len, ends_stream } => {
                return self.on_data(stream, bytes, flow_len, ends_stream, call);
            }
            Frame::Reset { stream, code } => return self.on_reset(stream, code, call),
            Frame::WindowUpdate { stream: 0, increment } => self.on_connection_window_update(increment)?,
            Frame::WindowUpdate { stream, increment } => self.on_stream_window_update(stream, increment, call)?,
            Frame::Ping { payload, is_ack: false } => frame::write(call.out, kind::PING, flag::ACK, 0, &payload),
            Frame::Ping { payload: DRAIN_PING, .. } if self.role == Role::Server => {
                self.is_shutdown_confirmed = true;
                if self.takes_streams() {
                    self.go_away(ErrorCode::NO_ERROR, call.out);
                }
            }
            Frame::GoAway { last_stream, .. } if self.role == Role::Client => self.on_goaway(last_stream),
            Frame::PriorityUpdate { stream, value } => self.on_priority_update(stream, value)?,
            // A client's GOAWAY concerns only pushed streams, and there are none. It closes when it is done.
            Frame::GoAway { .. } | Frame::Ping { .. } | Frame::Ignored => {}
        }
        self.spend_overhead_frame(call.now)
    }

    fn on_settings(&mut self, settings: &[[u8; 6]], call: &mut ReceiveContext<'_>) -> Result<(), ConnectionError> {
        if settings.len() > MAX_SETTINGS {
            return Err(ConnectionError::excess("an HTTP/2 SETTINGS frame has more than 32 entries"));
        }
        for &[high, low, value @ ..] in settings {
            match (u16::from_be_bytes([high, low]), u32::from_be_bytes(value)) {
                (setting::HEADER_TABLE_SIZE, size) => self.encoder.limit_table(size as usize),
                (setting::MAX_CONCURRENT_STREAMS, count) => self.peer_max_streams = count,
                (setting::MAX_HEADER_LIST_SIZE, size) => self.peer_max_header_list = size,
                (setting::INITIAL_WINDOW_SIZE, size) => self.set_initial_window(size)?,
                (setting::MAX_FRAME_SIZE, size) if (MAX_PAYLOAD as u32..1 << 24).contains(&size) => {}
                (setting::MAX_FRAME_SIZE, _) | (setting::ENABLE_PUSH | setting::NO_RFC7540_PRIORITIES, 2..) => {
                    return Err(ConnectionError::protocol("an HTTP/2 setting is out of its range"));
                }
                _ => {}
            }
        }
        self.handshake = Handshake::Done;
        frame::write(call.out, kind::SETTINGS, flag::ACK, 0, &[]);
        Ok(())
    }

    fn on_reset(
        &mut self,
        id: StreamId,
        code: ErrorCode,
        call: &mut ReceiveContext<'_>,
    ) -> Result<(), ConnectionError> {
        self.check_not_idle(id)?;
        let Some(stream) = self.streams.get(id).filter(|stream| !stream.is_closed()) else {
            return self.spend_overhead_frame(call.now);
        };
        let is_unanswered = matches!(stream.expecting, Expecting::Response { .. });
        stream.fail(match code {
            ErrorCode::REFUSED_STREAM if is_unanswered => StreamError::Unprocessed,
            code => StreamError::Reset(code),
        });
        // A reset after the whole response wastes no work. gRPC clients send one when a call ends before their side has.
        if self.role == Role::Server && stream.has_sent_end {
            return self.spend_overhead_frame(call.now);
        }
        self.spend_reset(call.now)
    }

    /// Handles a server's GOAWAY. The server has not acted on streams above `last_stream` (section 6.8).
    fn on_goaway(&mut self, last_stream: StreamId) {
        self.takes_no_streams = true;
        for stream in self.streams.iter_mut().filter(|stream| stream.id > last_stream) {
            let is_unanswered = matches!(stream.expecting, Expecting::Response { .. });
            stream.fail(if is_unanswered { StreamError::Unprocessed } else { StreamError::Closed });
        }
    }

    /// Handles a PRIORITY_UPDATE frame (RFC 9218 section 7.1).
    fn on_priority_update(&mut self, id: StreamId, value: &[u8]) -> Result<(), ConnectionError> {
        if self.role == Role::Client || id.is_multiple_of(2) {
            return Err(ConnectionError::protocol("a PRIORITY_UPDATE names no request of a client"));
        }
        self.has_priorities = true;
        match self.streams.get(id) {
            Some(stream) => stream.priority = Priority::parse(value),
            None if id > self.last_id => self.early_priority = Some((id, Priority::parse(value))),
            None => {}
        }
        Ok(())
    }

    /// Section 5.1: only HEADERS and PRIORITY may name a stream that has not been opened.
    pub(super) fn check_not_idle(&self, id: StreamId) -> Result<(), ConnectionError> {
        match id > self.last_id || id.is_multiple_of(2) {
            true => Err(ConnectionError::protocol("a frame names an HTTP/2 stream that was never opened")),
            false => Ok(()),
        }
    }

    /// Treats an error as one of the stream alone (section 5.4.2).
    #[cold]
    pub(super) fn stream_error(
        &mut self,
        id: StreamId,
        error: ConnectionError,
        call: &mut ReceiveContext<'_>,
    ) -> Result<(), ConnectionError> {
        if let Some(stream) = self.streams.get(id) {
            stream.fail(StreamError::Violation(error.reason));
        }
        self.write_reset(id, error.code, call.out);
        self.spend_reset(call.now)
    }
}

pub(super) const AFTER_END: ConnectionError =
    ConnectionError::new(ErrorCode::STREAM_CLOSED, "a frame came after the end of its HTTP/2 stream");
pub(super) const WRONG_LENGTH: ConnectionError = ConnectionError::protocol("the body differs from its Content-Length");
