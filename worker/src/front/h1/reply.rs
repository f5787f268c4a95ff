//! Frames the response to one HTTP/1 request.

use std::time::Duration;

use super::keep_alive::KeepAlive;
use crate::{
    message::{Fields, Method, Piece, Reply, Request, Response, Sink, Status, TransferResult, Version, date},
    net::Stream,
    proto::h1::{Framing, H1Sink, STATUS_LINE_START, write_response},
    runtime::{self, Interest},
};

/// How long after a client's half-close `probe` tests whether it is still there.
const PROBE_AFTER: Duration = Duration::from_millis(500);

/// The `Reply` to an HTTP/1 request.
pub struct H1Reply<'a> {
    sink: H1Sink<'a>,
    version: Version,
    is_head: bool,
    pub keep_alive: KeepAlive<'a>,
    status: Option<Status>,
    /// Whether the start of the next status line or chunk size has been sent already, as a probe.
    sent_ahead: bool,
}

impl<'a> H1Reply<'a> {
    pub fn new(stream: &'a Stream, request: &Request, keep_alive: KeepAlive<'a>) -> Self {
        Self {
            sink: H1Sink::new(stream, Duration::ZERO),
            version: request.version,
            is_head: request.method == Method::Head,
            keep_alive,
            status: None,
            sent_ahead: false,
        }
    }

    pub fn is_finished(&self) -> bool {
        self.sink.is_finished()
    }

    /// Sends what there is of a failed response, in a way that the client cannot take for a complete one.
    pub async fn cut_off(&mut self) {
        match self.sink.framing {
            // Some clients take a lone 0 for the last chunk.
            Some(Framing::Chunked) if self.sent_ahead => self.sink.output.push(b"1\r\n"),
            Some(Framing::Close) => drop(self.sink.stream.reset_on_close()),
            _ => {}
        }
        // The connection closes whether or not the flush succeeds.
        let _ = runtime::within(PROBE_AFTER, self.sink.flush()).await;
        // After a plain close, the kernel would keep a full send buffer for minutes.
        if !self.sink.stream.io().is(Interest::Write) {
            let _ = self.sink.stream.reset_on_close();
        }
    }

    /// Buffers the final head, and sets the framing of its body.
    fn begin(&mut self, response: &Response) {
        let upgrades = response.status == Status::SWITCHING_PROTOCOLS;
        let framing = match response.length {
            _ if upgrades => Some(Framing::Close),
            _ if !response.status.allows_body() => None,
            Some(length) => Some(Framing::Length(length)),
            None if self.is_head => None,
            None if self.version == Version::Http10 => Some(Framing::Close),
            None => Some(Framing::Chunked),
        };
        if framing == Some(Framing::Close) {
            self.keep_alive.turn_off();
        }
        let stays_open = self.keep_alive.decide(response.status);
        let connection = match stays_open {
            _ if upgrades => Some("upgrade"),
            true => (self.version == Version::Http10).then_some("keep-alive"),
            false => Some("close"),
        };
        self.write_head(response, connection, framing);
        self.status = Some(response.status);
        self.sink.framing = framing.filter(|_| upgrades || !self.is_head);
        self.sink.is_last = !stays_open;
    }

    #[inline(always)]
    fn write_head(&mut self, response: &Response, connection: Option<&str>, framing: Option<Framing>) {
        let output = self.sink.output.back(0);
        let start = output.len();
        write_response(output, response, &date::at(runtime::unix_time().as_secs()), connection, framing);
        if std::mem::take(&mut self.sent_ahead) {
            output.drain(start..start + STATUS_LINE_START.len());
        }
    }

    /// Tests whether a client that has sent FIN is still there. A close and a half-close look alike until a byte is
    /// sent, to which a closed socket responds with RST. So this sends the next bytes early, where they are certain.
    async fn probe(&mut self) -> TransferResult {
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
        self.keep_alive.note_interim(response.status);
        self.write_head(&response, None, None);
        self.sink.flush().await
    }

    fn start(&mut self, response: Response) -> TransferResult {
        self.begin(&response);
        Ok(())
    }

    fn send_whole(&mut self, mut response: Response, body: &[u8]) -> impl Future<Output = TransferResult> {
        response.length = Some(body.len() as u64);
        self.begin(&response);
        self.sink.finish_with(body)
    }

    async fn abandoned(&mut self) {
        let io = self.sink.stream.io();
        // An error in waiting or probing also means that the client is gone. A broken socket counts as closed too.
        if io.until(Interest::ReadClosed).await.is_ok() {
            let broken = async { Ok(io.until(Interest::Broken).await?) };
            let _ = Box::pin(futures_lite::future::or(broken, self.probe())).await;
        }
    }
}
