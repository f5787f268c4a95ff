//! A body that arrives over HTTP/2.

use std::{future::poll_fn, task::Poll};

use super::H2Stream;
use crate::{
    message::{Fields, Source, TransferResult},
    proto::h2::Body,
};

/// The `Source` of one HTTP/2 stream. The flow-control window reopens only for bytes that the reader has passed on.
/// DATA frames that arrive between two reads are joined.
pub struct H2Source<'a> {
    stream: &'a H2Stream,
    lent: Vec<u8>,
    has_ended: bool,
    trailers: Option<Fields>,
}

impl<'a> H2Source<'a> {
    pub fn new(stream: &'a H2Stream, has_body: bool) -> Self {
        Self { stream, lent: Vec::new(), has_ended: !has_body, trailers: None }
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Fills `lent`, unless the body has ended.
    fn poll_fill(&mut self) -> Poll<TransferResult> {
        let H2Stream { session, id, .. } = self.stream;
        match session.write(|protocol, out| protocol.read(*id, &mut self.lent, out))? {
            Body::Bytes => {}
            Body::Pending => return self.stream.pending(),
            Body::End(trailers) => (self.has_ended, self.trailers) = (true, trailers),
        }
        Poll::Ready(Ok(()))
    }
}

impl Source for H2Source<'_> {
    async fn next_bytes(&mut self) -> TransferResult<Option<&[u8]>> {
        if !self.has_ended {
            poll_fn(|_| self.poll_fill()).await?;
        }
        Ok((!self.has_ended).then_some(&self.lent[..]))
    }

    fn trailers(&mut self) -> Option<Fields> {
        self.trailers.take()
    }
}
