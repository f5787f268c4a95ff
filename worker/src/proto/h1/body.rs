//! Bodies over HTTP/1, towards clients and upstreams alike.

use std::{
    future::poll_fn,
    io::{self, IoSlice},
    task::{Poll, ready},
    time::Duration,
};

use crate::{
    fs::{Extent, Spool},
    message::{Fault, Fields, Piece, Sink, Source, TransferError, TransferResult, send_as_extent},
    net::{Pipe, SendTimer, Stream, timed_write},
    proto::h1::{Decoded, Decoder, Framing, write_chunk_size},
    runtime::Buffer,
};

/// The shortest rest of a body that is spliced. Less is cheaper to copy.
const MIN_SPLICED: u64 = 32 << 10;
/// The most that is copied into the output buffer to save a write. Larger pieces are sent in place.
const MAX_GATHERED: usize = 8 << 10;
/// `MAX_GATHERED` for the last piece of a body, where a copy saves less.
const MAX_LAST_GATHERED: usize = 2 << 10;
/// How much of a file is read for one write, where `sendfile` cannot be used.
const FILE_READ: usize = 64 << 10;

/// Reads one body, and leaves what follows it in the connection's input.
pub struct H1Source<'a> {
    pub stream: &'a Stream,
    pub input: &'a mut Buffer,
    decoder: Decoder,
}

impl<'a> H1Source<'a> {
    pub fn new(stream: &'a Stream, input: &'a mut Buffer, framing: Framing) -> Self {
        Self { stream, input, decoder: Decoder::new(framing) }
    }

    /// Resets the decoder for a new body.
    pub fn reframe(&mut self, framing: Framing) {
        self.decoder = Decoder::new(framing);
    }

    pub fn has_ended(&self) -> bool {
        self.decoder.remaining() == Some(0)
    }

    /// Returns the length of the rest of the body, if that is known and all of it has arrived, and else zero.
    pub fn arrived_rest(&self) -> usize {
        self.decoder.remaining().filter(|&length| length <= self.input.len() as u64).unwrap_or(0) as usize
    }

    pub fn take_arrived_rest(&mut self) -> &[u8] {
        let length = self.arrived_rest();
        self.decoder.bypass(length);
        self.input.take(length)
    }

    /// Splices the next bytes into a pipe. Returns `None` if that is not possible or not worthwhile.
    async fn splice(&mut self) -> TransferResult<Option<Pipe>> {
        let (Some(socket), Some(remaining @ MIN_SPLICED..)) = (self.stream.plain(), self.decoder.remaining()) else {
            return Ok(None);
        };
        self.input.shrink();
        let pipe = poll_fn(|_| Pipe::poll_fill(socket, remaining)).await?.filter(|pipe| pipe.len() > 0);
        self.decoder.bypass(pipe.as_ref().map_or(0, Pipe::len));
        Ok(pipe)
    }
}

impl Source for H1Source<'_> {
    async fn next_bytes(&mut self) -> TransferResult<Option<&[u8]>> {
        loop {
            match self.decoder.decode(self.input).map_err(TransferError::malformed)? {
                Decoded::Data(count) => return Ok(Some(self.input.take(count))),
                Decoded::Skip(count) => self.input.consume(count),
                Decoded::End => {
                    self.input.shrink();
                    return Ok(None);
                }
                Decoded::Incomplete => match self.stream.read(self.input).await? {
                    0 if self.decoder.ends_at_close() => self.reframe(Framing::Length(0)),
                    0 => return Err(TransferError::new(Fault::CutOff, "the body was cut off")),
                    _ => {}
                },
            }
        }
    }

    async fn next_piece(&mut self, splice: bool) -> TransferResult<Option<Piece<'_>>> {
        if splice
            && self.input.is_empty()
            && let Some(pipe) = self.splice().await?
        {
            return Ok(Some(Piece::Pipe(pipe)));
        }
        Ok(self.next_bytes().await?.map(Piece::Bytes))
    }

    fn trailers(&mut self) -> Option<Fields> {
        self.decoder.take_trailers()
    }

    fn upgrade(&mut self) {
        self.reframe(Framing::Close);
    }
}

/// Writes one message.
pub struct H1Sink<'a> {
    pub stream: &'a Stream,
    /// The bytes that have not been sent yet. Heads are written straight into this buffer.
    pub output: Buffer,
    /// The body's framing. A `Length` counts down as pieces are sent. With `None`, pieces are ignored.
    pub framing: Option<Framing>,
    /// Whether a close follows the message, and can share its last packet.
    pub is_last: bool,
    timeout: Duration,
    finished: bool,
}

impl<'a> H1Sink<'a> {
    pub fn new(stream: &'a Stream, timeout: Duration) -> Self {
        Self { stream, output: Buffer::default(), framing: None, is_last: false, timeout, finished: false }
    }

    /// Whether the whole message has been sent.
    pub fn is_finished(&self) -> bool {
        self.finished
    }

    /// Does what `send` and then `finish` do, for a body that is all of `bytes`. It mostly takes one write.
    pub async fn finish_with(&mut self, bytes: &[u8]) -> TransferResult {
        let is_short = self.output.len() + bytes.len() <= MAX_LAST_GATHERED;
        match self.framing {
            None => {}
            Some(Framing::Length(length)) if length == bytes.len() as u64 && is_short => self.output.push(bytes),
            Some(Framing::Length(length)) if length == bytes.len() as u64 => {
                self.write_with(bytes, b"", self.is_last).await?;
            }
            Some(_) => {
                let stepwise = async {
                    self.send(Piece::Bytes(bytes)).await?;
                    self.finish(None).await
                };
                return Box::pin(stepwise).await;
            }
        }
        self.write(self.is_last).await?;
        self.finished = true;
        Ok(())
    }

    /// Sends the output buffer, `bytes` and `suffix` with vectored writes. `more` sets MSG_MORE.
    async fn write_with(&mut self, mut bytes: &[u8], mut suffix: &[u8], more: bool) -> TransferResult {
        while bytes.len() + suffix.len() > 0 {
            let mut timer = SendTimer::default();
            let sent = poll_fn(|_| self.poll_write(Some([bytes, suffix]), more, &mut timer)).await?;
            suffix = &suffix[sent.saturating_sub(bytes.len())..];
            bytes = bytes.get(sent..).unwrap_or_default();
        }
        self.write(more).await
    }

    /// Sends the output buffer, and releases its memory.
    fn write(&mut self, more: bool) -> impl Future<Output = TransferResult> {
        let mut timer = SendTimer::default();
        poll_fn(move |_| {
            while !self.output.is_empty() || self.stream.holds_output() {
                ready!(self.poll_write(None, more, &mut timer))?;
                timer = SendTimer::default();
            }
            self.output.shrink();
            Poll::Ready(Ok(()))
        })
    }

    /// Makes one write, of the output buffer and then `extra`. Returns how many bytes of `extra` it has taken.
    #[inline(always)]
    fn poll_write(&mut self, extra: Option<[&[u8]; 2]>, more: bool, timer: &mut SendTimer) -> Poll<io::Result<usize>> {
        let poll = match extra {
            _ if self.stream.holds_output() => self.stream.poll_push().map_ok(|()| 0),
            Some([bytes, suffix]) => self.stream.poll_write(&[&self.output, bytes, suffix].map(IoSlice::new), more),
            None => self.stream.poll_write(&[IoSlice::new(&self.output)], more),
        };
        if poll.is_pending() {
            self.output.shrink();
        }
        let sent = ready!(timer.watch(self.stream.io(), self.timeout, poll))?;
        let beyond_output = sent.saturating_sub(self.output.len());
        self.output.consume(sent);
        Poll::Ready(Ok(beyond_output))
    }

    async fn write_file(&mut self, mut extent: Extent) -> TransferResult {
        if let Some(socket) = self.stream.plain()
            && extent.length > MAX_GATHERED as u64
        {
            self.write(true).await?;
            extent.sendfile(socket, self.timeout).await?;
        }
        while extent.length > 0 {
            let room = FILE_READ.saturating_sub(self.output.len());
            extent.read(&mut self.output, room).await?;
            if self.output.len() > MAX_GATHERED {
                self.write(false).await?;
            }
        }
        Ok(())
    }
}

impl Sink for H1Sink<'_> {
    fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = timeout;
    }

    fn splices(&self) -> bool {
        self.stream.plain().is_some()
    }

    async fn send(&mut self, piece: Piece<'_>) -> TransferResult {
        let mut suffix: &[u8] = b"";
        match &mut self.framing {
            None => return Ok(()),
            Some(_) if piece.len() == 0 => return Ok(()),
            Some(Framing::Length(left)) => {
                *left = left
                    .checked_sub(piece.len())
                    .ok_or_else(|| TransferError::malformed("the body is longer than its length"))?;
            }
            Some(Framing::Chunked) => {
                write_chunk_size(self.output.back(0), piece.len());
                suffix = b"\r\n";
            }
            Some(Framing::Close) => {}
        }
        let ends = self.framing == Some(Framing::Length(0));
        let most = if ends { MAX_LAST_GATHERED } else { MAX_GATHERED };
        match piece {
            Piece::Bytes(bytes) if self.output.len() + bytes.len() <= most => self.output.push(bytes),
            Piece::Bytes(bytes) => return self.write_with(bytes, suffix, ends && self.is_last).await,
            Piece::Pipe(pipe) => {
                self.write(true).await?;
                pipe.drain(self.stream.io(), self.timeout).await?;
            }
            Piece::File(extent) => Box::pin(self.write_file(extent)).await?,
        }
        if !suffix.is_empty() {
            self.output.push(suffix);
        }
        Ok(())
    }

    async fn send_spool(&mut self, spool: &Spool) -> TransferResult {
        let Some(socket) = self.stream.plain().filter(|_| self.framing == Some(Framing::Length(spool.len()))) else {
            return send_as_extent(spool, self).await;
        };
        self.write(true).await?;
        if !spool.can_sendfile() {
            return send_as_extent(spool, self).await;
        }
        spool.sendfile(socket, self.timeout).await?;
        self.framing = Some(Framing::Length(0));
        Ok(())
    }

    fn flush(&mut self) -> impl Future<Output = TransferResult> {
        self.write(false)
    }

    async fn finish(&mut self, trailers: Option<Fields>) -> TransferResult {
        match self.framing {
            Some(Framing::Length(1..)) => return Err(TransferError::malformed("the body is shorter than its length")),
            Some(Framing::Chunked) => {
                for part in [b"0\r\n", trailers.unwrap_or_default().as_lines(), b"\r\n"] {
                    self.output.push(part);
                }
            }
            _ => {}
        }
        self.write(self.is_last).await?;
        if self.framing == Some(Framing::Close) {
            self.stream.shutdown()?;
            timed_write(self.stream.io(), self.timeout, || self.stream.poll_flush()).await?;
        }
        self.finished = true;
        Ok(())
    }

    async fn watch_delivery(&self, progressed: impl Fn()) {
        let mut timer = SendTimer::default();
        while !timer.is_drained() {
            if poll_fn(|_| timer.poll_sample(self.stream.io(), self.timeout)).await {
                progressed();
            }
        }
    }

    fn upgrade(&mut self) {
        (self.framing, self.finished) = (Some(Framing::Close), false);
    }
}
