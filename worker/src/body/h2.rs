//! Bodies over HTTP/2, towards clients and upstreams alike.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    io::{self, Cursor},
    mem,
    pin::Pin,
    rc::{Rc, Weak},
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use bytes::{Buf, Bytes};
use h2::{RecvStream, SendStream};

use super::{Piece, Sink, Source, invalid};
use crate::{
    fs::Extent,
    http::{
        Fields,
        h2::{header_map, read_trailers},
    },
    runtime::{self, Buffer},
};

/// The most that one stream may have waiting for its connection.
pub const H2_SEND_BUFFER: usize = 64 << 10;
/// `h2` charges up to 256 bytes for each small DATA frame that waits. This covers one read of the smallest ones.
pub const H2_SMALL_FRAME_BUDGET: usize = 2 << 20;
/// The largest DATA frame that every peer takes (RFC 9113 section 4.2).
const FRAME: usize = 16 << 10;
/// `h2` counts only the bytes that wait, but a frame of one byte costs hundreds. Past so many, bytes wait to be joined.
const MAX_SHORT_FRAMES: usize = 16;

/// The bytes of a DATA frame.
#[derive(Default)]
pub struct H2Data {
    bytes: Cursor<Vec<u8>>,
    short: Option<ShortFrames>,
}

/// A sink shares this with each of its short frames that wait, and leaves its waker in it when they are too many.
type ShortFrames = Rc<Cell<Option<Waker>>>;

impl Buf for H2Data {
    fn remaining(&self) -> usize {
        self.bytes.remaining()
    }

    fn chunk(&self) -> &[u8] {
        self.bytes.chunk()
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
    }
}

impl Drop for H2Data {
    fn drop(&mut self) {
        if let Some(sink) = self.short.as_ref().and_then(|short| short.take()) {
            sink.wake();
        }
    }
}

/// Reads one body. The peer's window opens only for what the reader has passed on.
#[derive(Default)]
pub struct H2Source {
    /// `None` if the head ended the stream.
    inlet: Option<Rc<RefCell<Inlet>>>,
    lent: Bytes,
    trailers: Option<Fields>,
}

struct Inlet {
    stream: RecvStream,
    /// Taken from the stream, but not read yet. The window bounds it.
    gathered: Vec<u8>,
}

/// Joins the frames that come while a source's reader is busy. Left to `h2`, each frame of a few bytes would keep a
/// whole read buffer alive, and many of them would end the connection.
#[derive(Default)]
pub struct Gatherer(RefCell<Weak<RefCell<Inlet>>>);

impl Gatherer {
    /// Runs the future that reads the source.
    pub fn beside<F: Future>(&self, mut reader: Pin<&mut F>) -> impl Future<Output = F::Output> {
        poll_fn(move |context| {
            let outcome = reader.as_mut().poll(context);
            if let (Poll::Pending, Some(inlet)) = (&outcome, self.0.borrow().upgrade()) {
                let Inlet { stream, gathered } = &mut *inlet.borrow_mut();
                // An error stays with the stream, for the reader.
                while let Poll::Ready(Some(Ok(frame))) = stream.poll_data(context) {
                    gathered.extend_from_slice(&frame);
                }
            }
            outcome
        })
    }
}

impl H2Source {
    pub fn new(stream: RecvStream, gatherer: &Gatherer) -> Self {
        if stream.is_end_stream() {
            return Self::default();
        }
        let inlet = Rc::new(RefCell::new(Inlet { stream, gathered: Vec::new() }));
        gatherer.0.replace(Rc::downgrade(&inlet));
        Self { inlet: Some(inlet), ..Self::default() }
    }

    pub fn has_ended(&self) -> bool {
        self.inlet.is_none()
    }

    /// Fills `lent`, unless the body has ended.
    fn poll_fill(&mut self, context: &mut Context<'_>) -> Poll<Result<(), h2::Error>> {
        let passed_on = mem::take(&mut self.lent).len();
        let Some(mut inlet) = self.inlet.as_deref().map(RefCell::borrow_mut) else { return Poll::Ready(Ok(())) };
        if passed_on > 0 {
            inlet.stream.flow_control().release_capacity(passed_on)?;
        }
        self.lent = mem::take(&mut inlet.gathered).into();
        while self.lent.is_empty() {
            let Some(frame) = ready!(inlet.stream.poll_data(context)) else {
                self.trailers = ready!(inlet.stream.poll_trailers(context))?.as_ref().map(read_trailers);
                drop(inlet);
                self.inlet = None;
                break;
            };
            self.lent = frame?;
        }
        Poll::Ready(Ok(()))
    }
}

impl Source for H2Source {
    async fn next(&mut self, _splice: bool) -> io::Result<Option<Piece<'_>>> {
        poll_fn(|context| self.poll_fill(context)).await.map_err(h2_error)?;
        Ok((!self.lent.is_empty()).then_some(Piece::Bytes(&self.lent)))
    }

    fn trailers(&mut self) -> Option<Fields> {
        self.trailers.take()
    }
}

/// Writes one body. It hands `h2` only what the peer's window has room for, so no byte waits there with no timeout.
pub struct H2Sink {
    pub stream: SendStream<H2Data>,
    /// The last frame is held back, so that it can carry the end of the stream.
    kept: Vec<u8>,
    short: Option<ShortFrames>,
    /// A declared length counts down.
    left: Option<u64>,
    timeout: Duration,
    ended_by_head: bool,
}

impl H2Sink {
    /// With a length of zero, the head has ended the stream.
    pub fn new(stream: SendStream<H2Data>, length: Option<u64>, timeout: Duration) -> Self {
        Self { stream, kept: Vec::new(), short: None, left: length, timeout, ended_by_head: length == Some(0) }
    }

    async fn keep(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            if self.kept.len() == FRAME {
                self.pass_on(false).await?;
            }
            let (front, rest) = bytes.split_at(bytes.len().min(FRAME - self.kept.len()));
            self.kept.extend_from_slice(front);
            bytes = rest;
        }
        Ok(())
    }

    /// Reads a frame at a time, so that a stream which waits for its window holds no read buffer.
    async fn keep_file(&mut self, mut extent: Extent) -> io::Result<()> {
        while extent.length > 0 {
            self.pass_on(false).await?;
            let mut buffer = Buffer::default();
            extent.read(&mut buffer, FRAME).await?;
            self.kept = buffer.to_vec();
        }
        Ok(())
    }

    /// Hands over what is kept. Dropping the future loses nothing.
    fn pass_on(&mut self, ends: bool) -> impl Future<Output = io::Result<()>> {
        let mut deadline = runtime::now() + self.timeout;
        poll_fn(move |context| {
            while !self.kept.is_empty() {
                let Poll::Ready(room) = self.poll_room(context)? else {
                    return runtime::poll_until(deadline).map(|()| Err(io::ErrorKind::TimedOut.into()));
                };
                let bytes = match room < self.kept.len() {
                    true => self.kept.drain(..room).collect(),
                    false => mem::take(&mut self.kept),
                };
                let is_last = ends && self.kept.is_empty();
                let short = (bytes.len() < FRAME && !is_last).then(|| Rc::clone(self.short.get_or_insert_default()));
                self.stream.send_data(H2Data { bytes: Cursor::new(bytes), short }, is_last).map_err(h2_error)?;
                deadline = runtime::now() + self.timeout;
            }
            Poll::Ready(Ok(()))
        })
    }

    fn poll_room(&mut self, context: &mut Context<'_>) -> Poll<io::Result<usize>> {
        if let Some(short) = self.short.as_ref().filter(|short| Rc::strong_count(short) > MAX_SHORT_FRAMES) {
            short.set(Some(context.waker().clone()));
            return Poll::Pending;
        }
        self.stream.reserve_capacity(self.kept.len());
        match self.stream.capacity() {
            0 => self
                .stream
                .poll_capacity(context)
                .map(|room| room.map_or_else(|| Err(reset()), |room| room.map_err(h2_error))),
            room => Poll::Ready(Ok(room)),
        }
    }
}

impl Sink for H2Sink {
    fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = timeout;
    }

    async fn send(&mut self, piece: Piece<'_>) -> io::Result<()> {
        if let Some(left) = &mut self.left {
            *left = left.checked_sub(piece.len()).ok_or_else(|| invalid("the body is longer than its length"))?;
        }
        match piece {
            Piece::Bytes(bytes) => self.keep(bytes).await,
            Piece::File(extent) => Box::pin(self.keep_file(extent)).await,
            Piece::Pipe(_) => unreachable!("this sink does not splice"),
        }
    }

    fn flush(&mut self) -> impl Future<Output = io::Result<()>> {
        self.pass_on(false)
    }

    async fn finish(&mut self, trailers: Option<Fields>) -> io::Result<()> {
        if self.left.is_some_and(|left| left > 0) {
            return Err(invalid("the body is shorter than its length"));
        }
        match trailers.filter(|trailers| !trailers.as_lines().is_empty()) {
            _ if self.ended_by_head => Ok(()),
            Some(trailers) => {
                self.pass_on(false).await?;
                self.stream.send_trailers(header_map(&trailers).map_err(io::Error::other)?).map_err(h2_error)
            }
            None if self.kept.is_empty() => self.stream.send_data(H2Data::default(), true).map_err(h2_error),
            None => self.pass_on(true).await,
        }
    }
}

/// `InvalidData` if the peer broke the protocol, and otherwise how its stream or connection went away.
pub fn h2_error(error: h2::Error) -> io::Error {
    let kind = match error.get_io() {
        Some(cause) => cause.kind(),
        None if error.is_library() => io::ErrorKind::InvalidData,
        None if error.is_reset() => io::ErrorKind::ConnectionAborted,
        None => io::ErrorKind::ConnectionReset,
    };
    io::Error::new(kind, error)
}

fn reset() -> io::Error {
    io::Error::new(io::ErrorKind::ConnectionAborted, "the stream was reset")
}
