//! The reply to one HTTP/2 request.

use std::{cell::Cell, future::poll_fn, io, time::Duration};

use h2::{Reason, server::SendResponse};

use crate::{
    body::{H2Data, H2Sink, Piece, Reply, Sink, h2_error},
    http::{Fields, Method, Request, Response, date, h2::write_response},
    runtime,
};

/// No window holds heads back, so those beyond this many are dropped.
const MAX_INTERIM: u8 = 32;
/// How long a response that has failed may take to hand over what there is of it.
const LAST_BYTES: Duration = Duration::from_millis(500);

pub struct H2Reply<'a> {
    respond: SendResponse<H2Data>,
    stage: Stage,
    is_head: bool,
    /// Whether the request is. Then the stream ends with a reset, after the answer.
    pub is_malformed: bool,
    interim: u8,
    timeout: Duration,
    /// Shared by the streams of the connection.
    longest_timeout: &'a Cell<Option<Duration>>,
}

enum Stage {
    Unanswered,
    /// The head waits until it is known whether it ends the stream.
    Started(Response),
    Sending(H2Sink),
    Finished,
}

impl<'a> H2Reply<'a> {
    pub fn new(respond: SendResponse<H2Data>, request: &Request, longest_timeout: &'a Cell<Option<Duration>>) -> Self {
        let is_head = request.method == Method::Head;
        Self {
            respond,
            stage: Stage::Unanswered,
            is_head,
            is_malformed: false,
            interim: 0,
            timeout: Duration::ZERO,
            longest_timeout,
        }
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.stage, Stage::Finished)
    }

    pub async fn is_reset(&mut self) -> bool {
        futures_lite::future::poll_once(self.abandoned()).await.is_some()
    }

    /// Gives the client what there is of a response that has failed, and then a reset.
    pub async fn cut_off(&mut self) {
        // The reset comes whatever becomes of this. It drops what the connection has not had a turn to write.
        let _ = runtime::within(LAST_BYTES, self.flush()).await;
        runtime::yield_now().await;
        self.respond.send_reset(if self.is_malformed { Reason::PROTOCOL_ERROR } else { Reason::INTERNAL_ERROR });
    }

    /// Sends the head if it waits, and gives the sink if a body can follow. `ends` says that none does.
    fn open(&mut self, ends: bool) -> io::Result<Option<&mut H2Sink>> {
        if let Stage::Started(response) = &self.stage {
            let length = if self.is_head || !response.status.allows_body() { Some(0) } else { response.length };
            let ends = length.map_or(ends, |length| length == 0) && !self.is_malformed;
            let stream = self.respond.send_response(head(response)?, ends).map_err(h2_error)?;
            self.stage = if ends { Stage::Finished } else { Stage::Sending(H2Sink::new(stream, length, self.timeout)) };
        }
        Ok(if let Stage::Sending(sink) = &mut self.stage { Some(sink) } else { None })
    }
}

fn head(response: &Response) -> io::Result<http::Response<()>> {
    write_response(response, &date::at(runtime::unix_time().as_secs())).map_err(io::Error::other)
}

impl Sink for H2Reply<'_> {
    fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = timeout;
        self.longest_timeout.set(self.longest_timeout.get().max(Some(timeout)));
        if let Stage::Sending(sink) = &mut self.stage {
            sink.set_timeout(timeout);
        }
    }

    async fn send(&mut self, piece: Piece<'_>) -> io::Result<()> {
        let Some(sink) = self.open(false)? else { return Ok(()) };
        sink.send(piece).await
    }

    async fn flush(&mut self) -> io::Result<()> {
        let Some(sink) = self.open(false)? else { return Ok(()) };
        sink.flush().await
    }

    async fn finish(&mut self, trailers: Option<Fields>) -> io::Result<()> {
        let is_malformed = self.is_malformed;
        if let Some(sink) = self.open(trailers.is_none())?
            && !is_malformed
        {
            sink.finish(trailers).await?;
            self.stage = Stage::Finished;
        }
        Ok(())
    }
}

impl Reply for H2Reply<'_> {
    async fn interim(&mut self, response: Response) -> io::Result<()> {
        if self.interim == MAX_INTERIM {
            return Ok(());
        }
        self.interim += 1;
        self.respond.send_informational(head(&Response { length: None, ..response })?).map_err(h2_error)
    }

    fn start(&mut self, response: Response) -> io::Result<()> {
        self.stage = Stage::Started(response);
        Ok(())
    }

    async fn abandoned(&mut self) {
        let reset = poll_fn(|context| match &mut self.stage {
            Stage::Sending(sink) => sink.stream.poll_reset(context),
            _ => self.respond.poll_reset(context),
        });
        // An error says that the whole connection has gone.
        let _ = reset.await;
    }
}
