//! The order of the access checks, which is the same for a real request and for `explain`.

use conf::{AccessRules, Action, BasicAuth, ConcurrencyLimit, ForwardAuth, RateLimit, Route, Settings};
use futures_lite::future;

use super::RouteMatch;
use crate::{
    access::{basic_auth, concurrency_limit, forward_auth, guard, rate_limit},
    context::Worker,
    message::{Alias, Name, Reply, Request, RequestError, Response, Status, TransferError},
    permits::Permit,
};

/// The checks whose outcome only a running server knows. A worker runs them, and `explain` describes them.
pub trait AccessChecks {
    async fn rate_limit(&mut self, limit: &RateLimit, request: &Request) -> Result<(), RequestError>;

    async fn concurrency_limit(&mut self, limit: &ConcurrencyLimit, request: &Request) -> Result<(), RequestError>;

    async fn basic_auth(&mut self, auth: &BasicAuth, request: &mut Request) -> Result<(), RequestError>;

    /// `alias` is the guarded path, if that is not the request's own.
    async fn forward_auth(
        &mut self,
        auth: &ForwardAuth,
        settings: &Settings,
        alias: Option<&[u8]>,
        request: &mut Request,
    ) -> Result<(), RequestError>;
}

/// Runs the checks for a client's request.
pub struct Checks<'a, R> {
    pub worker: &'static Worker,
    /// Receives the permits of `concurrency_limit`, which must live until the response has ended.
    pub permits: &'a mut Vec<Permit>,
    pub reply: &'a mut R,
}

impl<R: Reply> AccessChecks for Checks<'_, R> {
    fn rate_limit(&mut self, limit: &RateLimit, request: &Request) -> impl Future<Output = Result<(), RequestError>> {
        rate_limit::admit(&self.worker.limiter, limit, request)
    }

    async fn concurrency_limit(&mut self, limit: &ConcurrencyLimit, request: &Request) -> Result<(), RequestError> {
        self.permits.push(concurrency_limit::admit(self.worker.permits, limit, request).await?);
        Ok(())
    }

    async fn basic_auth(&mut self, auth: &BasicAuth, request: &mut Request) -> Result<(), RequestError> {
        Box::pin(basic_auth::admit(&self.worker.password_checks, auth, request)).await
    }

    async fn forward_auth(
        &mut self,
        auth: &ForwardAuth,
        settings: &Settings,
        alias: Option<&[u8]>,
        request: &mut Request,
    ) -> Result<(), RequestError> {
        let Self { worker, reply, .. } = self;
        Box::pin(async {
            reply.set_timeout(settings.timeouts.send);
            let abandoned = async {
                reply.abandoned().await;
                Err(TransferError::abandoned().into())
            };
            future::or(forward_auth::admit(&worker.upstreams, auth, settings, alias, request), abandoned).await
        })
        .await
    }
}

impl RouteMatch<'static> {
    /// Whether `admit` has any check to run. If not, it only calls `enter`.
    #[inline]
    pub(super) fn has_checks(&self) -> bool {
        let rules = AccessRules::of(self.settings);
        rules.has_limit() || rules.has_login()
    }

    /// Runs the checks that follow `allow` and `deny`. Returns the route, with the request ready for its action.
    pub async fn admit(
        &self,
        checks: impl AccessChecks,
        request: &mut Request,
    ) -> Result<&'static Route, RequestError> {
        self.run_checks(checks, self.rules(), None, request).await?;
        self.enter(request)
    }

    /// `try_next`: goes on to the next route, and runs those of its checks that the request has not passed yet.
    pub async fn admit_next(
        &mut self,
        checks: impl AccessChecks,
        request: &mut Request,
    ) -> Result<&'static Route, RequestError> {
        self.resolve_next(request)?;
        let rules = request.passed_routes.iter().fold(self.rules(), |rules, passed| rules.without(&passed.settings));
        self.run_checks(checks, rules, None, request).await?;
        self.enter(request)
    }

    /// Runs all checks of an alias. Returns the request's own route again if it passes.
    pub async fn admit_alias(
        &self,
        checks: impl AccessChecks,
        alias: &Alias,
        request: &mut Request,
    ) -> Result<&'static Route, RequestError> {
        guard::check_address(request, alias.rules)?;
        self.run_checks(checks, alias.rules, Some(&alias.path), request).await?;
        pass_alias(alias, request)?;
        Ok(self.route.ok_or(Status::NOT_FOUND)?)
    }

    async fn run_checks(
        &self,
        mut checks: impl AccessChecks,
        rules: AccessRules<'static>,
        alias: Option<&[u8]>,
        request: &mut Request,
    ) -> Result<(), RequestError> {
        if let Some(limit) = rules.rate_limit {
            checks.rate_limit(limit, request).await?;
        }
        if let Some(limit) = rules.concurrency_limit {
            checks.concurrency_limit(limit, request).await?;
        }
        if let Some(auth) = rules.basic_auth {
            checks.basic_auth(auth, request).await?;
        }
        if let Some(auth) = rules.forward_auth {
            checks.forward_auth(auth, self.settings, alias, request).await?;
        }
        Ok(())
    }
}

/// Records that the request has passed an alias's rules. Fails if the alias's route blocks all requests.
fn pass_alias(alias: &Alias, request: &mut Request) -> Result<(), RequestError> {
    let route = alias.route.ok_or(Status::NOT_FOUND)?;
    match &route.action {
        Action::Respond { status, body: None } if route.blocks() => Err(Status(*status).into()),
        Action::Respond { status, body: Some(body) } if route.blocks() => {
            let head = Response::new(Status(*status), None).with(Name::ContentType, "text/plain; charset=utf-8");
            Err(RequestError::Verbatim(Box::new((head, body.clone().into()))))
        }
        Action::Close => Err(RequestError::Close),
        _ => {
            request.passed_routes.push(route);
            Ok(())
        }
    }
}
