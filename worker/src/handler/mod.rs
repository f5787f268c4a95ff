//! Handlers, which produce the response: one for each action, written once for all protocols.

pub mod error_page;

pub mod cgi;
pub mod files;
mod fixed;
pub mod php;
pub mod proxy;
mod purge;
mod status;

use conf::{Action, CgiApp, DocumentRoot, IfMissing, Php, Route};
use proxy::ProxyRequest;

use crate::{
    context::Worker,
    message::{Reply, Request, RequestError, Source, Status},
};

/// The actions that reach outside the process. `Handlers` runs them, and `explain` describes them.
pub trait Actions {
    async fn files(
        &mut self,
        root: &'static DocumentRoot,
        if_missing: &IfMissing,
        reply: &mut impl Reply,
    ) -> Result<files::Outcome, RequestError>;
    /// `upstream` is an index into `Config::upstreams`.
    async fn proxy(&mut self, upstream: usize, reply: &mut impl Reply) -> Result<(), RequestError>;
    async fn php(&mut self, php: &'static Php, reply: &mut impl Reply) -> Result<(), RequestError>;
    async fn cgi(&mut self, app: &'static CgiApp, reply: &mut impl Reply) -> Result<(), RequestError>;
    async fn purge(&mut self, reply: &mut impl Reply) -> Result<(), RequestError>;
    async fn metrics(&mut self, reply: &mut impl Reply) -> Result<(), RequestError>;
    async fn status_page(&mut self, reply: &mut impl Reply) -> Result<(), RequestError>;
}

/// Runs the route's action. A new kind of action gets its arm here.
pub async fn run(
    mut actions: impl Actions,
    route: &'static Route,
    request: &Request,
    reply: &mut impl Reply,
) -> Result<(), RequestError> {
    let upstream = match &route.action {
        Action::Files { root, if_missing } => match (actions.files(root, if_missing, reply).await?, if_missing) {
            (files::Outcome::Missing, IfMissing::Proxy(upstream)) => upstream,
            _ => return Ok(()),
        },
        Action::Proxy(upstream) => upstream,
        Action::Php(php) => return actions.php(php, reply).await,
        Action::Cgi(app) => return actions.cgi(app, reply).await,
        Action::Redirect { to, status } => return fixed::redirect(to, Status(*status), request, reply).await,
        Action::Respond { status, body } => return fixed::respond(Status(*status), body.as_deref(), reply).await,
        Action::Close => return Err(RequestError::Close),
        Action::Purge => return actions.purge(reply).await,
        Action::Metrics => return actions.metrics(reply).await,
        Action::Status => return actions.status_page(reply).await,
    };
    actions.proxy(*upstream, reply).await
}

/// Runs actions for a client's request.
pub struct Handlers<'a, S> {
    pub worker: &'static Worker,
    pub route: &'static Route,
    pub request: &'a Request,
    pub body: &'a mut S,
}

/// The futures of files and the proxy live in the connection's task, whose memory is reused. The rarer handlers are
/// boxed, to keep that task small.
impl<S: Source> Actions for Handlers<'_, S> {
    fn files(
        &mut self,
        root: &'static DocumentRoot,
        if_missing: &IfMissing,
        reply: &mut impl Reply,
    ) -> impl Future<Output = Result<files::Outcome, RequestError>> {
        files::run(self.worker, self.route, root, if_missing, self.request, reply)
    }

    fn proxy(&mut self, upstream: usize, reply: &mut impl Reply) -> impl Future<Output = Result<(), RequestError>> {
        ProxyRequest::new(self.worker, upstream, self.route, self.request).run(self.body, reply)
    }

    async fn php(&mut self, php: &'static Php, reply: &mut impl Reply) -> Result<(), RequestError> {
        Box::pin(php::run(self.worker, self.route, php, self.request, self.body, reply)).await
    }

    async fn cgi(&mut self, app: &'static CgiApp, reply: &mut impl Reply) -> Result<(), RequestError> {
        Box::pin(cgi::run(self.worker, self.route, app, self.request, self.body, reply)).await
    }

    async fn purge(&mut self, reply: &mut impl Reply) -> Result<(), RequestError> {
        Box::pin(purge::run(&self.worker.responses, self.request, reply)).await
    }

    async fn metrics(&mut self, reply: &mut impl Reply) -> Result<(), RequestError> {
        Box::pin(status::metrics(&self.worker.stats, self.request, reply)).await
    }

    async fn status_page(&mut self, reply: &mut impl Reply) -> Result<(), RequestError> {
        Box::pin(status::page(&self.worker.stats, self.request, reply)).await
    }
}
