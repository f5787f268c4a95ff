//! The proxy's `Exchange`: sends the request body and passes the response back, both at once and in one task.

use std::{
    cell::Cell,
    future::{pending, poll_fn},
    pin::pin,
    task::Poll,
    time::Duration,
};

use conf::Action;
use futures_lite::future;

use super::{ProxyRequest, accel, cached, intercept, mount, upload::Upload, urls};
use crate::{
    log::log,
    message::{
        Fault, Fields, MAX_INTERIM, Name, Refusal, Reply, RequestError, Response, Sink, Source, Status,
        TOO_MANY_INTERIM, TransferError, Version, upgrade,
    },
    proto::raw::{Activity, PumpError, TunnelError, pump, tunnel},
    runtime,
    upstream::{Attempt, AttemptError, Exchange, UpstreamResponse},
};

/// How long a head with a length waits for the first bytes of its body. Many apps write the two apart. The wait lets
/// both leave in one packet, and keeps a retry possible if the app dies in between.
const HEAD_DELAY: Duration = Duration::from_millis(20);

const SILENT_CALL: Refusal = Refusal::new(Status::REQUEST_TIMEOUT, "the gRPC call was silent for timeouts.tunnel");

/// Both directions of one proxied request.
pub struct ProxyExchange<'a, S, R> {
    upload: &'a mut Upload,
    body: &'a mut S,
    download: Download<'a, R>,
}

/// The direction from the upstream to the client.
struct Download<'a, R> {
    proxied: ProxyRequest<'a>,
    /// The request fields that were sent to the upstream.
    sent: &'a Fields,
    reply: &'a mut R,
    started: bool,
    /// Whether the request's body allows `retry_on`.
    may_retry: bool,
    substitute: Option<Substitute>,
}

/// What is sent in place of the app's response.
pub enum Substitute {
    /// The file that this head names in `X-Accel-Redirect`.
    File(Box<Response>),
    /// The error page with this head, by `intercept_errors`.
    ErrorPage(Box<Response>),
}

/// Whether a response has ended, or has switched protocols.
#[derive(PartialEq, Eq)]
enum Ending {
    Done,
    Upgraded,
}

impl<'a, S, R> ProxyExchange<'a, S, R> {
    pub fn new(
        proxied: ProxyRequest<'a>,
        sent: &'a Fields,
        upload: &'a mut Upload,
        body: &'a mut S,
        reply: &'a mut R,
    ) -> Self {
        let may_retry = upload.always_repeats(proxied.request);
        Self { upload, body, download: Download { proxied, sent, reply, started: false, may_retry, substitute: None } }
    }

    pub fn into_substitute(self) -> Option<Substitute> {
        self.download.substitute
    }
}

impl<S: Source, R: Reply> Exchange for ProxyExchange<'_, S, R> {
    type Error = RequestError;

    async fn run(
        &mut self,
        attempt: &Attempt<'_>,
        sink: &mut impl Sink,
        source: &mut impl UpstreamResponse,
    ) -> Result<(), AttemptError<RequestError>> {
        let request = self.download.proxied.request;
        if attempt.is_grpc() && matches!(request.version, Version::Http2 | Version::Http3) {
            self.body.limit_per_message();
        }
        let activity = Activity::new();
        let is_upgraded = Cell::new(false);
        let upload = async {
            activity.uploading.set(true);
            let is_sent = match self.upload.send(self.body, sink, &activity, attempt).await {
                Ok(()) => {
                    activity.touch();
                    true
                }
                Err(PumpError::Source(error)) if attempt.is_grpc() && error.is_timeout() => {
                    return Err(AttemptError::Caller(SILENT_CALL.into()));
                }
                Err(PumpError::Source(error)) => {
                    return Err(AttemptError::Caller(RequestError::of_request_body(error)));
                }
                Err(PumpError::Sink(error)) if error.fault() == Fault::FileRead => {
                    log!(
                        Error,
                        request = request,
                        "cannot read a request body from its spool file (server.temp_dir): {error}"
                    );
                    return Err(AttemptError::Caller(Status::SERVICE_UNAVAILABLE.into()));
                }
                // The fault is ours, so the server would wait in vain for the rest of the body.
                Err(PumpError::Sink(error)) if error.is_local() => return Err(AttemptError::Server(error)),
                // A server that stops reading may still have responded, so let the download decide.
                Err(PumpError::Sink(_)) => false,
            };
            activity.uploading.set(false);
            if is_upgraded.get() {
                return Ok(Ending::Upgraded);
            }
            // The kernel may still hold megabytes of the body, and a server that reads them slowly must not time out.
            if is_sent && !matches!(self.upload, Upload::None) {
                sink.watch_delivery(|| activity.touch()).await;
            }
            pending().await
        };
        let ending = {
            let mut upload = pin!(upload);
            match future::or(runtime::uncharged(upload.as_mut()), self.download.run(attempt, source, &activity)).await?
            {
                // The new protocol starts only after the request's body (RFC 9110 section 7.8).
                Ending::Upgraded if activity.uploading.get() => {
                    is_upgraded.set(true);
                    upload.await?
                }
                ending => ending,
            }
        };
        if ending == Ending::Upgraded {
            let (timeout, meter) = (attempt.timeouts.tunnel, attempt.upstream.meter());
            match Box::pin(tunnel(self.body, self.download.reply, source, sink, timeout, meter)).await {
                Ok(()) => {}
                Err(TunnelError::Broken(error)) => {
                    log!(Debug, request = request, "a tunnel to {attempt} has ended: {error}")
                }
                Err(TunnelError::TimedOut(reason)) => {
                    log!(Info, request = request, kind = reason, "closed a tunnel to {attempt}: {reason}");
                }
            }
        }
        Ok(())
    }

    fn can_repeat(&self) -> bool {
        self.upload.can_repeat() && !self.download.started
    }
}

impl<R: Reply> Download<'_, R> {
    async fn run(
        &mut self,
        attempt: &Attempt<'_>,
        source: &mut impl UpstreamResponse,
        activity: &Activity,
    ) -> Result<Ending, AttemptError<RequestError>> {
        let poll_timeout = || {
            if activity.uploading.get() {
                Poll::Pending
            } else {
                activity.poll_timeout(attempt.idle_limit(attempt.timeouts.upstream))
            }
        };
        let mut response = self.final_head(attempt, source, activity, poll_timeout).await?;
        activity.touch();
        if attempt.retries_on(response.status) && self.may_retry {
            return Err(AttemptError::RetryOn(response.status));
        }
        let ProxyRequest { request, route, .. } = self.proxied;
        if response.status == Status::SWITCHING_PROTOCOLS && request.upgrade().is_none() {
            return Err(AttemptError::Server(TransferError::malformed("it switches protocols unasked")));
        }
        if response.status == Status::SWITCHING_PROTOCOLS
            && response.fields.list(Name::Upgrade).any(upgrade::carries_http)
        {
            return Err(AttemptError::Server(TransferError::malformed(
                "it switches to a protocol that was not offered",
            )));
        }
        let asks_for_file = accel::asks_for_file(self.proxied, &mut response.fields);
        if !matches!(asks_for_file, Ok(false)) {
            attempt.on_response(request, &mut response);
            asks_for_file.map_err(AttemptError::Caller)?;
            self.substitute = Some(Substitute::File(Box::new(response)));
            return Ok(Ending::Done);
        }
        if intercept::applies(&route.settings, &response) && !attempt.is_grpc() {
            urls::make_public(self.proxied, attempt.server, self.sent, &mut response.fields);
            attempt.on_response(request, &mut response);
            intercept::report(attempt, request, response.status);
            self.substitute = Some(Substitute::ErrorPage(Box::new(intercept::page_head(response))));
            Box::pin(intercept::discard_body(source)).await;
            return Ok(Ending::Done);
        }
        if request.rewritten.is_some()
            && matches!(route.action, Action::Proxy(_) | Action::Files { .. })
            && let Some(redirect) = mount::redirect_instead(route, request, &response)
        {
            attempt.on_response(request, &mut response);
            return Err(AttemptError::Caller(redirect.into()));
        }

        self.pass_on(attempt, response, source, activity, poll_timeout).await
    }

    /// Sends the app's response to the client.
    async fn pass_on(
        &mut self,
        attempt: &Attempt<'_>,
        mut response: Response,
        source: &mut impl UpstreamResponse,
        activity: &Activity,
        poll_timeout: impl Fn() -> Poll<TransferError>,
    ) -> Result<Ending, AttemptError<RequestError>> {
        let (request, meter) = (self.proxied.request, attempt.upstream.meter());
        let (mut whole, mut first) = (None, None);
        if response.length.is_some_and(|length| length > 0) && response.status.allows_body() {
            if source.has_whole_body() {
                whole = Some(source.take_whole_body());
            } else {
                let delay = async {
                    runtime::sleep(HEAD_DELAY).await;
                    Ok(None)
                };
                first = future::or(source.next_piece(false), delay).await.map_err(AttemptError::Server)?;
            }
        }
        urls::make_public(self.proxied, attempt.server, self.sent, &mut response.fields);
        attempt.on_response(request, &mut response);
        if cached::invalidates(request, &response) {
            Box::pin(self.proxied.worker.responses.invalidate(request, &response.fields)).await;
        }
        self.started = true;
        if let Some(body) = whole {
            meter.received(body.len() as u64);
            return self.reply.send_whole(response, body).await.map(|()| Ending::Done).map_err(client_lost);
        }
        let ending = if response.status == Status::SWITCHING_PROTOCOLS { Ending::Upgraded } else { Ending::Done };
        self.reply.start(response).map_err(client_lost)?;
        if let Some(piece) = first {
            meter.received(piece.len());
            self.reply.send(piece).await.map_err(client_lost)?;
            activity.touch();
        }
        if ending == Ending::Done {
            let pumped =
                pump(source, self.reply, activity, |bytes| meter.received(bytes), poll_timeout, R::abandoned).await;
            pumped.map_err(|error| match error {
                PumpError::Source(error) => AttemptError::Server(error),
                PumpError::Sink(error) => client_lost(error),
            })?;
        }
        Ok(ending)
    }

    /// Waits for the final head, and passes interim heads on. A 100 is dropped, since the client has had ours.
    async fn final_head(
        &mut self,
        attempt: &Attempt<'_>,
        source: &mut impl UpstreamResponse,
        activity: &Activity,
        poll_timeout: impl Fn() -> Poll<TransferError>,
    ) -> Result<Response, AttemptError<RequestError>> {
        for _ in 0..=MAX_INTERIM {
            let head = async {
                future::or(source.head(), poll_fn(|_| poll_timeout().map(Err))).await.map_err(AttemptError::Server)
            };
            let abandoned = async {
                self.reply.abandoned().await;
                Err(client_lost(TransferError::abandoned()))
            };
            let mut response = future::or(head, abandoned).await?;
            match response.status {
                Status::CONTINUE => {}
                status if status.is_interim() => {
                    urls::make_public(self.proxied, attempt.server, self.sent, &mut response.fields);
                    Box::pin(self.reply.interim(response)).await.map_err(client_lost)?;
                }
                _ => return Ok(response),
            }
            activity.touch();
        }
        Err(AttemptError::Server(TransferError::malformed(TOO_MANY_INTERIM)))
    }
}

fn client_lost(error: TransferError) -> AttemptError<RequestError> {
    AttemptError::Caller(RequestError::Client(error))
}
