//! The conversation of a request of our own, which has no body and wants a short answer.

use std::convert::Infallible;

use super::{Attempt, AttemptError, Exchange, UpstreamResponse};
use crate::{
    message::{Request, Response, Sink, TransferResult},
    runtime,
};

pub struct Fetch<'a> {
    /// The client's request that this one is made for.
    occasion: Option<&'a Request>,
    max_body: usize,
    /// The final head, once `run` has succeeded.
    pub response: Option<Response>,
    /// `None` if it is longer than `max_body`.
    pub body: Option<Vec<u8>>,
}

impl<'a> Fetch<'a> {
    pub fn new(occasion: Option<&'a Request>, max_body: usize) -> Self {
        Self { occasion, max_body, response: None, body: None }
    }

    async fn run(
        &mut self,
        attempt: &Attempt<'_>,
        sink: &mut impl Sink,
        answer: &mut impl UpstreamResponse,
    ) -> TransferResult {
        sink.finish(None).await?;
        let mut response = answer.head().await?;
        while response.status.is_interim() {
            response = answer.head().await?;
        }
        if let Some(request) = self.occasion {
            attempt.answered(request, &mut response);
        }
        let mut body = Vec::new();
        while body.len() <= self.max_body
            && let Some(bytes) = answer.next_bytes().await?
        {
            body.extend_from_slice(bytes);
        }
        (self.response, self.body) = (Some(response), Some(body).filter(|body| body.len() <= self.max_body));
        Ok(())
    }
}

impl Exchange for Fetch<'_> {
    type Error = Infallible;

    /// The whole answer must come within `timeouts.upstream`.
    async fn run(
        &mut self,
        attempt: &Attempt<'_>,
        sink: &mut impl Sink,
        answer: &mut impl UpstreamResponse,
    ) -> Result<(), AttemptError<Infallible>> {
        runtime::within(attempt.timeouts.upstream, self.run(attempt, sink, answer)).await.map_err(AttemptError::Server)
    }

    fn can_repeat(&self) -> bool {
        true
    }
}
