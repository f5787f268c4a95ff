//! The one pipeline that every request goes through: client, site, route, access rules, limits, rewrite, handler,
//! error page, log.

mod acme;
pub mod alt_svc;
mod checks;
mod client;
mod failure;
mod record;
mod route;
mod route_match;
mod trailers;

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    task::Poll,
};

use conf::Listener;

use self::{checks::Checks, trailers::TrailerFilter};
use crate::{
    access::guard,
    context::Worker,
    filter::{FilteredReply, LimitedBody},
    handler::{self, Handlers},
    message::{Refusal, Reply, Request, RequestError, Source},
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

impl RequestContext {
    fn new(worker: &'static Worker) -> Self {
        Self { worker, started: runtime::now(), route_match: RouteMatch::new(&worker.prepared.config) }
    }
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
        Ok(()) if !context.route_match.has_checks() => context.route_match.enter(request),
        Ok(()) => {
            let checks = Checks { worker, permits: &mut permits, reply };
            unless_cut_off(worker, pin!(context.route_match.admit(checks, request))).await
        }
        Err(failure) => Err(failure),
    };
    request.alt_svc = alt_svc::decide(worker, listener, request);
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
