//! Counts a request's body, and holds it to `max_body`.

use std::io;

use crate::{
    body::{Piece, Source},
    http::{Fields, Refusal, Status},
};

pub const TOO_LARGE: Refusal = Refusal::new(Status::CONTENT_TOO_LARGE, "the body is longer than max_body");

/// Fails with `FileTooLarge` past the limit.
pub struct Limited<'a, S> {
    source: &'a mut S,
    limit: u64,
    pub received: u64,
}

impl<'a, S> Limited<'a, S> {
    pub fn new(source: &'a mut S, limit: Option<u64>) -> Self {
        Self { source, limit: limit.unwrap_or(u64::MAX), received: 0 }
    }
}

impl<S: Source> Source for Limited<'_, S> {
    async fn next(&mut self, splice: bool) -> io::Result<Option<Piece<'_>>> {
        let piece = self.source.next(splice).await?;
        self.received += piece.as_ref().map_or(0, Piece::len);
        if self.received > self.limit { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(piece) }
    }

    fn trailers(&mut self) -> Option<Fields> {
        self.source.trailers()
    }

    fn upgrade(&mut self) {
        self.limit = u64::MAX;
        self.source.upgrade();
    }
}
