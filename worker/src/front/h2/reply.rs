//! The reply to one HTTP/2 request.

use std::time::Duration;

use crate::{
    message::{Fields, Method, Piece, Reply, Request, Response, Sink, TransferResult},
    proto::{
        h2::{H2Sink, H2Stream},
        mux::MAX_INTERIM_SENT,
    },
};

/// The `Reply` to an HTTP/2 request.
pub struct H2Reply<'a> {
    stream: &'a H2Stream,
    sink: H2Sink<'a>,
    is_head: bool,
    has_body: bool,
    /// Whether the request is malformed. Then the stream ends with a reset after the answer, and not with END_STREAM.
    is_malformed: bool,
    interim: u8,
}

impl<'a> H2Reply<'a> {
    pub fn new(stream: &'a H2Stream, request: &Request, is_malformed: bool) -> Self {
        let is_head = request.method == Method::Head;
        Self { stream, sink: H2Sink::new(stream), is_head, has_body: false, is_malformed, interim: 0 }
    }

    pub fn is_finished(&self) -> bool {
        self.sink.has_ended()
    }
}

impl Sink for H2Reply<'_> {
    fn set_timeout(&mut self, timeout: Duration) {
        self.sink.set_timeout(timeout);
    }

    async fn send(&mut self, piece: Piece<'_>) -> TransferResult {
        if self.has_body { self.sink.send(piece).await } else { Ok(()) }
    }

    fn flush(&mut self) -> impl Future<Output = TransferResult> {
        self.sink.flush()
    }

    async fn finish(&mut self, trailers: Option<Fields>) -> TransferResult {
        if self.is_malformed { Ok(()) } else { self.sink.finish(trailers).await }
    }
}

impl Reply for H2Reply<'_> {
    async fn interim(&mut self, response: Response) -> TransferResult {
        if self.interim == MAX_INTERIM_SENT {
            return Ok(());
        }
        self.interim += 1;
        self.sink.send_head(&response, None, false)
    }

    fn start(&mut self, response: Response) -> TransferResult {
        let length = if self.is_head || !response.status.allows_body() { Some(0) } else { response.length };
        self.has_body = length != Some(0);
        self.sink.send_head(&response, length, !self.has_body && !self.is_malformed)
    }

    async fn abandoned(&mut self) {
        self.stream.failed().await;
    }
}
