//! One request and its answer over HTTP/2, on a connection that it shares with others.

mod session;
mod sessions;

use std::{
    cell::RefCell,
    collections::VecDeque,
    future::poll_fn,
    io,
    pin::{Pin, pin},
    task::{Context, Poll, ready},
};

use conf::Protocol;
use futures_lite::future;
use h2::{Reason, client::ResponseFuture};
pub use session::Lease;
pub use sessions::{Sessions, Speaks};

use super::{Answer, Attempt, Conversation, Fault, Head, MAX_INTERIM, too_many_interim};
use crate::{
    body::{Gatherer, H2Sink, H2Source, Piece, Source, h2_error, invalid},
    http::{
        Fields, Method, Refusal, Response, Status,
        h2::{read_response, write_request},
    },
};

/// A server's error is `ConnectionRefused` if it has certainly not acted on the request.
pub async fn carry<C: Conversation>(
    lease: Lease,
    head: &Head<'_>,
    attempt: &Attempt<'_>,
    conversation: &mut C,
) -> Result<(), Fault<C::Error>> {
    let https = matches!(attempt.upstream.config.protocol, Protocol::Https(_));
    let length = head.length.filter(|_| head.declares_body());
    let request = write_request(head.method, https, head.target, head.fields, length).map_err(Fault::Unsendable)?;
    let (response, stream) =
        lease.send(request, head.length == Some(0)).map_err(|error| Fault::Server(refused(error)))?;

    let gatherer = Gatherer::default();
    let mut sink = H2Sink::new(stream, head.length, attempt.timeouts.upstream);
    let heads = RefCell::new(Heads { response, interim: None });
    let mut answer = H2Answer {
        heads: &heads,
        source: H2Source::default(),
        gatherer: &gatherer,
        max_head: attempt.upstream.plan.config.server.max_header_size,
        to_head: *head.method == Method::Head,
    };
    let flood = poll_fn(|context| heads.borrow_mut().poll_flood(context).map(|error| Err(Fault::Server(error))));
    let outcome = future::or(gatherer.beside(pin!(conversation.hold(attempt, &mut sink, &mut answer))), flood).await;
    drop((sink, answer));
    drop((heads, lease));
    attempt.server.sessions.trim();
    outcome
}

struct Heads {
    response: ResponseFuture,
    /// Those that wait for their reader. It is there from the first interim head to the final one.
    interim: Option<VecDeque<http::Response<()>>>,
}

impl Heads {
    /// No window holds heads back, so `h2` would queue any number of them while a slow client is sent the first.
    fn poll_flood(&mut self, context: &mut Context<'_>) -> Poll<io::Error> {
        // An error stays with the stream, for the reader.
        while let Some(interim) = &mut self.interim
            && let Poll::Ready(Some(Ok(head))) = self.response.poll_informational(context)
        {
            if interim.len() == MAX_INTERIM {
                return Poll::Ready(too_many_interim());
            }
            interim.push_back(head);
        }
        Poll::Pending
    }

    fn poll_interim(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<http::Response<()>>, h2::Error>> {
        let head = match self.interim.as_mut().and_then(VecDeque::pop_front) {
            None => ready!(self.response.poll_informational(context)?),
            waiting => waiting,
        };
        self.interim = head.is_some().then(|| self.interim.take().unwrap_or_default());
        Poll::Ready(Ok(head))
    }
}

struct H2Answer<'a> {
    heads: &'a RefCell<Heads>,
    /// Empty until the final head has come.
    source: H2Source,
    gatherer: &'a Gatherer,
    max_head: usize,
    to_head: bool,
}

impl H2Answer<'_> {
    fn poll_head(&mut self, context: &mut Context<'_>) -> Poll<Result<Response, h2::Error>> {
        let mut heads = self.heads.borrow_mut();
        if let Some(interim) = ready!(heads.poll_interim(context)?) {
            return Poll::Ready(Ok(read_response(&interim.into_parts().0, true, self.to_head)));
        }
        let (head, body) = ready!(Pin::new(&mut heads.response).poll(context))?.into_parts();
        self.source = H2Source::new(body, self.gatherer);
        Poll::Ready(Ok(read_response(&head, self.source.has_ended(), self.to_head)))
    }
}

impl Answer for H2Answer<'_> {
    async fn head(&mut self) -> io::Result<Response> {
        match poll_fn(|context| self.poll_head(context)).await {
            Ok(head) if head.status == Status::SWITCHING_PROTOCOLS => Err(invalid("HTTP/2 has no status 101")),
            Ok(head) if head.fields.as_lines().len() > self.max_head => Err(invalid(Refusal::HEAD_TOO_LONG.reason)),
            Ok(head) => Ok(head),
            // RFC 9113 section 8.7. A GOAWAY fails only the streams above the last one that it names.
            Err(error)
                if error.is_remote() && (error.is_go_away() || error.reason() == Some(Reason::REFUSED_STREAM)) =>
            {
                Err(refused(error))
            }
            Err(error) => Err(h2_error(error)),
        }
    }
}

impl Source for H2Answer<'_> {
    fn next(&mut self, splice: bool) -> impl Future<Output = io::Result<Option<Piece<'_>>>> {
        self.source.next(splice)
    }

    fn trailers(&mut self) -> Option<Fields> {
        self.source.trailers()
    }
}

fn refused(error: h2::Error) -> io::Error {
    io::Error::new(io::ErrorKind::ConnectionRefused, error)
}
