//! One request and its response over FastCGI.
//!
//! The connection is never kept. A child of php-fpm serves one connection until it closes, so each idle one in each
//! worker's pool would take a child away from all other requests.

use std::rc::Rc;

use super::{
    Attempt, AttemptError, Exchange, InFlight, Server, UpstreamRequest, UpstreamResponse, background::RunningScript,
};
use crate::{
    log::{SavedSubject, log},
    message::{Method, Response, TransferResult},
    net::Stream,
    proto::{
        cgi::Params,
        fastcgi::{Stdin, Stdout, write_request},
        h1::{Framing, H1Sink},
    },
};

pub async fn send_request<C: Exchange>(
    stream: Stream,
    head: &UpstreamRequest<'_>,
    attempt: &Attempt<'_>,
    exchange: &mut C,
) -> Result<(), AttemptError<C::Error>> {
    let mut wire = H1Sink::new(&stream, attempt.timeouts.upstream);
    wire.framing = Some(Framing::Close);
    match head.params {
        Some(params) => write_request(wire.output.back(0), params),
        None => write_request(wire.output.back(0), &ping(head)),
    }
    let log_stderr =
        |message: &str| log!(Warn, request = &attempt.request, "{attempt} says: {message}{}", hint(message, head));
    let config = &attempt.upstream.prepared.config;
    let mut stdout = Stdout::new(&stream, config.server.max_header_size, *head.method == Method::Head, log_stderr);
    let mut stdin = Stdin { wire, is_finished: false };
    let outcome = exchange.run(attempt, &mut stdin, &mut stdout).await;

    // A client that leaves aborts the script, but not once the script has written its whole response.
    let is_complete = outcome.is_ok() || stdout.is_complete();
    if is_complete && stdout.is_still_running().await {
        if !stdin.is_finished {
            // Shut down, or the script would wait forever for the rest of the body. An error here fails the next read
            // too.
            let _ = stream.shutdown();
        }
        let (may_stream, (input, decoder)) = (stdout.may_stream, stdout.into_rest());
        drop(stdin);
        let (timeout, server) = (attempt.timeouts.upstream, attempt.to_string());
        let (request, _in_flight) = (SavedSubject::new(&attempt.request, config), count_in_flight(attempt));
        let script = RunningScript { stream, input, decoder, may_stream, timeout, server, request, _in_flight };
        attempt.upstream.background.follow(script);
    }
    outcome
}

impl<E: Fn(&str)> UpstreamResponse for Stdout<'_, E> {
    fn head(&mut self) -> impl Future<Output = TransferResult<Response>> {
        self.read_head()
    }
}

/// Keeps the attempt's server counted as busy after the attempt. Returns `None` if the server has left the upstream.
fn count_in_flight(attempt: &Attempt<'_>) -> Option<InFlight> {
    let is_own = |server: &Server| std::ptr::eq(server, attempt.server);
    attempt.upstream.cluster.find_map(|server| is_own(server).then(|| InFlight::new(Rc::clone(server))))
}

/// Explains the message with which php-fpm reports a script that it cannot find.
fn hint(message: &str, head: &UpstreamRequest<'_>) -> String {
    let script = head.params.and_then(|params| params.iter().find(|(name, _)| *name == b"SCRIPT_FILENAME"));
    match script.filter(|_| message.contains("Primary script unknown")) {
        Some((_, path)) => format!(
            " (the pool cannot reach {}: give its user access, or set php_root if it has the files elsewhere)",
            String::from_utf8_lossy(path)
        ),
        None => String::new(),
    }
}

/// Builds the variables of a health check, whose path names a script or the `ping.path` of php-fpm.
fn ping(head: &UpstreamRequest<'_>) -> Params {
    let (path, query) = head.target.split_once('?').unwrap_or((head.target, ""));
    let mut params = Params::of_fields(head.fields);
    params.set("REQUEST_METHOD", head.method.as_str());
    params.set("SCRIPT_NAME", path);
    params.set("SCRIPT_FILENAME", path);
    params.set("QUERY_STRING", query);
    params
}
