//! One request and its response over HTTP/1.1.

use std::time::Duration;

use super::{Attempt, AttemptError, Exchange, UpstreamRequest, UpstreamResponse};
use crate::{
    message::{Fault, Fields, Method, Piece, Response, Source, TransferError, TransferResult},
    net::Stream,
    proto::h1::{Framing, H1Sink, H1Source, HeadScanner, ResponseHead, parse_response, write_request},
    runtime::Buffer,
};

/// What becomes of a connection after its exchange.
pub enum Reuse {
    Close,
    /// It can carry another request, within the server's idle timeout if that is known.
    Keep(Option<Duration>),
}

/// Sends the head and runs the exchange. The caller keeps `stream` and returns it to the pool: if this large future
/// owned it, the compiler would build the future on the stack and then copy it.
pub async fn send_request<C: Exchange>(
    stream: &Stream,
    head: &UpstreamRequest<'_>,
    attempt: &Attempt<'_>,
    exchange: &mut C,
) -> Result<Reuse, AttemptError<C::Error>> {
    let mut sink = H1Sink::new(stream, attempt.timeouts.upstream);
    sink.framing = head.declares_body().then_some(Framing::of_request(head.length));
    write_request(sink.output.back(0), head.method, head.target, head.fields, sink.framing);

    let mut input = Buffer::default();
    let mut response = H1Response::new(stream, &mut input, head, attempt, parse_response);
    exchange.run(attempt, &mut sink, &mut response).await?;

    let is_clean =
        response.keeps_alive && sink.is_finished() && response.source.has_ended() && response.source.input.is_empty();
    Ok(if is_clean { Reuse::Keep(response.idle_timeout) } else { Reuse::Close })
}

/// The `UpstreamResponse` of a connection whose bodies are framed as in HTTP/1.
pub struct H1Response<'a, P> {
    /// A function with the contract of `parse_response`.
    parse: P,
    source: H1Source<'a>,
    scanner: HeadScanner,
    max_head: usize,
    to_head: bool,
    keeps_alive: bool,
    idle_timeout: Option<Duration>,
}

impl<'a, P> H1Response<'a, P> {
    #[inline(always)]
    pub fn new(
        stream: &'a Stream,
        input: &'a mut Buffer,
        head: &UpstreamRequest<'_>,
        attempt: &Attempt<'_>,
        parse: P,
    ) -> Self {
        Self {
            parse,
            source: H1Source::new(stream, input, Framing::Close),
            scanner: HeadScanner::default(),
            max_head: attempt.upstream.prepared.config.server.max_header_size,
            to_head: *head.method == Method::Head,
            keeps_alive: false,
            idle_timeout: None,
        }
    }
}

impl<P: Fn(&[u8], usize, bool) -> Result<Option<ResponseHead>, &'static str>> UpstreamResponse for H1Response<'_, P> {
    async fn head(&mut self) -> TransferResult<Response> {
        loop {
            let input = &mut *self.source.input;
            if self.scanner.should_parse(input, self.max_head)
                && let Some(head) =
                    (self.parse)(input, self.max_head, self.to_head).map_err(TransferError::malformed)?
            {
                input.consume(head.length);
                self.scanner = HeadScanner::default();
                self.source.reframe(head.framing);
                self.keeps_alive = head.keeps_alive && !head.response.status.is_interim();
                self.idle_timeout = head.idle_seconds.map(Duration::from_secs);
                return Ok(head.response);
            }
            if self.source.stream.read(input).await? == 0 {
                return Err(TransferError::new(Fault::CutOff, "it closed the connection"));
            }
        }
    }

    fn has_whole_body(&self) -> bool {
        self.source.arrived_rest() > 0
    }

    fn take_whole_body(&mut self) -> &[u8] {
        self.source.take_arrived_rest()
    }
}

impl<P> Source for H1Response<'_, P> {
    fn next_bytes(&mut self) -> impl Future<Output = TransferResult<Option<&[u8]>>> {
        self.source.next_bytes()
    }

    fn next_piece(&mut self, splice: bool) -> impl Future<Output = TransferResult<Option<Piece<'_>>>> {
        self.source.next_piece(splice)
    }

    fn trailers(&mut self) -> Option<Fields> {
        self.source.trailers()
    }
}
