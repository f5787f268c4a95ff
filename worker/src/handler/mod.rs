//! What answers a request: one handler for each action, written once for all protocols.

pub mod error_page;

pub mod files;
pub mod fixed;
pub mod php;
pub mod proxy;
mod status;

use conf::{Action, IfMissing, Route};
use proxy::Forwarding;

use crate::{
    context::Worker,
    message::{Reply, Request, RequestError, Source, Status},
};

/// Runs the route's action. Files and the proxy live in the connection's task, whose memory is reused. The rarer
/// handlers with much state are boxed, to keep that task small.
pub async fn run(
    worker: &'static Worker,
    route: &'static Route,
    request: &Request,
    body: &mut impl Source,
    reply: &mut impl Reply,
) -> Result<(), RequestError> {
    let upstream = match &route.action {
        Action::Files { root, if_missing } => {
            match (files::run(worker, route, root, if_missing, request, reply).await?, if_missing) {
                (files::Outcome::Missing, IfMissing::Proxy(upstream)) => upstream,
                _ => return Ok(()),
            }
        }
        Action::Proxy(upstream) => upstream,
        Action::Php(app) => return Box::pin(php::run(worker, route, app, request, body, reply)).await,
        Action::Redirect { to, status } => return fixed::redirect(to, Status(*status), request, reply).await,
        Action::Respond { status, body } => return fixed::respond(Status(*status), body.as_deref(), reply).await,
        Action::Metrics => return Box::pin(status::metrics(&worker.stats, request, reply)).await,
        Action::Status => return Box::pin(status::page(&worker.stats, request, reply)).await,
    };
    Forwarding::new(worker, *upstream, route, request).run(body, reply).await
}
