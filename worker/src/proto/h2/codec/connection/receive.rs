//! Handles each incoming frame. Header blocks are passed on to `blocks`.

use std::time::Duration;

use super::{Connection, DRAIN_PING, Expecting, Handshake, Owner, Role, StreamError};
use crate::proto::h2::{
    ConnectionError, ErrorCode, MAX_STREAMS, PREFACE, StreamId,
    frame::{self, Frame, MAX_PAYLOAD, MAX_U31, flag, kind, setting},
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

    /// Applies a new SETTINGS_INITIAL_WINDOW_SIZE to the send window of every open stream (section 6.9.2).
    fn set_initial_window(&mut self, size: u32) -> Result<(), ConnectionError> {
        let change = i64::from(size) - i64::from(std::mem::replace(&mut self.peer_initial_window, size));
        let mut largest = i64::from(size);
        for stream in self.streams.iter_mut().filter(|stream| !stream.is_closed()) {
            stream.send_window += change;
            largest = largest.max(stream.send_window);
            // A stream that waited for the connection may now wait for its own window, which has a timeout.
            if stream.waiting > 0 {
                stream.owner.wake();
            }
        }
        if largest > MAX_U31.into() { Err(WINDOW_OVERFLOW) } else { Ok(()) }
    }

    fn on_connection_window_update(&mut self, increment: u32) -> Result<(), ConnectionError> {
        self.send_window += i64::from(increment);
        match increment {
            0 => Err(EMPTY_WINDOW_UPDATE),
            _ if self.send_window > MAX_U31.into() => Err(WINDOW_OVERFLOW),
            _ => Ok(()),
        }
    }

    fn on_stream_window_update(
        &mut self,
        id: StreamId,
        increment: u32,
        call: &mut ReceiveContext<'_>,
    ) -> Result<(), ConnectionError> {
        self.check_not_idle(id)?;
        let Some(stream) = self.streams.get(id).filter(|stream| !stream.is_closed()) else { return Ok(()) };
        stream.send_window += i64::from(increment);
        match increment {
            0 => self.stream_error(id, EMPTY_WINDOW_UPDATE, call),
            _ if stream.send_window > MAX_U31.into() => self.stream_error(id, WINDOW_OVERFLOW, call),
            _ => Ok(()),
        }
    }

    fn on_data(
        &mut self,
        id: StreamId,
        bytes: &[u8],
        flow_len: u32,
        ends_stream: bool,
        call: &mut ReceiveContext<'_>,
    ) -> Result<(), ConnectionError> {
        self.check_not_idle(id)?;
        if !self.receive_window.take(flow_len) {
            return Err(PAST_WINDOW);
        }
        let outcome = self.deliver(id, bytes, flow_len, ends_stream, call.out);
        // Padding and dropped bytes are credited at once, or the connection's window would shrink for good.
        let kept = if outcome == Ok(true) { bytes.len() as u32 } else { 0 };
        self.receive_window.release(flow_len - kept, 0, call.out);
        match outcome {
            Err(error) => self.stream_error(id, error, call),
            Ok(true) if kept > 0 || ends_stream => {
                self.earn_overhead_frames(bytes.len());
                Ok(())
            }
            // Large frames on a reset stream are no flood: a whole window of an upload may have crossed our RST_STREAM.
            Ok(false) if bytes.len() >= 1 << 10 => Ok(()),
            Ok(_) => self.spend_overhead_frame(call.now),
        }
    }

    /// Puts the bytes of a DATA frame into their stream's inbox. Returns false if the frame is to be ignored.
    fn deliver(
        &mut self,
        id: StreamId,
        bytes: &[u8],
        flow_len: u32,
        ends_stream: bool,
        out: &mut Vec<u8>,
    ) -> Result<bool, ConnectionError> {
        let may_have_crossed_reset = id <= self.last_reset;
        let Some(stream) = self.streams.get(id).filter(|stream| !stream.is_closed()) else {
            return if may_have_crossed_reset { Ok(false) } else { Err(AFTER_END) };
        };
        let is_answered = self.role == Role::Server && stream.has_sent_end;
        match &mut stream.expecting {
            Expecting::Nothing => return Err(AFTER_END),
            Expecting::Response { .. } => {
                return Err(ConnectionError::protocol("DATA came before the response's head"));
            }
            Expecting::Body { left: None } => {}
            // A client that has its whole response may end its upload short. Both sides are done, so no reset is due.
            Expecting::Body { left: Some(left) } if is_answered && ends_stream && *left > bytes.len() as u64 => {
                stream.fail(StreamError::Violation(WRONG_LENGTH.reason));
                return Ok(false);
            }
            Expecting::Body { left: Some(left) } => {
                *left = left
                    .checked_sub(bytes.len() as u64)
                    .filter(|&left| left == 0 || !ends_stream)
                    .ok_or(WRONG_LENGTH)?;
            }
        }
        if !stream.receive_window.take(flow_len) {
            return Err(PAST_WINDOW);
        }
        stream.inbox.extend_from_slice(bytes);
        if ends_stream {
            stream.expecting = Expecting::Nothing;
        } else {
            stream.receive_window.release(flow_len - bytes.len() as u32, id, out);
        }
        stream.report_buffered();
        stream.owner.wake();
        Ok(true)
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

    /// Charges a reset to the flood budget, because it costs a client almost nothing and may cost us a request to an
    /// upstream. A server's resets are free, since it can reset only the streams that we open.
    fn spend_reset(&mut self, now: Duration) -> Result<(), ConnectionError> {
        match self.role == Role::Client || self.resets.spend(now) {
            true => Ok(()),
            false => Err(ConnectionError::excess("it resets its HTTP/2 streams without pause")),
        }
    }

    pub(super) fn spend_overhead_frame(&mut self, now: Duration) -> Result<(), ConnectionError> {
        match self.overhead_frames.spend(now) {
            true => Ok(()),
            false => Err(ConnectionError::excess("it sends HTTP/2 frames that do no work without pause")),
        }
    }

    /// Adds to the budget for frames that do no work. A peer may legitimately answer a useful frame with a PING and two
    /// WINDOW_UPDATEs, and a long frame with more.
    #[inline]
    pub(super) fn earn_overhead_frames(&mut self, payload_len: usize) {
        self.overhead_frames.earn(4 + payload_len as u32 / 256);
    }
}

pub(super) const AFTER_END: ConnectionError =
    ConnectionError::new(ErrorCode::STREAM_CLOSED, "a frame came after the end of its HTTP/2 stream");
pub(super) const WRONG_LENGTH: ConnectionError = ConnectionError::protocol("the body differs from its Content-Length");
const EMPTY_WINDOW_UPDATE: ConnectionError = ConnectionError::protocol("an HTTP/2 WINDOW_UPDATE adds nothing");
const WINDOW_OVERFLOW: ConnectionError =
    ConnectionError::new(ErrorCode::FLOW_CONTROL_ERROR, "it opened an HTTP/2 window past 2 GiB");
const PAST_WINDOW: ConnectionError =
    ConnectionError::new(ErrorCode::FLOW_CONTROL_ERROR, "it sent more than its HTTP/2 window allows");
