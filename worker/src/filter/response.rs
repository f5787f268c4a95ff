//! The `Reply` that handlers see. It applies the route's settings, and records what was sent for the access log.

use std::time::Duration;

use conf::{Action, LogFormat, Route, Settings};

use super::{
    alt_svc, headers,
    shape::{CountingSink, Shaper},
};
use crate::{
    fs::Extent,
    message::{Fields, Method, Name, Piece, Reply, Request, Response, Sink, Status, TransferResult, send_stepwise},
};

/// A long file is sent in steps of this size, so that the log shows how far an aborted download got.
const COUNTED_STEP: u64 = 2 << 20;

/// Fields that an app addresses to its proxy. Only a trusted proxy in front of us gets them.
const PROXY_INSTRUCTIONS: [Name; 4] =
    [Name::XAccelBuffering, Name::XAccelCharset, Name::XAccelExpires, Name::XAccelLimitRate];

/// Wraps the client's `Reply` with header rules, compression and throttling.
pub struct FilteredReply<'a, R> {
    reply: &'a mut R,
    request: &'a Request,
    settings: &'a Settings,
    shaper: Option<Box<Shaper>>,
    /// Whether no cache may store the response, whatever `response_headers` say.
    is_no_store: bool,
    /// Set once the response has started.
    pub status: Option<Status>,
    /// How many bytes of the body have been sent.
    pub sent: u64,
    /// The response's fields that the log format names.
    pub logged_fields: Option<Box<Fields>>,
}

impl<'a, R: Reply> FilteredReply<'a, R> {
    pub fn new(reply: &'a mut R, request: &'a Request, settings: &'a Settings) -> Self {
        reply.set_timeout(settings.timeouts.send);
        Self { reply, request, settings, shaper: None, is_no_store: false, status: None, sent: 0, logged_fields: None }
    }

    /// Marks the coming response as Turnpike's own refusal or error, which no cache may store. The exceptions are
    /// lasting responses: a permanent redirect, and a 404 or 410 that the route's `respond` asks for.
    pub fn mark_as_failure(&mut self, status: Status, route: Option<&Route>) {
        self.is_no_store = match route.map(|route| &route.action) {
            Some(Action::Respond { status: wanted @ (404 | 410), .. }) if *wanted == status.0 => false,
            _ => !matches!(status.0, 301 | 308),
        };
    }

    /// Applies the route's settings to the final head, and records it.
    fn filter_head(&mut self, response: &mut Response) {
        if response.fields.has_any(&PROXY_INSTRUCTIONS) && !self.request.client.trusted {
            response.fields.retain(|field| !field.known.is_among(&PROXY_INSTRUCTIONS));
        }
        // Turnpike's own error pages say nothing of the cache (RFC 9211 section 2).
        if let Some(status) = self.request.cache.get().filter(|_| !self.is_no_store) {
            status.add_to(&mut response.fields);
        }
        if let Some(cookies) = &self.request.cookies_to_set {
            response.fields.append(cookies);
        }
        alt_svc::apply(self.request, &mut response.fields);
        headers::apply_to_response(&self.settings.response_headers, self.request, response);
        if self.is_no_store {
            forbid_storing(&mut response.fields);
        }
        if Shaper::is_configured(self.settings) {
            self.shaper = Shaper::new(self.settings, self.request, response);
        }
        if self.settings.log_format.response_headers().next().is_some() {
            self.logged_fields = Some(logged_fields(&self.settings.log_format, response));
        }
        self.status = Some(response.status);
    }

    async fn send_in_steps(&mut self, mut extent: Extent) -> TransferResult {
        while extent.length > 0 {
            let step = extent.split_front(COUNTED_STEP);
            let length = step.length;
            self.reply.send(Piece::File(step)).await?;
            self.sent += length;
        }
        Ok(())
    }

    /// Sends what the shaper has buffered.
    async fn drain(&mut self, is_last: bool) -> TransferResult {
        match &mut self.shaper {
            Some(shaper) => {
                Box::pin(shaper.drain(is_last, &mut CountingSink { sink: self.reply, sent: &mut self.sent })).await
            }
            None => Ok(()),
        }
    }
}

impl<R: Reply> Sink for FilteredReply<'_, R> {
    fn set_timeout(&mut self, timeout: Duration) {
        self.reply.set_timeout(timeout);
    }

    fn splices(&self) -> bool {
        let may_shape =
            if self.status.is_some() { self.shaper.is_some() } else { Shaper::is_configured(self.settings) };
        !may_shape && self.reply.splices()
    }

    async fn send(&mut self, piece: Piece<'_>) -> TransferResult {
        if self.request.method == Method::Head && self.status != Some(Status::SWITCHING_PROTOCOLS) {
            return Ok(());
        }
        if let Some(shaper) = &mut self.shaper {
            return Box::pin(shaper.send(piece, CountingSink { sink: self.reply, sent: &mut self.sent })).await;
        }
        let length = piece.len();
        match piece {
            Piece::File(extent) if length > COUNTED_STEP => return Box::pin(self.send_in_steps(extent)).await,
            piece => self.reply.send(piece).await?,
        }
        self.sent += length;
        Ok(())
    }

    async fn flush(&mut self) -> TransferResult {
        self.drain(false).await?;
        self.reply.flush().await
    }

    async fn finish(&mut self, trailers: Option<Fields>) -> TransferResult {
        self.drain(true).await?;
        self.reply.finish(trailers).await
    }
}

impl<R: Reply> Reply for FilteredReply<'_, R> {
    fn interim(&mut self, response: Response) -> impl Future<Output = TransferResult> {
        self.reply.interim(response)
    }

    fn start(&mut self, mut response: Response) -> TransferResult {
        self.filter_head(&mut response);
        self.reply.start(response)
    }

    fn abandoned(&mut self) -> impl Future<Output = ()> {
        self.reply.abandoned()
    }

    async fn send_whole(&mut self, mut response: Response, body: &[u8]) -> TransferResult {
        if self.request.method == Method::Head || Shaper::is_configured(self.settings) {
            return Box::pin(send_stepwise(self, response, body)).await;
        }
        response.length = Some(body.len() as u64);
        self.filter_head(&mut response);
        self.reply.send_whole(response, body).await?;
        self.sent += body.len() as u64;
        Ok(())
    }
}

/// Copies the fields for the `{response.NAME}` placeholders of `format`.
fn logged_fields(format: &LogFormat, response: &Response) -> Box<Fields> {
    let mut logged = Box::<Fields>::default();
    let named = response.fields.iter().filter(|field| format.response_headers().any(|name| field.is(name)));
    named.for_each(|field| logged.push_field(field));
    if let Some(length) = response.length.filter(|_| response.status.allows_body()) {
        logged.set(Name::ContentLength, itoa::Buffer::new().format(length));
    }
    logged
}

/// Sets `Cache-Control: no-store`, and removes the fields that CDNs obey in its place (RFC 9213).
#[cold]
fn forbid_storing(fields: &mut Fields) {
    const LIFETIMES: [&str; 4] = ["Expires", "CDN-Cache-Control", "Cloudflare-CDN-Cache-Control", "Surrogate-Control"];
    fields.retain(|field| !LIFETIMES.iter().any(|name| field.is(name)));
    fields.set(Name::CacheControl, "no-store");
}
