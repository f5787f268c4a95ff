//! The traits through which every protocol passes bodies: `Source`, `Sink` and `Reply`.
//!
//! A handler gets a `Source` and a `Reply` from the front, and an upstream offers a `Sink` and a `Source` in return.
//! They are borrowed apart, so one task can run both directions at once.

use std::time::Duration;

use super::TransferResult;
use crate::{
    fs::{Extent, Spool},
    message::{Fields, Response},
    net::Pipe,
    runtime::Buffer,
};

/// How much of a `Piece::File` is copied at a time.
const FILE_READ: usize = 64 << 10;

/// A non-empty part of a body, in the form in which it is cheapest to move. Every sink takes every form.
pub enum Piece<'a> {
    Bytes(&'a [u8]),
    /// Bytes in a kernel pipe. A sink that cannot `splice` copies them out.
    Pipe(Pipe),
    /// A range of a file. The sink uses `sendfile` or reads it.
    File(Extent),
}

impl Piece<'_> {
    pub fn len(&self) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::Pipe(pipe) => pipe.len() as u64,
            Self::File(extent) => extent.length,
        }
    }

    /// Passes the piece's bytes to `append`, in one or more calls. This is for a sink that keeps a body in memory.
    pub async fn copy_to(self, append: impl AsyncFn(&[u8]) -> TransferResult) -> TransferResult {
        match self {
            Self::Bytes(bytes) => append(bytes).await,
            Self::Pipe(mut pipe) => append(&pipe.take_bytes()?).await,
            Self::File(mut extent) => {
                while extent.length > 0 {
                    let mut buffer = Buffer::default();
                    Box::pin(extent.read(&mut buffer, FILE_READ)).await?;
                    append(&buffer).await?;
                }
                Ok(())
            }
        }
    }
}

/// The reading end of a body.
///
/// It has no timeout of its own: the reader sets one, since traffic in the other direction may count as activity.
pub trait Source {
    /// Returns the next bytes, or `None` from the end of the body on. It is cancel-safe: dropping the future loses nothing.
    async fn next_bytes(&mut self) -> TransferResult<Option<&[u8]>>;

    /// Like `next_bytes`, for a reader that passes the body on to a `Sink`, and so can take any form of piece. `splice`
    /// says whether a pipe would save that sink a copy.
    async fn next_piece(&mut self, _splice: bool) -> TransferResult<Option<Piece<'_>>> {
        Ok(self.next_bytes().await?.map(Piece::Bytes))
    }

    /// Takes the trailer fields, once the body has ended.
    fn trailers(&mut self) -> Option<Fields> {
        None
    }

    /// Switches to tunnel mode after a 101: the source yields whatever the peer sends until it closes.
    fn upgrade(&mut self) {}

    /// Marks the body as a gRPC stream, so that `max_body` applies to each message and not to their sum.
    fn limit_per_message(&mut self) {}
}

/// The writing end of a body. If it is dropped before `finish`, the peer can tell that the body is cut off.
pub trait Sink {
    /// Sets how long the peer may take nothing before a call fails with `Fault::TimedOut`.
    fn set_timeout(&mut self, timeout: Duration);

    /// Whether the sink can send a `Piece::Pipe` without copying it.
    fn splices(&self) -> bool {
        false
    }

    /// Sends a piece, or buffers it until there is more. Waits while the peer applies backpressure.
    async fn send(&mut self, piece: Piece<'_>) -> TransferResult;

    /// Sends a whole spool file.
    async fn send_spool(&mut self, spool: &Spool) -> TransferResult {
        send_as_extent(spool, self).await
    }

    /// Sends all that is buffered, the head included.
    async fn flush(&mut self) -> TransferResult;

    /// Ends the body and flushes. After a 101, that closes this direction.
    async fn finish(&mut self, trailers: Option<Fields>) -> TransferResult;

    /// After `finish`, calls `progressed` now and then while the peer is still taking bytes that the kernel holds for
    /// it. Ends once none are left, or at once if the sink cannot tell.
    async fn watch_delivery(&self, _progressed: impl Fn()) {}

    /// Switches to tunnel mode after a 101: the sink sends raw bytes until the next `finish`.
    fn upgrade(&mut self) {}
}

/// The response to a client: any interim heads, one final head, then its body.
pub trait Reply: Sink {
    /// Sends a 1xx head at once, unless the client speaks HTTP/1.0.
    async fn interim(&mut self, response: Response) -> TransferResult;

    /// Sets the final head, which is sent with the first bytes of the body. If the response can have no body, pieces
    /// are ignored.
    fn start(&mut self, response: Response) -> TransferResult;

    /// Waits until the client is known to have gone. A handler polls this while it has nothing to send.
    async fn abandoned(&mut self);

    /// Sends a complete response whose body is in memory.
    fn send_whole(&mut self, response: Response, body: &[u8]) -> impl Future<Output = TransferResult> {
        send_stepwise(self, response, body)
    }
}

/// Does what `Reply::send_whole` does, for a reply that has no shorter way.
pub async fn send_stepwise(reply: &mut (impl Reply + ?Sized), mut response: Response, body: &[u8]) -> TransferResult {
    response.length = Some(body.len() as u64);
    reply.start(response)?;
    if !body.is_empty() {
        reply.send(Piece::Bytes(body)).await?;
    }
    reply.finish(None).await
}

pub async fn send_as_extent(spool: &Spool, sink: &mut (impl Sink + ?Sized)) -> TransferResult {
    match spool.extent() {
        Some(extent) => sink.send(Piece::File(extent)).await,
        None => Ok(()),
    }
}
