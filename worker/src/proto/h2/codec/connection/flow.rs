//! The incoming frames that flow control concerns: DATA and WINDOW_UPDATE (RFC 9113 sections 5.2 and 6.9).

use super::{
    Connection, Expecting, Owner, Role, StreamError,
    receive::{AFTER_END, ReceiveContext, WRONG_LENGTH},
};
use crate::proto::h2::{ConnectionError, ErrorCode, StreamId, frame::MAX_U31};

const EMPTY_WINDOW_UPDATE: ConnectionError = ConnectionError::protocol("an HTTP/2 WINDOW_UPDATE adds nothing");
const WINDOW_OVERFLOW: ConnectionError =
    ConnectionError::new(ErrorCode::FLOW_CONTROL_ERROR, "it opened an HTTP/2 window past 2 GiB");
const PAST_WINDOW: ConnectionError =
    ConnectionError::new(ErrorCode::FLOW_CONTROL_ERROR, "it sent more than its HTTP/2 window allows");

impl<O: Owner> Connection<O> {
    pub(super) fn on_data(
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

    /// Applies a new SETTINGS_INITIAL_WINDOW_SIZE to the send window of every open stream (section 6.9.2).
    pub(super) fn set_initial_window(&mut self, size: u32) -> Result<(), ConnectionError> {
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

    pub(super) fn on_connection_window_update(&mut self, increment: u32) -> Result<(), ConnectionError> {
        self.send_window += i64::from(increment);
        match increment {
            0 => Err(EMPTY_WINDOW_UPDATE),
            _ if self.send_window > MAX_U31.into() => Err(WINDOW_OVERFLOW),
            _ => Ok(()),
        }
    }

    pub(super) fn on_stream_window_update(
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
}
