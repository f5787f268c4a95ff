//! The body source and the reply of one HTTP/1 request.

use std::{cell::Cell, time::Duration};

use super::super::linger::MAX_SKIPPED;
use crate::{
    context::Worker,
    lifecycle::Phase,
    message::{Fields, Method, Piece, Reply, Request, Response, Sink, Source, Status, TransferResult, Version, date},
    net::Stream,
    proto::h1::{Decoder, Framing, H1Sink, H1Source, STATUS_LINE_START, write_response},
    runtime::{self, Buffer, Interest},
};

/// How long a client that has stopped sending waits undisturbed for its answer.
const PROBE_AFTER: Duration = Duration::from_millis(500);

pub struct RequestBody<'a> {
    source: H1Source<'a>,
    /// Shared with the reply, which must announce a close if much is unread.
    read: &'a Cell<bool>,
}

impl<'a> RequestBody<'a> {
    pub fn new(stream: &'a Stream, input: &'a mut Buffer, request: &Request, read: &'a Cell<bool>) -> Self {
        Self { source: H1Source::new(stream, input, Framing::of_request(request.length)), read }
    }
}

impl Source for RequestBody<'_> {
    async fn next_bytes(&mut self) -> TransferResult<Option<&[u8]>> {
        let bytes = self.source.next_bytes().await?;
        self.read.set(bytes.is_none());
        Ok(bytes)
    }

    async fn next_piece(&mut self, splice: bool) -> TransferResult<Option<Piece<'_>>> {
        let piece = self.source.next_piece(splice).await?;
        self.read.set(piece.is_none());
        Ok(piece)
    }

    fn trailers(&mut self) -> Option<Fields> {
        self.source.trailers()
    }

    fn upgrade(&mut self) {
        self.source.upgrade();
    }
}

pub struct H1Reply<'a> {
    worker: &'a Worker,
    sink: H1Sink<'a>,
    version: Version,
    is_head: bool,
    keep_alive: bool,
    body_read: &'a Cell<bool>,
    body_is_short: bool,
    body_is_chunked: bool,
    /// Whether the client holds its body back for a 100 that has not been sent.
    awaits_continue: bool,
    status: Option<Status>,
    /// Whether the start of the next status line or chunk size has been sent already, as a probe.
    sent_ahead: bool,
    /// Whether the client has sent more behind this request, which a close would make it repeat.
    pub is_pipelined: bool,
}

impl<'a> H1Reply<'a> {
    pub fn new(
        worker: &'a Worker,
        stream: &'a Stream,
        request: &Request,
        keep_alive: bool,
        body_read: &'a Cell<bool>,
    ) -> Self {
        Self {
            worker,
            sink: H1Sink::new(stream, Duration::ZERO),
            version: request.version,
            is_head: request.method == Method::Head,
            keep_alive,
            body_read,
            body_is_short: request.length.is_some_and(|length| length <= MAX_SKIPPED),
            body_is_chunked: request.length.is_none(),
            awaits_continue: request.expects_continue(),
            status: None,
            sent_ahead: false,
            is_pipelined: false,
        }
    }

    /// Lets the connection outlive a chunked body that no handler reads, unless its start shows that it is long.
    pub fn preview_chunks(&mut self, body: &RequestBody<'_>) {
        self.body_is_short = Decoder::may_be_short(body.source.input, MAX_SKIPPED);
    }

    pub fn is_finished(&self) -> bool {
        self.sink.is_finished()
    }

    pub fn keeps_alive(&self) -> bool {
        self.keep_alive
    }

    /// Gives the client what there is of a response that has failed, in a way that it cannot take for the whole.
    pub async fn cut_off(&mut self) {
        match self.sink.framing {
            // Some clients take a lone 0 for the last chunk.
            Some(Framing::Chunked) if self.sent_ahead => self.sink.output.push(b"1\r\n"),
            Some(Framing::Close) => drop(self.sink.stream.reset_on_close()),
            _ => {}
        }
        // The connection closes whatever comes of it.
        let _ = runtime::within(PROBE_AFTER, self.sink.flush()).await;
        // After a plain close, the kernel would keep a full send buffer for minutes.
        if !self.sink.stream.io().is(Interest::Write) {
            let _ = self.sink.stream.reset_on_close();
        }
    }

    fn write_head(&mut self, response: &Response, connection: Option<&str>, framing: Option<Framing>) {
        let output = self.sink.output.back(0);
        let start = output.len();
        write_response(output, response, &date::at(runtime::unix_time().as_secs()), connection, framing);
        if std::mem::take(&mut self.sent_ahead) {
            output.drain(start..start + STATUS_LINE_START.len());
        }
    }

    fn may_stay_open(&self) -> bool {
        let request_ends = self.body_read.get() || self.body_is_short && !self.awaits_continue;
        request_ends
            && match self.worker.lifecycle.phase() {
                Phase::Serving => !self.worker.has_backlog(),
                // A TLS connection cannot move, and would need a relay for its next request.
                Phase::HandingOver => self.sink.stream.plain().is_some() || self.is_pipelined,
                Phase::Stopping => false,
            }
    }

    /// A client that has gone and one that has only shut its sending side look alike, until a byte is sent: the
    /// first answers it with a reset. So send early what is bound to come next, if anything is.
    async fn probe(&mut self) -> TransferResult {
        self.sink.stream.io().until(Interest::PeerDone).await?;
        runtime::sleep(PROBE_AFTER).await;
        let certain = match (self.status, self.sink.framing) {
            (None, _) => STATUS_LINE_START,
            (Some(_), Some(Framing::Chunked)) => b"0",
            _ => b"",
        };
        if !self.sent_ahead && !certain.is_empty() {
            self.sink.output.push(certain);
            self.sent_ahead = true;
        }
        self.sink.flush().await?;
        std::future::pending().await
    }
}

impl Sink for H1Reply<'_> {
    fn set_timeout(&mut self, timeout: Duration) {
        self.sink.set_timeout(timeout);
    }

    fn splices(&self) -> bool {
        self.sink.splices()
    }

    fn send(&mut self, piece: Piece<'_>) -> impl Future<Output = TransferResult> {
        self.sent_ahead = false;
        self.sink.send(piece)
    }

    fn flush(&mut self) -> impl Future<Output = TransferResult> {
        self.sink.flush()
    }

    fn finish(&mut self, trailers: Option<Fields>) -> impl Future<Output = TransferResult> {
        self.sink.finish(trailers)
    }
}

impl Reply for H1Reply<'_> {
    async fn interim(&mut self, response: Response) -> TransferResult {
        if self.version == Version::Http10 {
            return Ok(());
        }
        self.awaits_continue &= response.status != Status::CONTINUE;
        self.write_head(&response, None, None);
        self.sink.flush().await
    }

    fn start(&mut self, response: Response) -> TransferResult {
        let upgrades = response.status == Status::SWITCHING_PROTOCOLS;
        let framing = match response.length {
            _ if upgrades => Some(Framing::Close),
            _ if !response.status.allows_body() => None,
            Some(length) => Some(Framing::Length(length)),
            None if self.is_head => None,
            None if self.version == Version::Http10 => Some(Framing::Close),
            None => Some(Framing::Chunked),
        };
        self.keep_alive &= framing != Some(Framing::Close) && self.may_stay_open();
        // RFC 9110 section 15.5.9: the rest of a request that has timed out is not waited for.
        self.keep_alive &= response.status != Status::REQUEST_TIMEOUT;
        // Chunks that were malformed or too long cannot be skipped.
        let blames_body = matches!(response.status, Status::BAD_REQUEST | Status::CONTENT_TOO_LARGE);
        self.keep_alive &= !(blames_body && self.body_is_chunked && !self.body_read.get());
        let connection = match self.keep_alive {
            _ if upgrades => Some("upgrade"),
            true => (self.version == Version::Http10).then_some("keep-alive"),
            false => Some("close"),
        };
        self.write_head(&response, connection, framing);
        self.status = Some(response.status);
        self.sink.framing = framing.filter(|_| upgrades || !self.is_head);
        self.sink.is_last = !self.keep_alive;
        Ok(())
    }

    async fn abandoned(&mut self) {
        let io = self.sink.stream.io();
        let broken = async { Ok(io.until(Interest::Broken).await?) };
        // A failure to wait or to send means the same.
        let _ = futures_lite::future::or(broken, self.probe()).await;
    }
}
