//! HTTP/1 towards clients: one request after another, until the connection falls idle or ends.

mod body;
mod keep_alive;
mod reply;

use std::{
    cell::Cell,
    future::poll_fn,
    task::{Poll, ready},
};

use self::{body::RequestBody, keep_alive::KeepAlive, reply::H1Reply};
use super::{Connection, Next, Stage, h2, linger, skip};
use crate::{
    context::Worker,
    message::{Refusal, Request, RequestHead, Status},
    pipeline,
    proto::{
        h1::{HeadScanner, keeps_alive, parse_request, salvage_request},
        h2::may_be_preface,
    },
    runtime::{self, Buffer},
};

const TOO_SLOW: Refusal = Refusal::new(Status::REQUEST_TIMEOUT, "the head took longer than server.header_timeout");

/// Why `read_head` has no request to return.
enum NoRequest {
    Idle,
    Closed,
    /// Some of a request has come, but this worker must not begin it.
    Retired,
    Refused(Refusal),
}

pub async fn serve(worker: &'static Worker, connection: &mut Connection, mut input: Buffer) -> Next {
    loop {
        let head = match read_head(worker, connection, &mut input).await {
            Ok(head) => head,
            Err(NoRequest::Idle) => return Next::Idle,
            Err(NoRequest::Closed) => return Next::Close,
            Err(NoRequest::Retired) => return Next::HandOver(input),
            // HTTP/1 refuses the preface of HTTP/2 by prior knowledge, so testing for it here costs other requests
            // nothing.
            Err(NoRequest::Refused(refusal)) if refusal != TOO_SLOW && opens_h2(connection, &input) => {
                return Box::pin(h2::serve(worker, connection, input)).await;
            }
            Err(NoRequest::Refused(refusal)) => return Box::pin(refuse(worker, connection, refusal, input)).await,
        };

        let mut request = Request::new(head, connection.client());
        connection.stage = Stage::Served;
        input.shrink();

        let stream = &connection.stream;
        let asked_to_close = !keeps_alive(request.version, &request.fields);
        let body_read = Cell::new(!request.has_body());
        let mut keep_alive = KeepAlive::new(worker, connection, &request, &input, &body_read);
        if asked_to_close {
            keep_alive.turn_off();
        }
        let mut body = RequestBody::new(stream, &mut input, &request, &body_read);
        let mut reply = H1Reply::new(stream, &request, keep_alive);
        pipeline::serve(worker, connection.listener, &mut request, &mut body, &mut reply).await;
        connection.affinity = std::mem::take(&mut request.client.affinity);

        if !reply.is_finished() {
            Box::pin(reply.cut_off()).await;
            return Next::Close;
        }
        if !reply.keep_alive.is_on()
            || !body_read.get() && Box::pin(skip(&mut body, linger::MAX_SKIPPED)).await.is_err()
        {
            // A relayed connection always lingers, since the relay takes a close without a shutdown for a cut-off
            // response.
            if !(asked_to_close && body_read.get() && input.is_empty()) || connection.relayed.is_some() {
                Box::pin(linger(stream, input, worker)).await;
            }
            return Next::Close;
        }
        connection.since = runtime::now();
        if input.is_empty() && !connection.stream.may_have_input() {
            return Next::Idle;
        }
    }
}

fn read_head(
    worker: &Worker,
    connection: &Connection,
    input: &mut Buffer,
) -> impl Future<Output = Result<RequestHead, NoRequest>> {
    let server = &worker.prepared.config.server;
    let start = if connection.stage == Stage::Served { runtime::now() } else { connection.since };
    let mut scanner = HeadScanner::default();
    poll_fn(move |_| {
        loop {
            // RFC 9112 section 2.2: empty lines before a request are ignored.
            if let [b'\r' | b'\n', ..] = input[..] {
                input.consume(input.iter().take_while(|byte| b"\r\n".contains(byte)).count());
            }
            if !input.is_empty() && worker.lifecycle.is_retired() {
                return Poll::Ready(Err(NoRequest::Retired));
            }
            if scanner.should_parse(input, server.max_header_size)
                && let Some((request, length)) =
                    parse_request(input, server.max_header_size).map_err(NoRequest::Refused)?
            {
                input.consume(length);
                return Poll::Ready(Ok(request));
            }
            match connection.stream.poll_read(input) {
                Poll::Ready(Ok(1..)) => {}
                Poll::Ready(_) => return Poll::Ready(Err(NoRequest::Closed)),
                Poll::Pending if input.is_empty() && !connection.stream.may_have_input() => {
                    return Poll::Ready(Err(NoRequest::Idle));
                }
                Poll::Pending => {
                    ready!(runtime::poll_until(start + server.header_timeout));
                    return Poll::Ready(Err(NoRequest::Refused(TOO_SLOW)));
                }
            }
        }
    })
}

/// Refuses a connection's first request, whatever it is.
pub async fn refuse_first_request(worker: &'static Worker, connection: &Connection, refusal: Refusal) -> Next {
    let mut input = Buffer::default();
    match connection.stream.read(&mut input).await {
        Ok(1..) => refuse(worker, connection, refusal, input).await,
        _ => Next::Close,
    }
}

/// Whether `input` starts HTTP/2 by prior knowledge. The preface must be a connection's first bytes, and over TLS only
/// ALPN chooses HTTP/2 (RFC 9113 section 3.3).
fn opens_h2(connection: &Connection, input: &[u8]) -> bool {
    connection.stage != Stage::Served && !connection.listener.tls && may_be_preface(input)
}

/// Responds to a head that cannot be parsed, and closes, since it is unknown where the next request would start.
async fn refuse(worker: &'static Worker, connection: &Connection, refusal: Refusal, input: Buffer) -> Next {
    let mut request = Request::new(salvage_request(&input), connection.client());
    pipeline::identify(worker, connection.listener, &mut request);
    let body_read = Cell::new(false);
    let mut reply =
        H1Reply::new(&connection.stream, &request, KeepAlive::new(worker, connection, &request, &input, &body_read));
    reply.keep_alive.turn_off();
    pipeline::refuse(worker, refusal, &request, &mut reply).await;
    match refusal {
        // A client whose head timed out gets no lingering close.
        TOO_SLOW => drop(connection.stream.shutdown()),
        _ => linger(&connection.stream, input, worker).await,
    }
    Next::Close
}
