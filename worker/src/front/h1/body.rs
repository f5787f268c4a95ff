//! The body of one HTTP/1 request.

use std::cell::Cell;

use crate::{
    message::{Fields, Piece, Request, Source, TransferResult},
    net::Stream,
    proto::h1::{Framing, H1Source},
    runtime::Buffer,
};

/// The `Source` for the body of an HTTP/1 request.
pub struct RequestBody<'a> {
    source: H1Source<'a>,
    /// Whether the body has been read to its end. `KeepAlive` reads this while the handler holds the body.
    read: &'a Cell<bool>,
}

impl<'a> RequestBody<'a> {
    pub fn new(stream: &'a Stream, input: &'a mut Buffer, request: &Request, read: &'a Cell<bool>) -> Self {
        Self { source: H1Source::new(stream, input, Framing::of_request(request.length)), read }
    }
}

impl Source for RequestBody<'_> {
    async fn next_bytes(&mut self) -> TransferResult<Option<&[u8]>> {
        let bytes = self.source.next_bytes().await?;
        self.read.set(bytes.is_none());
        Ok(bytes)
    }

    async fn next_piece(&mut self, splice: bool) -> TransferResult<Option<Piece<'_>>> {
        let piece = self.source.next_piece(splice).await?;
        self.read.set(piece.is_none());
        Ok(piece)
    }

    fn trailers(&mut self) -> Option<Fields> {
        self.source.trailers()
    }

    fn upgrade(&mut self) {
        self.source.upgrade();
    }
}
