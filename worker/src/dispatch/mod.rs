//! The one pipeline that every request goes through: client, site, route, access rules, limits, rewrite, handler,
//! error page, log.

mod acme;
mod basic_auth;
mod choice;
mod client;
mod forward_auth;
mod rate_limit;
mod route;
mod trailers;

use conf::{AccessRules, Listener, Route};

use self::trailers::Screened;
pub use self::{
    choice::{Choice, pass_alias},
    route::mismatch,
};
use crate::{
    body::{Reply, Source},
    filter::{Filtered, Limited},
    guard::{self, Alias},
    handler::{self, Failure, Services, error_page},
    http::{Refusal, Request, Response, Status},
    log::{self, Entry, log},
    metrics,
    runtime::{self, Charge, Time},
};

/// A proxied head is held as it came, as it goes on, and in the buffer that sends it.
const HEAD_COPIES: usize = 3;

/// How far a request has come.
struct Passage {
    services: &'static Services,
    started: Time,
    choice: Choice<'static>,
}

/// Answers a request. If `reply` is not finished afterwards, the response is cut off.
pub async fn serve(
    services: &'static Services,
    listener: &'static Listener,
    request: &mut Request,
    body: &mut impl Source,
    reply: &mut impl Reply,
) {
    let _charge = Charge::new(HEAD_COPIES * (request.fields.as_lines().len() + request.uri.as_str().len()));
    let mut passage = Passage::new(services);
    let mut route = passage.admit(listener, request).await;
    // A turn ends early if the request reaches something that another route guards. Each such route comes up once.
    loop {
        let alias = {
            let mut body = Limited::new(body, passage.choice.settings.max_body);
            let mut reply = Filtered::new(reply, request, passage.choice.settings);
            let outcome = match route.and_then(|route| Ok(guard::check_request(request).map(|()| route)?)) {
                Ok(route) => {
                    let mut body = Screened { source: &mut body, choice: &passage.choice };
                    handler::run(services, route, request, &mut body, &mut reply).await
                }
                Err(failure) => Err(failure),
            };
            match outcome {
                Err(Failure::Guarded(alias)) => alias,
                outcome => {
                    if let Err(failure) = outcome {
                        Box::pin(passage.fail(failure, request, &mut reply)).await;
                    }
                    return passage.record(request, body.received, &reply);
                }
            }
        };
        route = Box::pin(passage.admit_alias(&alias, request)).await;
    }
}

/// Answers a request whose head the front could not take. `request` holds what could be made of it.
pub async fn refuse(services: &'static Services, refusal: Refusal, request: &Request, reply: &mut impl Reply) {
    let passage = Passage::new(services);
    let mut reply = Filtered::new(reply, request, passage.choice.settings);
    passage.fail(refusal.into(), request, &mut reply).await;
    passage.record(request, 0, &reply);
}

impl Passage {
    fn new(services: &'static Services) -> Self {
        Self { services, started: runtime::now(), choice: Choice::new(&services.plan.config) }
    }

    /// Finds the route, if the request may take it.
    async fn admit(&mut self, listener: &Listener, request: &mut Request) -> Result<&'static Route, Failure> {
        self.choice.make(self.services.plan, listener, request)?;
        self.apply(self.choice.rules(), None, request).await?;
        self.choice.enter(request)
    }

    /// Applies the guards of an alias, and returns the request's own route again if it passes.
    async fn admit_alias(&self, alias: &Alias, request: &mut Request) -> Result<&'static Route, Failure> {
        guard::check_address(request.client.ip, alias.rules)?;
        self.apply(alias.rules, Some(&alias.path), request).await?;
        pass_alias(alias, request)?;
        Ok(self.choice.route.ok_or(Status::NOT_FOUND)?)
    }

    /// Applies the rules that come after `allow` and `deny`. `alias` is the path that they guard, if not the request's.
    async fn apply(
        &self,
        rules: AccessRules<'static>,
        alias: Option<&[u8]>,
        request: &mut Request,
    ) -> Result<(), Failure> {
        let (plan, settings) = (self.services.plan, self.choice.settings);
        if let Some(limit) = rules.rate_limit {
            rate_limit::admit(&self.services.limiter, limit, request).await?;
        }
        if let Some(auth) = rules.basic_auth {
            Box::pin(basic_auth::admit(plan, auth, request)).await?;
        }
        if let Some(auth) = rules.forward_auth {
            Box::pin(forward_auth::admit(self.services, auth, settings, alias, request)).await?;
        }
        Ok(())
    }

    async fn fail(&self, failure: Failure, request: &Request, reply: &mut Filtered<'_, impl Reply>) {
        let client = request.client.ip;
        let (response, reason) = match failure {
            Failure::Page(response) => (*response, None),
            Failure::Guarded(_) => (Response::new(Status::FORBIDDEN, None), None),
            Failure::Answered(answer) => {
                let _charge = Charge::new(answer.1.capacity());
                reply.mark_as_failure(answer.0.status, None);
                return drop(reply.whole(answer.0, &answer.1).await);
            }
            Failure::Refused(Refusal { status, reason }) => {
                log!(Info, kind = reason, "refused a request from {client} with {}: {reason}", status.0);
                (Response::new(status, None), Some(reason))
            }
            Failure::Client(error) if error.kind() == std::io::ErrorKind::TimedOut => {
                return log!(Info, "{client} took nothing of its response for timeouts.send");
            }
            Failure::Client(error) => return log!(Debug, "lost the connection to {client}: {error}"),
        };
        if reply.status.is_none() {
            reply.mark_as_failure(response.status, self.choice.route);
            // A client that is gone by now needs no page.
            let _ = match response.status < Status::BAD_REQUEST {
                true => reply.whole(response, b"").await,
                false => error_page::send(self.services.plan, self.choice.settings, response, reason, reply).await,
            };
        }
    }

    fn record(&self, request: &Request, received: u64, reply: &Filtered<'_, impl Reply>) {
        let status = reply.status.unwrap_or(Status::CLIENT_GONE);
        let (sent, duration) = (reply.sent, runtime::now() - self.started);
        let index = self.choice.site.and_then(|site| self.services.plan.config.sites.element_offset(site));
        metrics::request(index, status, received, sent, duration);
        if let Some(target) = self.choice.settings.access_log {
            let site = self.choice.site.map_or("", |site| &site.name);
            log::access(target, &Entry { request, site, status, received, sent, duration });
        }
    }
}
