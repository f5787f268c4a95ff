//! Incoming header blocks: joins HEADERS and CONTINUATION frames, and applies each complete block to its stream.

use super::{
    Connection, Expecting, Incoming, Owner, Role,
    receive::{AFTER_END, ReceiveContext, WRONG_LENGTH},
};
use crate::{
    message::{MAX_INTERIM, RequestHead, Response, TOO_MANY_INTERIM, Version},
    proto::h2::{ConnectionError, ErrorCode, MAX_STREAMS, StreamId, hpack::DecodeError},
    proto::mux::{HeadBuilder, Priority},
};

/// The most unreleased streams, open or closed. A reset stream no longer counts towards `MAX_STREAMS`, but its handler
/// may still be running (the Rapid Reset attack).
const MAX_HANDLERS: usize = 2 * MAX_STREAMS;
const MAX_HANDLERS_SHORT_OF_MEMORY: usize = 16;
/// A few bytes of HPACK can decode to a large head, so decoded heads have a memory budget. The head of each unreleased
/// stream may take `FREE_HEAD` bytes, and the excess of all heads counts towards `SHARED_HEAD_BUDGET`.
const FREE_HEAD: usize = 12 << 10;
const SHARED_HEAD_BUDGET: usize = 224 << 10;
/// A header block may have this many frames, and one more for each KiB of it.
const MIN_BLOCK_FRAMES: usize = 16;

const BLOCK_TOO_LARGE: ConnectionError = ConnectionError::excess("a head is far longer than server.max_header_size");

/// A header block whose END_HEADERS flag has not arrived yet.
pub struct PartialBlock {
    stream: StreamId,
    ends_stream: bool,
    bytes: Vec<u8>,
    frames: usize,
}

/// New streams that were refused unprocessed, for the error log.
pub struct RefusedStreams {
    pub count: u64,
    /// Why the first one was refused, and its request.
    pub reason: &'static str,
    pub first: RequestHead,
}

impl<O: Owner> Connection<O> {
    /// Returns the memory that an incomplete header block holds.
    pub fn partial_block_size(&self) -> usize {
        self.partial_block.as_ref().map_or(0, |block| block.bytes.capacity())
    }

    /// Sets whether the worker is short of memory. While it is, the connection accepts fewer concurrent streams.
    pub fn set_short_of_memory(&mut self, is_short: bool) {
        self.is_short_of_memory = is_short;
    }

    /// Whether a new stream must wait, because the unreleased streams have reached the handler limit or used up
    /// `SHARED_HEAD_BUDGET`.
    pub(super) fn is_at_capacity(&self) -> bool {
        let max_handlers = if self.is_short_of_memory { MAX_HANDLERS_SHORT_OF_MEMORY } else { MAX_HANDLERS };
        self.head_cost >= SHARED_HEAD_BUDGET || self.streams.len() >= max_handlers
    }

    #[inline]
    pub(super) fn on_headers(
        &mut self,
        stream: StreamId,
        fragment: &[u8],
        ends_stream: bool,
        ends_block: bool,
        call: &mut ReceiveContext<'_>,
    ) -> Result<(), ConnectionError> {
        if ends_block {
            return self.on_block(stream, fragment, ends_stream, call);
        }
        self.partial_block = Some(Box::new(PartialBlock { stream, ends_stream, bytes: fragment.into(), frames: 1 }));
        Ok(())
    }

    pub(super) fn on_continuation(
        &mut self,
        stream: StreamId,
        fragment: &[u8],
        ends_block: bool,
        call: &mut ReceiveContext<'_>,
    ) -> Result<(), ConnectionError> {
        let block = self.partial_block.take().filter(|block| block.stream == stream);
        let mut block = block.ok_or(ConnectionError::protocol("an HTTP/2 CONTINUATION continues nothing"))?;
        block.frames += 1;
        block.bytes.extend_from_slice(fragment);
        if block.bytes.len() > self.max_header_list() {
            return Err(BLOCK_TOO_LARGE);
        }
        if block.frames > MIN_BLOCK_FRAMES + (block.bytes.len() >> 10) {
            return Err(ConnectionError::excess("a head comes in too many HTTP/2 frames"));
        }
        if ends_block {
            return self.on_block(stream, &block.bytes, block.ends_stream, call);
        }
        self.partial_block = Some(block);
        Ok(())
    }

    /// Decodes the block whatever becomes of its stream, because it may change the dynamic table (section 4.3).
    fn on_block(
        &mut self,
        id: StreamId,
        block: &[u8],
        ends: bool,
        call: &mut ReceiveContext<'_>,
    ) -> Result<(), ConnectionError> {
        let (mut head, limit) = (HeadBuilder::new(self.max_head), self.max_header_list());
        call.decoded += self.decoder.decode(block, limit, |header| head.push(header)).map_err(|error| match error {
            DecodeError::Invalid => ConnectionError::new(ErrorCode::COMPRESSION_ERROR, "a head is not valid HPACK"),
            DecodeError::TooLarge => BLOCK_TOO_LARGE,
        })?;
        if self.role == Role::Server && id > self.last_id && !id.is_multiple_of(2) {
            return self.on_request(id, head, ends, call);
        }
        self.check_not_idle(id)?;
        let outcome = match self.streams.get(id).filter(|stream| !stream.is_closed()).map(|stream| stream.expecting) {
            Some(Expecting::Response { to_head, interim }) => self.on_response(id, head, ends, to_head, interim),
            Some(Expecting::Body { left }) => self.on_trailers(id, head, ends, left),
            Some(Expecting::Nothing) => Err(AFTER_END),
            None if self.skipped.contains(&id) => {
                return Err(ConnectionError::protocol("a new HTTP/2 stream has a lower id than an earlier one"));
            }
            None if id <= self.last_reset => return self.spend_overhead_frame(call.now),
            None => return Err(AFTER_END),
        };
        self.earn_overhead_frames(0);
        outcome.or_else(|error| self.stream_error(id, error, call))
    }

    #[inline]
    fn on_request(
        &mut self,
        id: StreamId,
        head: HeadBuilder,
        ends: bool,
        call: &mut ReceiveContext<'_>,
    ) -> Result<(), ConnectionError> {
        if id > self.last_id + 2 {
            self.skipped = self.last_id + 1..id;
        }
        self.last_id = id;
        let open = || self.streams.iter().filter(|stream| !stream.is_closed()).count();
        if self.takes_no_streams || self.is_at_capacity() || self.streams.len() >= MAX_STREAMS && open() >= MAX_STREAMS
        {
            self.note_refusal(head, ends);
            return self.stream_error(id, ConnectionError::new(ErrorCode::REFUSED_STREAM, "there is no room"), call);
        }
        let updated = self.early_priority.filter(|(stream, _)| *stream == id).map(|(_, priority)| priority);
        let (priority, cost) = (updated.or(head.priority), head.size().saturating_sub(FREE_HEAD));
        let (request, defect) = head.into_request(Version::Http2, ends);
        let expecting = if ends { Expecting::Nothing } else { Expecting::Body { left: request.length } };
        self.add_stream(id, expecting, priority.unwrap_or(Priority::UNSIGNALLED), cost);
        self.incoming.push_back(Incoming { id, request, defect, has_body: !ends });
        self.has_priorities |= priority.is_some();
        self.last_accepted = id;
        self.earn_overhead_frames(0);
        Ok(())
    }

    #[cold]
    fn note_refusal(&mut self, head: HeadBuilder, ends: bool) {
        let reason = match (self.takes_no_streams, self.is_at_capacity(), self.is_short_of_memory) {
            (true, ..) => "the connection is closing, and has sent GOAWAY",
            (_, true, true) => "the worker is near server.max_buffer_memory",
            (_, true, false) => "the connection's requests in flight are too many, or their headers too large",
            (_, false, _) => "the client has opened more streams than SETTINGS_MAX_CONCURRENT_STREAMS allows",
        };
        let first = || Box::new(RefusedStreams { count: 0, reason, first: head.into_request(Version::Http2, ends).0 });
        self.refused.get_or_insert_with(first).count += 1;
    }

    fn on_response(
        &mut self,
        id: StreamId,
        head: HeadBuilder,
        ends: bool,
        to_head: bool,
        interim: u8,
    ) -> Result<(), ConnectionError> {
        let Response { status, fields, length: declared, .. } =
            head.into_response().map_err(ConnectionError::protocol)?;
        let has_body = !to_head && status.allows_body();
        let stream = self.stream(id);
        stream.expecting = match (status.is_interim(), ends) {
            (true, true) => return Err(ConnectionError::protocol("an interim response ends the stream")),
            (true, false) if interim == MAX_INTERIM => {
                return Err(ConnectionError::excess(TOO_MANY_INTERIM));
            }
            (true, false) => Expecting::Response { to_head, interim: interim + 1 },
            (false, true) if has_body && declared.is_some_and(|length| length > 0) => return Err(WRONG_LENGTH),
            (false, true) => Expecting::Nothing,
            (false, false) => Expecting::Body { left: if has_body { declared } else { Some(0) } },
        };
        let length = match ends {
            _ if !has_body => declared,
            true => Some(0),
            // A declared length of zero is dropped, because it would end the response before any trailers arrive.
            false => declared.filter(|&length| length > 0),
        };
        stream.responses.push_back(Response::of(status, fields, length));
        stream.report_buffered();
        stream.owner.wake();
        Ok(())
    }

    fn on_trailers(
        &mut self,
        id: StreamId,
        head: HeadBuilder,
        ends: bool,
        left: Option<u64>,
    ) -> Result<(), ConnectionError> {
        // Only a client's trailers count towards `SHARED_HEAD_BUDGET`. An upstream connection is shared, so one slow
        // client could use up its budget and fail the streams of other clients.
        let cost = if self.role == Role::Server { head.size().saturating_sub(FREE_HEAD) } else { 0 };
        let trailers = head.into_trailers().map_err(ConnectionError::protocol)?;
        if !ends {
            return Err(ConnectionError::protocol("trailers do not end the stream"));
        }
        if left.is_some_and(|left| left > 0) {
            return Err(WRONG_LENGTH);
        }
        if cost > 0 && self.head_cost >= SHARED_HEAD_BUDGET {
            return Err(ConnectionError::excess("the heads and trailers of its streams are too long together"));
        }
        self.head_cost += cost;
        let stream = self.stream(id);
        (stream.trailers, stream.expecting) = (Some(trailers), Expecting::Nothing);
        stream.head_cost += cost;
        stream.report_buffered();
        stream.owner.wake();
        Ok(())
    }
}
