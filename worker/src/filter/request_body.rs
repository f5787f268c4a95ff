//! Counts a request's body, and holds it to `max_body`.

use crate::message::{Fault, Fields, Piece, Refusal, Source, TransferError, TransferResult, grpc::MessageScanner};

/// Fails with `FileTooLarge` past the limit.
pub struct Limited<'a, S> {
    source: &'a mut S,
    limit: u64,
    /// Set while the limit holds for each gRPC message.
    messages: Option<MessageScanner>,
    pub received: u64,
}

impl<'a, S> Limited<'a, S> {
    pub fn new(source: &'a mut S, limit: Option<u64>) -> Self {
        Self { source, limit: limit.unwrap_or(u64::MAX), messages: None, received: 0 }
    }
}

impl<S: Source> Source for Limited<'_, S> {
    async fn next(&mut self, splice: bool) -> TransferResult<Option<Piece<'_>>> {
        let piece = self.source.next(splice).await?;
        self.received += piece.as_ref().map_or(0, Piece::len);
        let longest_message = match (&mut self.messages, &piece) {
            (Some(messages), Some(Piece::Bytes(bytes))) => messages.scan(bytes),
            (Some(_), None) => Some(0),
            _ => None,
        };
        if longest_message.is_none() {
            self.messages = None;
        }
        if longest_message.map_or(self.received, u64::from) > self.limit {
            Err(TransferError::new(Fault::TooLarge, Refusal::BODY_TOO_LONG.reason))
        } else {
            Ok(piece)
        }
    }

    fn trailers(&mut self) -> Option<Fields> {
        self.source.trailers()
    }

    fn upgrade(&mut self) {
        self.limit = u64::MAX;
        self.source.upgrade();
    }

    fn limit_per_message(&mut self) {
        if self.received == 0 {
            self.messages = Some(MessageScanner::default());
        }
    }
}
