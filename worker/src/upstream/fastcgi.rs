//! One request and its response over FastCGI.
//!
//! The connection is never kept. A child of php-fpm serves one connection until it closes, so each idle one in each
//! worker's pool would take a child away from all other requests.

use std::{mem, rc::Rc};

use super::{
    Attempt, AttemptError, Exchange, InFlight, Server, UpstreamRequest, UpstreamResponse, background::RunningScript,
};
use crate::{
    log::{SavedSubject, log},
    message::{Fault, Method, Response, Source, TransferError, TransferResult},
    net::Stream,
    proto::{
        fastcgi::{Decoded, Decoder, Params, Stdin, parse_head, write_request},
        h1::{Framing, H1Sink, HeadScanner},
    },
    runtime::Buffer,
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
    let mut stdout = Stdout {
        records: Records { stream: &stream, input: Buffer::default(), decoder: Decoder::default(), head, attempt },
        buffered: Buffer::default(),
        scanner: HeadScanner::default(),
        remaining: None,
        may_stream: false,
    };
    let mut stdin = Stdin { wire, is_finished: false };
    let outcome = exchange.run(attempt, &mut stdin, &mut stdout).await;

    // A client that leaves aborts the script, but not once the script has written its whole response.
    let is_complete = outcome.is_ok() || stdout.remaining == Some(0);
    if is_complete && stdout.records.is_still_running().await {
        if !stdin.is_finished {
            // Shut down, or the script would wait forever for the rest of the body. An error here fails the next read
            // too.
            let _ = stream.shutdown();
        }
        let Stdout { records: Records { input, decoder, .. }, may_stream, .. } = stdout;
        drop(stdin);
        let (timeout, server) = (attempt.timeouts.upstream, attempt.to_string());
        let request = SavedSubject::new(&attempt.request, &attempt.upstream.prepared.config);
        let is_own = |server: &Server| std::ptr::eq(server, attempt.server);
        let _in_flight =
            attempt.upstream.cluster.find_map(|server| is_own(server).then(|| InFlight::new(Rc::clone(server))));
        attempt.upstream.background.follow(RunningScript {
            stream,
            input,
            decoder,
            may_stream,
            timeout,
            server,
            request,
            _in_flight,
        });
    }
    outcome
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

/// Reads a responder's records: yields standard output, and logs standard error.
struct Records<'a> {
    stream: &'a Stream,
    input: Buffer,
    decoder: Decoder,
    head: &'a UpstreamRequest<'a>,
    attempt: &'a Attempt<'a>,
}

impl Records<'_> {
    /// Discards the output that has been read, without waiting. Returns whether `END_REQUEST` is still to come.
    async fn is_still_running(&mut self) -> bool {
        while let Ok(Some(_)) = self.stdout(false).await {}
        self.decoder.decode(&self.input) == Ok(Decoded::Incomplete)
    }

    /// Returns the next output. Returns `None` at `END_REQUEST`, and without `may_wait` also when the input is used up.
    async fn stdout(&mut self, may_wait: bool) -> TransferResult<Option<&[u8]>> {
        loop {
            match self.decoder.decode(&self.input).map_err(TransferError::malformed)? {
                Decoded::Stdout(count) => return Ok(Some(self.input.take(count))),
                Decoded::Stderr(count) => {
                    let message = String::from_utf8_lossy(self.input.take(count));
                    let hint = hint(&message, self.head);
                    log!(Warn, request = &self.attempt.request, "{} says: {}{hint}", self.attempt, message.trim());
                }
                Decoded::Skip(count) => self.input.consume(count),
                Decoded::Incomplete if may_wait => {
                    if self.stream.read(&mut self.input).await? == 0 {
                        return Err(TransferError::new(Fault::CutOff, "it closed the connection"));
                    }
                }
                Decoded::Incomplete | Decoded::End => return Ok(None),
            }
        }
    }
}

/// Splits a script's standard output into a head and a body.
struct Stdout<'a> {
    records: Records<'a>,
    /// The head while it is incomplete, and then the start of the body that came with it.
    buffered: Buffer,
    scanner: HeadScanner,
    /// How much of a declared length is still to come. The client does not wait for a script that writes more, or goes
    /// on working.
    remaining: Option<u64>,
    /// See `RunningScript::may_stream`.
    may_stream: bool,
}

impl UpstreamResponse for Stdout<'_> {
    async fn head(&mut self) -> TransferResult<Response> {
        let limit = self.records.attempt.upstream.prepared.config.server.max_header_size;
        loop {
            self.buffered.push(
                self.records
                    .stdout(true)
                    .await?
                    .ok_or_else(|| TransferError::malformed("the output ends in its head"))?,
            );
            if self.scanner.should_parse(&self.buffered, limit)
                && let Some((response, length)) = parse_head(&self.buffered, limit).map_err(TransferError::malformed)?
            {
                self.buffered.consume(length);
                let has_body = *self.records.head.method != Method::Head && response.status.allows_body();
                self.remaining = if has_body { response.length } else { Some(0) };
                self.may_stream = !has_body && response.status.allows_body() && response.length.is_none();
                return Ok(response);
            }
        }
    }
}

impl Source for Stdout<'_> {
    async fn next_bytes(&mut self) -> TransferResult<Option<&[u8]>> {
        if self.remaining == Some(0) {
            while self.records.stdout(false).await?.is_some() {}
            return Ok(None);
        }
        let bytes = match self.buffered.len() {
            0 => {
                drop(mem::take(&mut self.buffered));
                self.records.stdout(true).await?
            }
            count => Some(self.buffered.take(count)),
        };
        match (bytes, &mut self.remaining) {
            (bytes, None) => Ok(bytes),
            (None, Some(_)) => Err(TransferError::new(Fault::CutOff, "the body is shorter than its length")),
            (Some(bytes), Some(remaining)) => {
                let count = (bytes.len() as u64).min(*remaining);
                *remaining -= count;
                Ok(Some(&bytes[..count as usize]))
            }
        }
    }
}
