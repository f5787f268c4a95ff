//! The reply to one HTTP/3 request.

use std::time::Duration;

use crate::{
    message::{Fields, Method, Piece, Reply, Request, Response, Sink, TransferResult},
    proto::{
        h3::{ErrorCode, H3Sink, H3Stream},
        mux::{MAX_INTERIM_SENT, Priority},
    },
};

/// The `Reply` to an HTTP/3 request.
pub struct H3Reply<'a> {
    stream: &'a H3Stream,
    sink: H3Sink<'a>,
    is_head: bool,
    /// Whether the response may have a body, once it has started.
    has_body: Option<bool>,
    interim: u8,
}

impl<'a> H3Reply<'a> {
    pub fn new(stream: &'a H3Stream, request: &Request, priority: Priority) -> Self {
        let is_head = request.method == Method::Head;
        Self { stream, sink: H3Sink::new(stream, priority), is_head, has_body: None, interim: 0 }
    }

    pub fn has_started(&self) -> bool {
        self.has_body.is_some()
    }

    pub fn is_finished(&self) -> bool {
        self.sink.has_ended()
    }
}

impl Sink for H3Reply<'_> {
    fn set_timeout(&mut self, timeout: Duration) {
        self.sink.set_timeout(timeout);
    }

    async fn send(&mut self, piece: Piece<'_>) -> TransferResult {
        if self.has_body == Some(true) { self.sink.send(piece).await } else { Ok(()) }
    }

    fn flush(&mut self) -> impl Future<Output = TransferResult> {
        self.sink.flush()
    }

    async fn finish(&mut self, trailers: Option<Fields>) -> TransferResult {
        match self.stream.reset_code.get() {
            // The answer to a malformed request ends with a reset (RFC 9114 section 4.1.2).
            ErrorCode::MESSAGE_ERROR => self.sink.flush().await,
            _ => self.sink.finish(trailers).await,
        }
    }
}

impl Reply for H3Reply<'_> {
    async fn interim(&mut self, response: Response) -> TransferResult {
        if self.interim == MAX_INTERIM_SENT {
            return Ok(());
        }
        self.interim += 1;
        self.sink.push_head(&response, None);
        self.sink.flush().await
    }

    fn start(&mut self, response: Response) -> TransferResult {
        let length = if self.is_head || !response.status.allows_body() { Some(0) } else { response.length };
        self.has_body = Some(length != Some(0));
        self.sink.push_head(&response, length);
        Ok(())
    }

    fn abandoned(&mut self) -> impl Future<Output = ()> {
        self.stream.cancelled()
    }
}
