//! One request and its response over HTTP/2, on a connection that it shares with others.

mod session;
mod sessions;

use conf::Protocol;

use super::{Attempt, AttemptError, Exchange, UpstreamRequest, UpstreamResponse};
use crate::{
    message::{Fields, Response, Sink, Source, TransferResult},
    proto::h2::{H2Sink, H2Source, H2Stream, OutgoingHead},
};

pub use session::StreamPermit;
pub use sessions::{Negotiated, Sessions};

/// Opens a stream with the head, and runs `exchange` on it.
pub async fn send_request<C: Exchange>(
    permit: StreamPermit,
    head: &UpstreamRequest<'_>,
    attempt: &Attempt<'_>,
    exchange: &mut C,
) -> Result<(), AttemptError<C::Error>> {
    let request = OutgoingHead {
        method: head.method,
        https: matches!(attempt.upstream.config.protocol, Protocol::Https(_)),
        target: head.target,
        fields: head.fields,
        length: head.length.filter(|_| head.declares_body()),
        has_body: head.length != Some(0),
    };
    if !permit.can_carry(&request) {
        return Err(AttemptError::Unsendable);
    }
    let stream = permit.send(&request).map_err(|error| AttemptError::Server(error.into()))?;
    let mut sink = H2Sink::after_head(&stream, head.length);
    sink.set_timeout(attempt.timeouts.upstream);
    let mut response = H2Response { stream: &stream, source: H2Source::new(&stream, true) };
    let outcome = exchange.run(attempt, &mut sink, &mut response).await;
    drop(response);
    drop((stream, permit));
    attempt.server.pools.h2.trim();
    outcome
}

/// The `UpstreamResponse` of an HTTP/2 stream.
struct H2Response<'a> {
    stream: &'a H2Stream,
    source: H2Source<'a>,
}

impl UpstreamResponse for H2Response<'_> {
    async fn head(&mut self) -> TransferResult<Response> {
        Ok(self.stream.response().await?)
    }
}

impl Source for H2Response<'_> {
    fn next_bytes(&mut self) -> impl Future<Output = TransferResult<Option<&[u8]>>> {
        self.source.next_bytes()
    }

    fn trailers(&mut self) -> Option<Fields> {
        self.source.trailers()
    }
}
