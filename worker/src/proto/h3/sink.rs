//! Sends a response over HTTP/3. Its frames are gathered into chunks, which QUIC keeps until they are acknowledged.

use std::{
    borrow::Borrow,
    future::poll_fn,
    mem, slice,
    task::{Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use quinn_proto::WriteError;

use super::{
    H3Stream, file_frames,
    frame::{DATA_HEADER, kind, write_frame},
    response,
    scheduler::{Rank, transport_priority},
};
use crate::{
    fs::Extent,
    message::{Fields, Piece, Response, Sink, TransferError, TransferResult, date},
    proto::{
        mux::{Priority, SendProgress},
        quic::{CHUNK, Chunk},
    },
    runtime::{self, Buffer, Time},
};

/// A body of up to this size shares the allocation of its head.
const SMALL_BODY: u64 = 4 << 10;

/// The `Sink` of one HTTP/3 stream.
pub struct H3Sink<'a> {
    stream: &'a H3Stream,
    priority: Priority,
    /// The stream's place in the scheduler's queue, while it waits there.
    rank: Option<Rank>,
    /// The frames of the next chunk.
    frames: Vec<u8>,
    /// The rest of a chunk that QUIC has not taken yet, and the memory of that chunk.
    unsent: Bytes,
    unsent_memory: usize,
    /// The memory that the scheduler has been told waits for flow control.
    blocked: usize,
    progress: SendProgress,
}

impl<'a> H3Sink<'a> {
    pub fn new(stream: &'a H3Stream, priority: Priority) -> Self {
        let mut sink = Self {
            stream,
            priority: Priority::UNSIGNALLED,
            rank: None,
            frames: Vec::new(),
            unsent: Bytes::new(),
            unsent_memory: 0,
            blocked: 0,
            progress: SendProgress::default(),
        };
        sink.set_priority(priority);
        sink
    }

    pub fn has_ended(&self) -> bool {
        self.stream.has_sent_end.get()
    }

    /// Adds a response head to the next chunk. `length` is the length of the body that follows it.
    pub fn push_head(&mut self, response: &Response, length: Option<u64>) {
        const STATUS_DATE_AND_LENGTH: usize = 80;
        let body = length.filter(|&length| length <= SMALL_BODY).unwrap_or(0) as usize;
        self.frames.reserve_exact(response.fields.as_lines().len() + STATUS_DATE_AND_LENGTH + body);
        response::write_head(&mut self.frames, response, &date::at(runtime::unix_time().as_secs()));
        self.progress.left = length;
    }

    fn set_priority(&mut self, priority: Priority) {
        if mem::replace(&mut self.priority, priority) != priority {
            self.rank = None;
            _ = self
                .stream
                .session
                .quic
                .protocol()
                .send_stream(self.stream.id)
                .set_priority(transport_priority(priority));
        }
    }

    fn poll_bytes(&mut self, bytes: &mut &[u8]) -> Poll<TransferResult> {
        while !bytes.is_empty() {
            let size = ready!(self.poll_turn())?;
            let room = self.make_room(size, bytes.len() as u64);
            let (payload, rest) = bytes.split_at(room);
            write_frame(&mut self.frames, kind::DATA, |out| out.extend_from_slice(payload));
            *bytes = rest;
            ready!(self.poll_flush())?;
        }
        self.poll_flush()
    }

    /// Sends a file range, and reads it only when there is room to send. Bytes in the page cache go straight into a chunk.
    async fn send_file(&mut self, mut extent: Extent) -> TransferResult {
        while extent.length > 0 {
            poll_fn(|_| runtime::poll_budget()).await;
            let size = poll_fn(|_| self.poll_turn()).await?;
            let memory = &self.stream.session.quic.send_memory;
            if size == CHUNK
                && self.frames.is_empty()
                && let Some(frame) = file_frames::take(&mut extent, memory)
            {
                self.set_unsent(frame);
            } else {
                let room = self.make_room(size, file_frames::until_boundary(&extent));
                let start = self.frames.len();
                if write_frame(&mut self.frames, kind::DATA, |out| extent.try_read(out, room)) == 0 {
                    self.frames.truncate(start);
                    self.frames.shrink_to_fit();
                    Box::pin(self.send_cold(&mut extent, room)).await?;
                }
            }
            self.flush().await?;
        }
        Ok(())
    }

    /// Sends one chunk that the offload pool may have to read.
    async fn send_cold(&mut self, extent: &mut Extent, room: usize) -> TransferResult {
        let mut buffer = Buffer::default();
        extent.read(&mut buffer, room).await?;
        let mut rest = &buffer[..];
        poll_fn(|_| self.poll_bytes(&mut rest)).await
    }

    /// Waits for the stream's turn, and returns the size that its next chunk may have. Nothing is `unsent` by then.
    #[inline]
    fn poll_turn(&mut self) -> Poll<TransferResult<usize>> {
        let H3Stream { session, id, .. } = self.stream;
        if !self.unsent.is_empty() {
            ready!(self.poll_flush())?;
        }
        let update = session.priority_updates.borrow_mut().extract_if(.., |(other, _)| *other == u64::from(*id)).last();
        if let Some((_, priority)) = update {
            self.set_priority(priority);
        }
        let (held, window) = session.send_state();
        let mut scheduler = session.scheduler.borrow_mut();
        let rank = *self.rank.get_or_insert_with(|| scheduler.rank(*id, self.priority));
        let Some(size) = scheduler.admit(*id, rank, held, window) else {
            // This wait has no timeout, since the driver closes a connection whose buffer does not drain.
            session.quic.wake_driver();
            return if self.stream.is_cancelled() {
                Poll::Ready(Err(self.stream.error()))
            } else {
                self.stream.pending()
            };
        };
        self.rank = None;
        Poll::Ready(Ok(size))
    }

    /// Reserves a DATA frame in a chunk of about `size`, and returns how many of `wanted` bytes it has room for.
    #[inline]
    fn make_room(&mut self, size: usize, wanted: u64) -> usize {
        let room = wanted.min(size.saturating_sub(self.frames.len() + DATA_HEADER).max(size / 2) as u64) as usize;
        self.stream.session.quic.send_memory.reserve(&mut self.frames, DATA_HEADER + room);
        room
    }

    #[inline]
    fn set_unsent(&mut self, chunk: impl Borrow<Chunk> + Send + 'static) {
        self.unsent_memory = chunk.borrow().capacity();
        self.unsent = self.stream.session.quic.send_memory.count(chunk);
    }

    /// Passes all frames to QUIC, as flow control allows.
    fn poll_flush(&mut self) -> Poll<TransferResult> {
        let H3Stream { session, id, .. } = self.stream;
        while !self.unsent.is_empty() || !self.frames.is_empty() {
            if self.unsent.is_empty() {
                let chunk = session.quic.send_memory.chunk(mem::take(&mut self.frames));
                self.set_unsent(chunk);
            }
            let written = session.quic.protocol().send_stream(*id).write_chunks(slice::from_mut(&mut self.unsent));
            match written {
                Ok(written) => self.note_sent(written.bytes),
                Err(WriteError::Blocked) if !self.stream.is_cancelled() => return self.poll_timeout(),
                Err(_) => return Poll::Ready(Err(self.stream.error())),
            }
        }
        self.set_blocked(0);
        Poll::Ready(Ok(()))
    }

    /// Polls the send timeout, while flow control holds back a chunk.
    fn poll_timeout(&mut self) -> Poll<TransferResult> {
        let session = &self.stream.session;
        if self.blocked != self.unsent_memory {
            self.set_blocked(self.unsent_memory);
            session.quic.wake_driver();
        }
        match runtime::poll_until(self.progress.stall_deadline(runtime::now(), Time::ZERO)) {
            Poll::Ready(()) => Poll::Ready(Err(TransferError::timed_out())),
            Poll::Pending => self.stream.pending(),
        }
    }

    #[inline]
    fn note_sent(&mut self, count: usize) {
        self.stream.session.quic.wake_driver();
        self.progress.note_sent(count);
    }

    #[inline]
    fn set_blocked(&mut self, size: usize) {
        if self.blocked != size {
            let mut scheduler = self.stream.session.scheduler.borrow_mut();
            scheduler.blocked = scheduler.blocked + size - mem::replace(&mut self.blocked, size);
        }
    }
}

impl Sink for H3Sink<'_> {
    fn set_timeout(&mut self, timeout: Duration) {
        self.progress.set_timeout(timeout, &self.stream.session.send_timeout);
    }

    async fn send(&mut self, piece: Piece<'_>) -> TransferResult {
        self.progress.begin_piece(piece.len())?;
        match piece {
            Piece::Bytes(mut bytes) => poll_fn(|_| self.poll_bytes(&mut bytes)).await,
            Piece::File(extent) => self.send_file(extent).await,
            Piece::Pipe(mut pipe) => {
                let bytes = pipe.take_bytes()?;
                let mut rest = &bytes[..];
                poll_fn(|_| self.poll_bytes(&mut rest)).await
            }
        }
    }

    fn flush(&mut self) -> impl Future<Output = TransferResult> {
        poll_fn(|_| self.poll_flush())
    }

    async fn finish(&mut self, trailers: Option<Fields>) -> TransferResult {
        self.progress.check_complete()?;
        if self.has_ended() {
            return Ok(());
        }
        if let Some(trailers) = trailers.filter(|trailers| !trailers.as_lines().is_empty()) {
            response::write_trailers(&mut self.frames, &trailers);
        }
        self.flush().await?;
        let H3Stream { session, id, has_sent_end, .. } = self.stream;
        session.quic.protocol().send_stream(*id).finish().map_err(|_| self.stream.error())?;
        has_sent_end.set(true);
        session.quic.wake_driver();
        Ok(())
    }
}

impl Drop for H3Sink<'_> {
    fn drop(&mut self) {
        self.set_blocked(0);
    }
}
