//! Counts the bytes of a request body, and enforces `max_body`.

use crate::message::{Fault, Fields, Piece, Refusal, Source, TransferError, TransferResult, grpc::MessageScanner};

/// A request body that fails with `Fault::TooLarge` once it passes the limit.
pub struct LimitedBody<'a, S> {
    source: &'a mut S,
    counter: Counter,
}

/// Counts a request body's bytes against `max_body`.
struct Counter {
    limit: u64,
    received: u64,
    /// Set while the limit applies to each gRPC message, and not to their sum.
    messages: Option<MessageScanner>,
}

impl<'a, S> LimitedBody<'a, S> {
    pub fn new(source: &'a mut S, limit: Option<u64>) -> Self {
        Self { source, counter: Counter { limit: limit.unwrap_or(u64::MAX), received: 0, messages: None } }
    }

    pub fn received(&self) -> u64 {
        self.counter.received
    }
}

impl Counter {
    fn count(&mut self, piece: Option<&Piece<'_>>) -> TransferResult {
        self.received += piece.map_or(0, Piece::len);
        let longest_message = match (&mut self.messages, piece) {
            (Some(messages), Some(Piece::Bytes(bytes))) => messages.scan(bytes),
            (Some(_), None) => Some(0),
            _ => None,
        };
        if longest_message.is_none() {
            self.messages = None;
        }
        match longest_message.map_or(self.received, u64::from) > self.limit {
            true => Err(TransferError::new(Fault::TooLarge, Refusal::BODY_TOO_LONG.reason)),
            false => Ok(()),
        }
    }
}

impl<S: Source> Source for LimitedBody<'_, S> {
    async fn next_bytes(&mut self) -> TransferResult<Option<&[u8]>> {
        let bytes = self.source.next_bytes().await?;
        self.counter.count(bytes.map(Piece::Bytes).as_ref()).map(|()| bytes)
    }

    async fn next_piece(&mut self, splice: bool) -> TransferResult<Option<Piece<'_>>> {
        let piece = self.source.next_piece(splice).await?;
        self.counter.count(piece.as_ref()).map(|()| piece)
    }

    fn trailers(&mut self) -> Option<Fields> {
        self.source.trailers()
    }

    fn upgrade(&mut self) {
        self.counter.limit = u64::MAX;
        self.source.upgrade();
    }

    fn limit_per_message(&mut self) {
        if self.counter.received == 0 {
            self.counter.messages = Some(MessageScanner::default());
        }
    }
}
