//! Sends a message over HTTP/2. Its frames go straight into the connection's output.

use std::{
    future::poll_fn,
    task::{Poll, ready},
    time::Duration,
};

use super::H2Stream;
use crate::{
    fs::Extent,
    message::{Fields, Piece, Response, Sink, TransferError, TransferResult, date},
    proto::{
        h2::{Wait, frame::HEADER_LEN},
        mux::SendProgress,
    },
    runtime::{self, Buffer, Charge, CountGuard},
};

/// How many streams of one connection may read files in the offload pool at once.
const MAX_FILE_READS: usize = 8;

/// The `Sink` of one HTTP/2 stream.
pub struct H2Sink<'a> {
    stream: &'a H2Stream,
    progress: SendProgress,
    has_ended: bool,
    /// Where the stream's last frame starts in the connection's output, if that frame may end the stream.
    last_frame: Option<u64>,
}

impl<'a> H2Sink<'a> {
    /// Makes the sink for a response, whose head is yet to be sent.
    pub fn new(stream: &'a H2Stream) -> Self {
        Self { stream, progress: SendProgress::default(), has_ended: false, last_frame: None }
    }

    /// Makes the sink for the body of a request whose head has been sent. With a length of zero, the head has ended the
    /// stream.
    pub fn after_head(stream: &'a H2Stream, length: Option<u64>) -> Self {
        let mut sink = Self::new(stream);
        (sink.progress.left, sink.has_ended) = (length, length == Some(0));
        sink
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Sends a response head. `length` is the length of the body, and `ends` sets END_STREAM.
    pub fn send_head(&mut self, response: &Response, length: Option<u64>, ends: bool) -> TransferResult {
        let H2Stream { session, id, .. } = self.stream;
        let date = date::at(runtime::unix_time().as_secs());
        self.last_frame = Some(session.position());
        session.write(|protocol, out| protocol.send_response(*id, response, &date, ends, out))?;
        (self.progress.left, self.has_ended) = (length, ends);
        Ok(())
    }

    fn poll_bytes(&mut self, bytes: &mut &[u8]) -> Poll<TransferResult> {
        let H2Stream { session, id, .. } = self.stream;
        while !bytes.is_empty() {
            let wanted = bytes.len() as u64;
            let (frame, rest) = bytes.split_at(ready!(self.poll_room(wanted))?);
            self.last_frame = Some(session.position());
            session.write(|protocol, out| protocol.send_data(*id, frame, wanted, out));
            self.note_sent(frame.len());
            *bytes = rest;
        }
        Poll::Ready(Ok(()))
    }

    /// Sends a file range, and reads it only when there is room to send. Bytes in the page cache go straight into the
    /// output.
    async fn send_file(&mut self, mut extent: Extent) -> TransferResult {
        while extent.length > 0 {
            let room = poll_fn(|_| self.poll_room(extent.length)).await?;
            if !self.send_warm(&mut extent, room) {
                Box::pin(self.send_cold(&mut extent)).await?;
            }
        }
        Ok(())
    }

    /// Sends one frame, unless the read would have to wait.
    fn send_warm(&mut self, extent: &mut Extent, room: usize) -> bool {
        let H2Stream { session, id, .. } = self.stream;
        let (position, wanted) = (session.position(), extent.length);
        let count = session.write(|protocol, out| {
            let start = out.len();
            out.extend_from_slice(&[0; HEADER_LEN]);
            out.reserve(room);
            let count = extent.try_read(out, room);
            match count {
                0 => out.truncate(start),
                _ => out[start..][..HEADER_LEN].copy_from_slice(&protocol.data_header(*id, count, wanted)),
            }
            count
        });
        if count > 0 {
            self.last_frame = Some(position);
            self.note_sent(count);
        }
        count > 0
    }

    /// Reads one frame in the offload pool, and sends it. Streams whose bytes are in memory go on meanwhile.
    async fn send_cold(&mut self, extent: &mut Extent) -> TransferResult {
        let session = &*self.stream.session;
        session.file_read_ended.wait_until(|| session.file_reads.get() < MAX_FILE_READS).await;
        let _reading = CountGuard::new(&session.file_reads, 1).notifying(&session.file_read_ended);
        let room = poll_fn(|_| self.poll_room(extent.length)).await?;
        let _charge = Charge::new(room);
        let mut buffer = Buffer::default();
        extent.read(&mut buffer, room).await?;
        let frame = std::mem::take(&mut buffer).to_vec();
        let mut rest = &frame[..];
        poll_fn(|_| self.poll_bytes(&mut rest)).await
    }

    /// Returns how many of `wanted` bytes fit into the next frame, once any do.
    #[inline]
    fn poll_room(&mut self, wanted: u64) -> Poll<TransferResult<usize>> {
        let H2Stream { session, id, .. } = self.stream;
        let room = session.protocol_mut().room(*id, wanted, session.space())?;
        room.map_or_else(|wait| self.poll_timeout(wait).map(Err), |room| Poll::Ready(Ok(room)))
    }

    /// Polls the send timeout. A stream that waits for the connection does not time out while other streams make
    /// progress.
    fn poll_timeout(&mut self, wait: Wait) -> Poll<TransferError> {
        let session = &self.stream.session;
        session.wake_driver();
        let mut excused_until = session.drained_at.get();
        if wait == Wait::Connection {
            excused_until = excused_until.max(session.progressed_at.get());
        }
        match runtime::poll_until(self.progress.stall_deadline(runtime::now(), excused_until)) {
            Poll::Ready(()) => Poll::Ready(TransferError::timed_out()),
            Poll::Pending => self.stream.pending(),
        }
    }

    #[inline]
    fn note_sent(&mut self, count: usize) {
        if self.progress.note_sent(count) {
            self.stream.session.progressed_at.set(runtime::now());
        }
    }
}

impl Sink for H2Sink<'_> {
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

    /// Does nothing: the sink has no buffer of its own, and the driver sends the output in this turn.
    async fn flush(&mut self) -> TransferResult {
        Ok(())
    }

    async fn finish(&mut self, trailers: Option<Fields>) -> TransferResult {
        self.progress.check_complete()?;
        let H2Stream { session, id, .. } = self.stream;
        match trailers.filter(|trailers| !trailers.as_lines().is_empty()) {
            _ if self.has_ended => {}
            Some(trailers) => session.write(|protocol, out| protocol.send_trailers(*id, &trailers, out))?,
            None => {
                let unsent = self.last_frame.and_then(|position| position.checked_sub(session.sent.get()));
                session.write(|protocol, out| protocol.send_end(*id, unsent.map(|start| start as usize), out))?;
            }
        }
        self.has_ended = true;
        Ok(())
    }
}
