//! `turnpike explain`: takes one request through the pipeline's own steps, and puts each into words.
//!
//! It looks at files, but connects to nothing and counts against no limit.

mod action;
mod explanation;
mod question;
mod recorder;
mod stream;

use conf::{Route, Site};

use self::{explanation::Explanation, recorder::HeadRecorder};
use crate::{
    access::guard,
    context::Worker,
    filter::FilteredReply,
    master::MasterLink,
    message::{Reply, Request, RequestError, Response},
    pipeline::{RouteMatch, alt_svc},
    prepare::Prepared,
    runtime,
};

pub use question::Question;

/// Describes what the server would do with a request. An error says what is wrong with the question.
pub fn explain(prepared: &'static Prepared, question: Question) -> Result<String, String> {
    let described = runtime::block_on(1, async move {
        let master = MasterLink::detached().map_err(|error| error.to_string())?;
        describe(Worker::new(prepared, master), &question).await
    });
    let mask = |text: String| prepared.config.secrets().mask(&text).into_owned();
    described.map_err(|error| error.to_string())?.map(mask).map_err(mask)
}

async fn describe(worker: &'static Worker, question: &Question) -> Result<String, String> {
    let (prepared, config, mut text) = (worker.prepared, &worker.prepared.config, Explanation::default());
    if let Some(answer) = stream::answer(config, question) {
        return answer;
    }
    let (listener, mut request) = match question.to_request(prepared)? {
        Ok(parsed) => parsed,
        Err(refusal) => {
            text.line("answer", format_args!("{}: {}", refusal.status, refusal.reason));
            return Ok(text.0);
        }
    };
    if let Some(site @ Site { stream: Some(stream), .. }) =
        listener.hosts.find(&request.host()).map(|it| &config.sites[it])
    {
        text.line("listener", format_args!("{}  {}", config.locate(listener.origin), listener.address));
        stream::describe(&mut text, config, listener, (site, stream), request.client.ip);
        return Ok(text.0);
    }
    let mut route_match = RouteMatch::new(config);
    let chosen = route_match.resolve(prepared, listener, &mut request);
    text.request(config, listener, &request);
    if let Some(site) = route_match.site {
        text.site(config, listener, site);
        // A redirect to HTTPS comes before any route is tried.
        if chosen.is_ok() || route_match.route.is_some() {
            text.routes(config, site, &request);
        }
        text.settings(config, site, route_match.route);
    }
    text.0.push('\n');
    let mut route = match chosen {
        Ok(()) => route_match.admit(&mut text, &mut request).await,
        Err(failure) => Err(failure),
    };
    if let Some(target) = &request.rewritten {
        text.line("rewrite", target.as_str());
    }
    if let Ok(own) = route {
        route = follow_reroutes(worker, &mut route_match, own, &mut request, &mut text).await;
    }
    request.alt_svc = alt_svc::decide(worker, listener, &request);
    describe_response(worker, &route_match, route, &request, &mut text).await;
    Ok(text.0)
}

/// Describes the route's action and the response's head, or the error page if `route` is an error.
async fn describe_response(
    worker: &'static Worker,
    route_match: &RouteMatch<'static>,
    route: Result<&'static Route, RequestError>,
    request: &Request,
    text: &mut Explanation,
) {
    let mut recorder = HeadRecorder::default();
    let mut reply = FilteredReply::new(&mut recorder, request, route_match.settings);
    let outcome = async { action::describe(worker, route?, request, &mut reply, text).await }.await;
    let response = match outcome {
        Err(RequestError::Page(response)) => Some(*response),
        Err(RequestError::Failed(failure)) => Some(Response::new(failure.status, None)),
        Err(RequestError::Verbatim(answer)) => Some(answer.0),
        Err(RequestError::Refused(refusal)) => {
            text.line("refused", refusal.reason);
            Some(Response::new(refusal.status, None))
        }
        Err(RequestError::Close) => {
            text.line("answer", "none: the connection or stream is closed");
            None
        }
        _ => None,
    };
    if let Some(response) = response {
        reply.mark_as_failure(response.status, route_match.route);
        drop(reply.start(response));
    }
    if let Some(response) = recorder.response {
        text.line("answer", response.status);
        text.fields(&response.fields);
    }
}

/// Dry-runs the action, and describes each guarded alias and `try_next` that it meets. Returns the route that answers.
async fn follow_reroutes(
    worker: &'static Worker,
    route_match: &mut RouteMatch<'static>,
    mut route: &'static Route,
    request: &mut Request,
    text: &mut Explanation,
) -> Result<&'static Route, RequestError> {
    let config = &worker.prepared.config;
    loop {
        let mut attempts = Explanation::default();
        let trial = async {
            guard::check_request(request)?;
            action::describe(worker, route, request, &mut HeadRecorder::default(), &mut attempts).await
        };
        match trial.await {
            Err(RequestError::Guarded(alias)) => {
                text.alias(config, &alias);
                route_match.admit_alias(&mut *text, &alias, request).await?;
            }
            Err(RequestError::NextRoute) => {
                let mut checks = Explanation::default();
                let next = route_match.admit_next(&mut checks, request).await;
                text.0 += &attempts.0;
                match route_match.route {
                    Some(next) => text.line("route", format_args!("{}  by try_next", config.locate(next.origin))),
                    None => text.line("route", "no later one matches"),
                }
                text.0 += &checks.0;
                route = next?;
            }
            _ => return Ok(route),
        }
    }
}
