//! The one pipeline that every request goes through: client, site, route, access rules, limits, rewrite, handler,
//! error page, log.

mod acme;
mod checks;
mod client;
mod route;
mod route_match;
mod trailers;

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    task::Poll,
};

use conf::{Action, Listener};

use self::{checks::Checks, trailers::TrailerFilter};
use crate::{
    access::guard,
    context::Worker,
    filter::{FilteredReply, LimitedBody},
    handler::{self, Handlers, error_page},
    lifecycle::Phase,
    log::{self, Entry, log},
    message::{AltSvc, Failure, Refusal, Reply, Request, RequestError, Response, Source, Status},
    metrics,
    runtime::{self, Charge, Time},
};

pub use self::{checks::AccessChecks, route::mismatch, route_match::RouteMatch};

/// How many copies of a head count against memory: as received, as forwarded, and in the send buffer.
const HEAD_COPIES: usize = 3;

/// The pipeline's own state for one request.
struct RequestContext {
    worker: &'static Worker,
    started: Time,
    route_match: RouteMatch<'static>,
}

/// Serves a request. If `reply` is not finished afterwards, the front must cut the response off.
pub async fn serve(
    worker: &'static Worker,
    listener: &'static Listener,
    request: &mut Request,
    body: &mut impl Source,
    reply: &mut impl Reply,
) {
    let _charge = Charge::new(HEAD_COPIES * (request.fields.as_lines().len() + request.uri.as_str().len()));
    let mut context = RequestContext::new(worker);
    let mut permits = Vec::new();
    let mut route = match context.route_match.resolve(worker.prepared, listener, request) {
        Ok(()) => {
            let checks = Checks { worker, permits: &mut permits, reply };
            unless_cut_off(worker, pin!(context.route_match.admit(checks, request))).await
        }
        Err(failure) => Err(failure),
    };
    request.alt_svc = alt_svc(worker, listener, request);
    // The handler runs again after each guarded alias or `try_next`. Each such route comes up once, so the loop ends.
    loop {
        let alias = {
            let mut body = LimitedBody::new(body, context.route_match.settings.max_body);
            let mut reply = FilteredReply::new(reply, request, context.route_match.settings);
            let outcome = match route.and_then(|route| Ok(guard::check_request(request).map(|()| route)?)) {
                Ok(route) => {
                    let mut body = TrailerFilter::new(&mut body, &context.route_match);
                    let handlers = Handlers { worker, route, request, body: &mut body };
                    unless_cut_off(worker, pin!(handler::run(handlers, route, request, &mut reply))).await
                }
                Err(failure) => Err(failure),
            };
            match outcome {
                Err(RequestError::Guarded(alias)) => Some(alias),
                Err(RequestError::NextRoute) => None,
                outcome => {
                    if let Err(failure) = outcome {
                        Box::pin(context.fail(failure, request, &mut reply)).await;
                    }
                    return context.record(request, body.received(), &reply);
                }
            }
        };
        let checks = Checks { worker, permits: &mut permits, reply };
        let admitted = async {
            match &alias {
                Some(alias) => context.route_match.admit_alias(checks, alias, request).await,
                None => context.route_match.admit_next(checks, request).await,
            }
        };
        route = unless_cut_off(worker, Box::pin(admitted).as_mut()).await;
    }
}

/// Responds to a request whose head the front has refused. `request` holds what could be parsed, for the log.
pub async fn refuse(worker: &'static Worker, refusal: Refusal, request: &Request, reply: &mut impl Reply) {
    let context = RequestContext::new(worker);
    let mut reply = FilteredReply::new(reply, request, context.route_match.settings);
    context.fail(refusal.into(), request, &mut reply).await;
    context.record(request, 0, &reply);
}

/// Finds the client's address and the site of a request that will not be served, so that the error log can name them.
pub fn identify(worker: &'static Worker, listener: &Listener, request: &mut Request) {
    let config = &worker.prepared.config;
    client::identify(request, &config.server);
    request.site = listener.hosts.find(&request.host()).map(|index| &config.sites[index]);
}

/// Runs a step of a request. If it still waits when a drain has timed out, it is dropped.
#[inline]
fn unless_cut_off<T>(
    worker: &Worker,
    mut step: Pin<&mut impl Future<Output = Result<T, RequestError>>>,
) -> impl Future<Output = Result<T, RequestError>> {
    poll_fn(move |context| match step.as_mut().poll(context) {
        Poll::Pending if worker.lifecycle.is_overdue() => Poll::Ready(Err(RequestError::CutOff)),
        poll => poll,
    })
}

/// Decides what a response says about HTTP/3. A site that verifies client certificates is not served over it.
#[inline]
fn alt_svc(worker: &Worker, listener: &Listener, request: &Request) -> Option<AltSvc> {
    match listener.http3 {
        true => (request.site.is_some() && request.client.client_ca.is_none()).then_some(AltSvc::Http3),
        false => (listener.tls && runtime::now() < worker.clears_alt_svc_until.get()).then_some(AltSvc::Clear),
    }
}

impl RequestContext {
    fn new(worker: &'static Worker) -> Self {
        Self { worker, started: runtime::now(), route_match: RouteMatch::new(&worker.prepared.config) }
    }

    async fn fail(&self, failure: RequestError, request: &Request, reply: &mut FilteredReply<'_, impl Reply>) {
        let client = request.client.ip;
        let (response, reason) = match failure {
            RequestError::Page(response) => (*response, None),
            RequestError::Close => return reply.status = Some(Status::CLOSED),
            RequestError::NextRoute => (Response::new(Status::NOT_FOUND, None), None),
            RequestError::Guarded(_) => (Response::new(Status::FORBIDDEN, None), None),
            RequestError::Verbatim(answer) => {
                let _charge = Charge::new(answer.1.capacity());
                reply.mark_as_failure(answer.0.status, None);
                return drop(reply.send_whole(answer.0, &answer.1).await);
            }
            RequestError::Refused(Refusal { status, reason }) => {
                log!(
                    Info,
                    request = request,
                    kind = reason,
                    "refused a request from {client} with {}: {reason}",
                    status.0
                );
                (Response::new(status, None), Some(reason))
            }
            RequestError::Failed(failure) => {
                let Failure { status, level, cause } = *failure;
                log::report(level, request, status.reason(), format_args!("{cause}"));
                (Response::new(status, None), None)
            }
            RequestError::CutOff => {
                // The client gets no response, since one might make it repeat what the app has begun.
                reply.status.get_or_insert(Status::SERVICE_UNAVAILABLE);
                let setting = if self.worker.lifecycle.phase() == Phase::Stopping { "stop" } else { "drain" };
                return log!(
                    Warn,
                    request = request,
                    "cut off a request, as its worker has to exit (server.{setting}_timeout)"
                );
            }
            RequestError::Client(error) if error.is_local() => {
                return log!(Warn, request = request, "cannot send the response: {error}");
            }
            RequestError::Client(error) if error.is_timeout() => {
                return log!(Info, request = request, "{client} took nothing of its response for timeouts.send");
            }
            RequestError::Client(error) => {
                return log!(Debug, request = request, "lost the connection to {client}: {error}");
            }
        };
        if reply.status.is_none() {
            reply.mark_as_failure(response.status, self.route_match.route);
            // A client that is gone by now needs no page.
            let _ = match response.status < Status::BAD_REQUEST {
                true => reply.send_whole(response, b"").await,
                false => {
                    error_page::send(self.worker.prepared, self.route_match.settings, request, response, reason, reply)
                        .await
                }
            };
        }
    }

    fn record(&self, request: &Request, received: u64, reply: &FilteredReply<'_, impl Reply>) {
        let status = reply.status.unwrap_or(Status::CLIENT_GONE);
        let (sent, duration) = (reply.sent, runtime::now() - self.started);
        let index = self.route_match.site.and_then(|site| self.worker.prepared.config.sites.element_offset(site));
        // The status page would otherwise show its own polling as traffic.
        if status != Status::OK || !request.route.is_some_and(|route| matches!(route.action, Action::Status)) {
            metrics::request(index, status, received, sent, duration);
            if let Some(cached) = request.cache.get() {
                metrics::cached(cached.outcome);
            }
        }
        if let Some(target) = self.route_match.settings.access_log {
            let site = self.route_match.site.map_or("", |site| &site.name);
            let (format, response_fields) = (&*self.route_match.settings.log_format, reply.logged_fields.as_deref());
            log::access(target, &Entry { request, site, status, received, sent, duration, format, response_fields });
        }
    }
}
