//! Outgoing DATA frames: flow control, and the order in which streams send.
//!
//! A stream has no send queue. Its owner asks for `room` and writes straight into the connection's output, or waits
//! until `schedule` wakes it. So a peer that stops reading pins only that output.

use super::{Connection, Owner, StreamError};
use crate::proto::h2::{
    StreamId,
    frame::{self, FLAGS_OFFSET, HEADER_LEN, MAX_PAYLOAD, flag, kind},
};

/// The largest DATA payload that we send. With its frame header, it fills one TLS record.
const MAX_DATA: usize = MAX_PAYLOAD - HEADER_LEN;
/// A DATA frame that flow control has cut below this size earns the peer no flood budget.
const MIN_USEFUL_DATA: usize = 256;

/// What a stream waits for before it can send.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    StreamWindow,
    /// The connection's window is shut, its output is full, or other streams come first.
    Connection,
}

impl<O: Owner> Connection<O> {
    /// Returns how many of `wanted` bytes fit into the stream's next DATA frame, given `space` free bytes in the
    /// output. If none fit, the stream is marked as waiting, and its owner is woken when it should ask again.
    #[inline]
    pub fn room(&mut self, id: StreamId, wanted: u64, space: usize) -> Result<Result<usize, Wait>, StreamError> {
        let stream = self.streams.get(id).expect("the stream has an owner");
        stream.error.map_or(Ok(()), Err)?;
        let was_waiting = std::mem::take(&mut stream.waiting) > 0;
        self.waiting -= usize::from(was_waiting);
        let (window, rank) = (stream.send_window, stream.rank());
        let wait = if window <= 0 {
            Wait::StreamWindow
        } else if self.send_window <= 0
            || space <= HEADER_LEN
            || self.waiting > 0 && self.streams.iter().any(|other| other.is_ready_to_send() && other.rank() < rank)
        {
            Wait::Connection
        } else {
            let window = window.min(self.send_window) as u64;
            return Ok(Ok((wanted.min(window) as usize).min(space - HEADER_LEN).min(MAX_DATA)));
        };
        self.waiting += 1;
        self.stream(id).waiting = wanted.try_into().unwrap_or(u32::MAX);
        Ok(Err(wait))
    }

    /// Writes a DATA frame of at most the `room` that the stream has just been given. `wanted` is what it asked for.
    #[inline]
    pub fn send_data(&mut self, id: StreamId, bytes: &[u8], wanted: u64, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.data_header(id, bytes.len(), wanted));
        out.extend_from_slice(bytes);
    }

    /// Like `send_data`, but only returns the frame header, for a caller that writes the payload into the output
    /// itself.
    #[inline]
    pub fn data_header(&mut self, id: StreamId, length: usize, wanted: u64) -> [u8; HEADER_LEN] {
        self.next_turn += 1;
        self.send_window -= length as i64;
        let turn = self.next_turn;
        let stream = self.stream(id);
        stream.send_window -= length as i64;
        stream.turn = turn;
        if length >= MIN_USEFUL_DATA || length as u64 == wanted {
            self.earn_overhead_frames(length);
        }
        frame::header(kind::DATA, 0, id, length)
    }

    /// Ends our side of a stream. `last_frame` is the offset of the stream's last frame in `out`, if that is still
    /// unsent. That frame then gets the END_STREAM flag, which saves an empty DATA frame.
    pub fn send_end(&mut self, id: StreamId, last_frame: Option<usize>, out: &mut Vec<u8>) -> Result<(), StreamError> {
        let stream = self.stream(id);
        stream.error.map_or(Ok(()), Err)?;
        stream.has_sent_end = true;
        match last_frame {
            Some(start) => out[start + FLAGS_OFFSET] |= flag::END_STREAM,
            None => frame::write(out, kind::DATA, flag::END_STREAM, id, &[]),
        }
        Ok(())
    }

    /// Whether a stream waits to send.
    pub fn has_waiting_streams(&self) -> bool {
        self.waiting > 0
    }

    /// Wakes waiting streams in the order of their priority, as many as it takes to fill `space` bytes. Returns whether
    /// others could send too. The caller must then call again once the woken ones have run, as they may not use it all.
    pub fn schedule(&mut self, space: usize) -> bool {
        if self.waiting == 0 || space <= HEADER_LEN {
            return false;
        }
        let mut left = self.send_window.min(space as i64);
        while let Some(stream) =
            self.streams.iter_mut().filter(|stream| stream.is_ready_to_send()).min_by_key(|it| it.rank())
        {
            if left <= 0 {
                return self.send_window > 0;
            }
            // An incremental stream sends one frame, and then lets the next one have its turn.
            let share = if stream.priority.incremental { MAX_DATA as i64 } else { i64::MAX };
            left -= stream.send_window.min(std::mem::take(&mut stream.waiting).into()).min(share) + HEADER_LEN as i64;
            stream.owner.wake();
            self.waiting -= 1;
        }
        false
    }
}
