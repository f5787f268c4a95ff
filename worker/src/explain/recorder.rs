//! A `Reply` that records the response head, and then acts as a client that has left.

use std::time::Duration;

use crate::message::{Fields, Piece, Reply, Response, Sink, TransferError, TransferResult};

/// The `Reply` for `explain`, which keeps the response head and sends nothing.
#[derive(Default)]
pub struct HeadRecorder {
    pub response: Option<Response>,
}

fn gone() -> TransferResult {
    Err(TransferError::abandoned())
}

impl Sink for HeadRecorder {
    fn set_timeout(&mut self, _: Duration) {}

    async fn send(&mut self, _: Piece<'_>) -> TransferResult {
        gone()
    }

    async fn flush(&mut self) -> TransferResult {
        gone()
    }

    async fn finish(&mut self, _: Option<Fields>) -> TransferResult {
        gone()
    }
}

impl Reply for HeadRecorder {
    async fn interim(&mut self, _: Response) -> TransferResult {
        Ok(())
    }

    fn start(&mut self, response: Response) -> TransferResult {
        self.response = Some(response);
        gone()
    }

    async fn abandoned(&mut self) {}
}
