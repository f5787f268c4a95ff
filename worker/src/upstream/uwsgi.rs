//! One request and its response over uwsgi. The connection is never kept, since uWSGI closes it after a response.

use std::cell::Cell;

use super::{Attempt, AttemptError, Exchange, UpstreamRequest, h1::H1Response};
use crate::{
    message::{Fault, Name, TransferError, Uri},
    net::Stream,
    proto::{
        cgi::Params,
        h1::{Framing, H1Sink},
        uwsgi::{parse_head, write_request},
    },
    runtime::Buffer,
};

/// The default of uWSGI's `buffer-size`. It answers a larger block of variables by closing the connection.
const USUAL_BUFFER_SIZE: u16 = 4096;

pub async fn send_request<C: Exchange>(
    stream: Stream,
    head: &UpstreamRequest<'_>,
    attempt: &Attempt<'_>,
    exchange: &mut C,
) -> Result<(), AttemptError<C::Error>> {
    let mut sink = H1Sink::new(&stream, attempt.timeouts.upstream);
    sink.framing = Some(Framing::Length(head.length.ok_or(AttemptError::Unsendable)?));
    let size = match head.params {
        Some(params) => write_request(sink.output.back(0), params),
        None => ping(head).and_then(|params| write_request(sink.output.back(0), &params)),
    };
    let size = size.ok_or(AttemptError::Unsendable)?;

    let (mut input, is_silent) = (Buffer::default(), Cell::new(true));
    let parse = |input: &[u8], limit, to_head| {
        is_silent.set(false);
        parse_head(input, limit, to_head)
    };
    match exchange.run(attempt, &mut sink, &mut H1Response::new(&stream, &mut input, head, attempt, parse)).await {
        Err(AttemptError::Server(error)) if size > USUAL_BUFFER_SIZE && is_silent.get() && error.is_close() => {
            let message = format!("{error} (the request's variables take {size} bytes: see uWSGI's buffer-size)");
            Err(AttemptError::Server(TransferError::new(Fault::TooLarge, message)))
        }
        outcome => outcome,
    }
}

/// Builds the variables of a health check, with all that a WSGI app may count on (PEP 3333).
fn ping(head: &UpstreamRequest<'_>) -> Option<Params> {
    let (uri, mut params) = (Uri::from_client(head.target.as_bytes()).ok()?, Params::of_fields(head.fields));
    params.set("REQUEST_METHOD", head.method.as_str());
    params.set("REQUEST_URI", head.target);
    params.set("PATH_INFO", uri.decoded());
    params.set("QUERY_STRING", uri.query().unwrap_or_default());
    params.set("SERVER_PROTOCOL", "HTTP/1.1");
    params.set("SERVER_NAME", head.fields.get(Name::Host)?);
    params.set("SERVER_PORT", "80");
    Some(params)
}
