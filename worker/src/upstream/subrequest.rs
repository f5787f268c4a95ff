//! The `Exchange` for a request of our own, such as `forward_auth` or a health check. It sends no body, and buffers a
//! short response.

use std::convert::Infallible;

use super::{Attempt, AttemptError, Exchange, UpstreamResponse};
use crate::{
    message::{Request, Response, Sink, TransferResult},
    runtime,
};

/// An `Exchange` that sends no body, and collects the response in memory.
pub struct Subrequest<'a> {
    /// The client's request that this one is made for.
    client_request: Option<&'a Request>,
    max_body: usize,
    /// The final head, once `run` has succeeded.
    pub response: Option<Response>,
    /// The response body, or `None` if it is longer than `max_body`.
    pub body: Option<Vec<u8>>,
}

impl<'a> Subrequest<'a> {
    pub fn new(client_request: Option<&'a Request>, max_body: usize) -> Self {
        Self { client_request, max_body, response: None, body: None }
    }

    async fn run(
        &mut self,
        attempt: &Attempt<'_>,
        sink: &mut impl Sink,
        source: &mut impl UpstreamResponse,
    ) -> TransferResult<Result<(), AttemptError<Infallible>>> {
        sink.finish(None).await?;
        let mut response = source.head().await?;
        while response.status.is_interim() {
            response = source.head().await?;
        }
        if attempt.retries_on(response.status) {
            return Ok(Err(AttemptError::RetryOn(response.status)));
        }
        if let Some(request) = self.client_request {
            attempt.on_response(request, &mut response);
        }
        let mut body = Vec::new();
        while body.len() <= self.max_body
            && let Some(bytes) = source.next_bytes().await?
        {
            body.extend_from_slice(bytes);
        }
        (self.response, self.body) = (Some(response), Some(body).filter(|body| body.len() <= self.max_body));
        Ok(Ok(()))
    }
}

impl Exchange for Subrequest<'_> {
    type Error = Infallible;

    /// Reads the whole response, within `timeouts.upstream`.
    async fn run(
        &mut self,
        attempt: &Attempt<'_>,
        sink: &mut impl Sink,
        source: &mut impl UpstreamResponse,
    ) -> Result<(), AttemptError<Infallible>> {
        runtime::within(attempt.timeouts.upstream, self.run(attempt, sink, source))
            .await
            .map_err(AttemptError::Server)?
    }

    fn can_repeat(&self) -> bool {
        true
    }
}
