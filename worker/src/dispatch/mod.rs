//! The one pipeline that every request goes through: client, site, route, access rules, limits, rewrite, handler,
//! error page, log.

mod basic_auth;
mod choice;
mod client;
mod forward_auth;
mod rate_limit;
mod route;
mod trailers;

use conf::{Listener, Route};

use self::trailers::Screened;
pub use self::{choice::Choice, route::mismatch};
use crate::{
    body::{Reply, Source},
    filter::{Filtered, Limited},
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
    let route = passage.admit(listener, request).await;
    let mut body = Limited::new(body, passage.choice.settings.max_body);
    let mut reply = Filtered::new(reply, request, passage.choice.settings);
    let outcome = match route {
        Ok(route) => {
            let mut body = Screened { source: &mut body, choice: &passage.choice };
            handler::run(services, route, request, &mut body, &mut reply).await
        }
        Err(failure) => Err(failure),
    };
    if let Err(failure) = outcome {
        Box::pin(passage.fail(failure, request, &mut reply)).await;
    }
    passage.record(request, body.received, &reply);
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
        let plan = self.services.plan;
        self.choice.make(plan, listener, request)?;
        let settings = self.choice.settings;
        if let Some(limit) = &settings.rate_limit {
            rate_limit::admit(&self.services.limiter, limit, request).await?;
        }
        if let Some(auth) = &settings.basic_auth {
            Box::pin(basic_auth::admit(plan, auth, request)).await?;
        }
        if let Some(auth) = &settings.forward_auth {
            Box::pin(forward_auth::admit(self.services, auth, settings, request)).await?;
        }
        self.choice.enter(request)
    }

    async fn fail(&self, failure: Failure, request: &Request, reply: &mut Filtered<'_, impl Reply>) {
        let client = request.client.ip;
        let (response, reason) = match failure {
            Failure::Page(response) => (*response, None),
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
