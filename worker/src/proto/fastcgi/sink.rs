//! A request's body as the script's standard input.

use std::time::Duration;

use super::{MAX_CONTENT, stdin_header};
use crate::{
    message::{Fields, Piece, Sink, TransferResult},
    proto::h1::H1Sink,
};

/// A `Sink` that cuts the body into STDIN records. `wire` adds no framing of its own.
pub struct Stdin<'a> {
    pub wire: H1Sink<'a>,
    pub is_finished: bool,
}

impl Stdin<'_> {
    async fn record(&mut self, content: Piece<'_>) -> TransferResult {
        self.wire.output.push(&stdin_header(content.len() as usize));
        self.wire.send(content).await
    }
}

impl Sink for Stdin<'_> {
    fn set_timeout(&mut self, timeout: Duration) {
        self.wire.set_timeout(timeout);
    }

    async fn send(&mut self, piece: Piece<'_>) -> TransferResult {
        match piece {
            Piece::Bytes(bytes) => {
                for content in bytes.chunks(MAX_CONTENT) {
                    self.record(Piece::Bytes(content)).await?;
                }
            }
            Piece::File(mut extent) => {
                while extent.length > 0 {
                    self.record(Piece::File(extent.split_front(MAX_CONTENT as u64))).await?;
                }
            }
            Piece::Pipe(mut pipe) => Box::pin(self.send(Piece::Bytes(&pipe.take_bytes()?))).await?,
        }
        Ok(())
    }

    fn flush(&mut self) -> impl Future<Output = TransferResult> {
        self.wire.flush()
    }

    fn watch_delivery(&self, progressed: impl Fn()) -> impl Future<Output = ()> {
        self.wire.watch_delivery(progressed)
    }

    async fn finish(&mut self, _: Option<Fields>) -> TransferResult {
        self.wire.output.push(&stdin_header(0));
        self.wire.flush().await?;
        self.is_finished = true;
        Ok(())
    }
}
