//! A connection as the `h2` crate wants it: with tokio's I/O traits.

use std::{
    cell::RefCell,
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::Stream;
use crate::{
    http::h2::HeadWatch,
    runtime::{self, Buffer, Time},
};

/// The most that is gathered for one send.
const MAX_GATHERED: usize = 64 << 10;
/// A connection and its streams wake each other, and get a new budget each time. So it counts its own share of a turn.
const SENT_PER_TURN: usize = 1 << 20;

/// `h2` flushes after each DATA frame. This takes no notice: it gathers frames until its owner calls `poll_send`, so
/// that many responses leave in one send.
pub struct Transport<'a> {
    stream: &'a Stream,
    input: RefCell<Input>,
    output: RefCell<Output>,
}

struct Input {
    bytes: Buffer,
    /// The turn of the last read.
    read_at: Time,
    heads: Option<HeadWatch<Time>>,
}

#[derive(Default)]
struct Output {
    bytes: Buffer,
    /// The turn of the last send, and how much was sent in it.
    sent_at: Time,
    sent: usize,
    stalled_since: Option<Time>,
}

impl<'a> Transport<'a> {
    /// `bytes` is what has been read already.
    pub fn to_client(stream: &'a Stream, bytes: Buffer) -> Self {
        let mut heads = HeadWatch::new();
        heads.feed(&bytes, runtime::now());
        Self::new(stream, bytes, Some(heads))
    }

    pub fn to_server(stream: &'a Stream) -> Self {
        Self::new(stream, Buffer::default(), None)
    }

    fn new(stream: &'a Stream, bytes: Buffer, heads: Option<HeadWatch<Time>>) -> Self {
        let read_at = if bytes.is_empty() { Time::default() } else { runtime::now() };
        let input = RefCell::new(Input { bytes, read_at, heads });
        Self { stream, input, output: RefCell::default() }
    }

    /// When a client began the head that has not all come yet.
    pub fn head_open_since(&self) -> Option<Time> {
        self.input.borrow().heads.as_ref()?.open_since()
    }

    /// Whether a client has begun a PUSH_PROMISE.
    pub fn has_pushed(&self) -> bool {
        self.input.borrow().heads.as_ref().is_some_and(HeadWatch::has_pushed)
    }

    /// When the peer was last heard from.
    pub fn read_at(&self) -> Time {
        self.input.borrow().read_at
    }

    /// Since when the peer has taken nothing of what waits for it.
    pub fn stalled_since(&self) -> Option<Time> {
        self.output.borrow().stalled_since
    }

    /// Sends what has been gathered. It must follow each poll of `h2`.
    pub fn poll_send(&self) -> Poll<io::Result<()>> {
        let output = &mut *self.output.borrow_mut();
        ready!(self.poll_empty(output))?;
        output.bytes.shrink();
        while self.stream.holds_output() {
            ready!(self.stream.poll_push())?;
            output.stalled_since = Some(runtime::now());
        }
        output.stalled_since = None;
        Poll::Ready(Ok(()))
    }

    fn poll_empty(&self, output: &mut Output) -> Poll<io::Result<()>> {
        let now = runtime::now();
        if output.sent_at != now {
            (output.sent_at, output.sent) = (now, 0);
        }
        output.stalled_since.get_or_insert(now);
        while !output.bytes.is_empty() {
            if output.sent >= SENT_PER_TURN {
                return runtime::poll_next_turn();
            }
            if self.stream.holds_output() {
                ready!(self.stream.poll_push())?;
            } else {
                let count = ready!(self.stream.poll_write(&[IoSlice::new(&output.bytes)], false))?;
                output.bytes.consume(count);
                output.sent += count;
            }
            output.stalled_since = Some(now);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for &Transport<'_> {
    /// `h2` reads for as long as it gets bytes, before any stream sees them. One read a turn bounds what piles up.
    fn poll_read(self: Pin<&mut Self>, _: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let Input { bytes, read_at, heads } = &mut *self.input.borrow_mut();
        if bytes.is_empty() {
            if *read_at == runtime::now() && self.stream.may_have_input() {
                bytes.shrink();
                return runtime::poll_next_turn();
            }
            ready!(self.stream.poll_read(bytes))?;
            *read_at = runtime::now();
            if let Some(heads) = heads {
                heads.feed(bytes, *read_at);
            }
        }
        into.put_slice(bytes.take(bytes.len().min(into.remaining())));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for &Transport<'_> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let output = &mut *self.output.borrow_mut();
        if output.bytes.len() >= MAX_GATHERED {
            ready!(self.poll_empty(output))?;
        }
        let before = output.bytes.len();
        for part in parts {
            output.bytes.push(&part[..part.len().min(MAX_GATHERED - output.bytes.len())]);
        }
        Poll::Ready(Ok(output.bytes.len() - before))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// The owner closes, once it has sent the rest.
    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
