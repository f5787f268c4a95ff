//! The reply that handlers see: it applies the route's settings, and notes what was sent for the log.

use std::{io, time::Duration};

use conf::Settings;

use super::headers;
use crate::{
    body::{Piece, Reply, Sink},
    http::{Fields, Method, Request, Response, Status},
};

pub struct Filtered<'a, R> {
    reply: &'a mut R,
    request: &'a Request,
    settings: &'a Settings,
    /// Set once the response has started.
    pub status: Option<Status>,
    /// Bytes of the body.
    pub sent: u64,
}

impl<'a, R: Reply> Filtered<'a, R> {
    pub fn new(reply: &'a mut R, request: &'a Request, settings: &'a Settings) -> Self {
        reply.set_timeout(settings.timeouts.send);
        Self { reply, request, settings, status: None, sent: 0 }
    }
}

impl<R: Reply> Sink for Filtered<'_, R> {
    fn set_timeout(&mut self, timeout: Duration) {
        self.reply.set_timeout(timeout);
    }

    fn splices(&self) -> bool {
        self.reply.splices()
    }

    async fn send(&mut self, piece: Piece<'_>) -> io::Result<()> {
        if self.request.method == Method::Head {
            return Ok(());
        }
        let length = piece.len();
        self.reply.send(piece).await?;
        self.sent += length;
        Ok(())
    }

    fn flush(&mut self) -> impl Future<Output = io::Result<()>> {
        self.reply.flush()
    }

    fn finish(&mut self, trailers: Option<Fields>) -> impl Future<Output = io::Result<()>> {
        self.reply.finish(trailers)
    }
}

impl<R: Reply> Reply for Filtered<'_, R> {
    fn interim(&mut self, response: Response) -> impl Future<Output = io::Result<()>> {
        self.reply.interim(response)
    }

    fn start(&mut self, mut response: Response) -> io::Result<()> {
        headers::apply(&self.settings.response_headers, self.request, &mut response.fields);
        self.status = Some(response.status);
        self.reply.start(response)
    }

    fn abandoned(&mut self) -> impl Future<Output = ()> {
        self.reply.abandoned()
    }
}
