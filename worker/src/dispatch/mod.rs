//! The one pipeline that every request goes through: client, site, route, access rules, limits, rewrite, handler,
//! error page, log.

mod client;
mod route;

use conf::{Listener, Route, Settings, Site};

use crate::{
    body::{Reply, Source},
    filter::{Filtered, Limited, TOO_LARGE},
    handler::{self, Failure, Services, error_page},
    http::{Name, Refusal, Request, Response, Status},
    log::{self, Entry, log},
    runtime::{self, Time},
};

const UNKNOWN_HOST: Refusal =
    Refusal::new(Status::MISDIRECTED_REQUEST, "no site on this address has the host in its hosts");
const OTHER_CLIENT_CA: Refusal =
    Refusal::new(Status::MISDIRECTED_REQUEST, "the TLS handshake was made for a site with another tls.client_ca");
const NO_CERTIFICATE: Refusal =
    Refusal::new(Status::FORBIDDEN, "the site has a tls.client_ca, so it is served only over its own TLS");

/// How far a request has come.
struct Passage {
    services: &'static Services,
    started: Time,
    site: Option<&'static Site>,
    /// The nearest so far.
    settings: &'static Settings,
}

/// Answers a request. If `reply` is not finished afterwards, the response is cut off.
pub async fn serve(
    services: &'static Services,
    listener: &'static Listener,
    request: &mut Request,
    body: &mut impl Source,
    reply: &mut impl Reply,
) {
    let mut passage = Passage::new(services);
    let route = passage.admit(listener, request).await;
    let mut body = Limited::new(body, passage.settings.max_body);
    let mut reply = Filtered::new(reply, request, passage.settings);
    let outcome = match route {
        Ok(route) => handler::run(services, route, request, &mut body, &mut reply).await,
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
    let mut reply = Filtered::new(reply, request, passage.settings);
    passage.fail(refusal.into(), request, &mut reply).await;
    passage.record(request, 0, &reply);
}

impl Passage {
    fn new(services: &'static Services) -> Self {
        Self { services, started: runtime::now(), site: None, settings: &services.plan.config.defaults }
    }

    /// Finds the route, if the request may take it.
    async fn admit(&mut self, listener: &Listener, request: &mut Request) -> Result<&'static Route, Failure> {
        let config = &self.services.plan.config;
        client::identify(request, &config.server.trusted_proxies);
        let index = listener.hosts.find(&request.host()).ok_or(UNKNOWN_HOST)?;
        let site = &config.sites[index];
        (self.site, self.settings) = (Some(site), &site.settings);
        let meets_client_ca = self.services.plan.tls.client_ca(index) == request.client.client_ca;
        if !meets_client_ca && listener.tls {
            return Err(OTHER_CLIENT_CA.into());
        }
        if request.uri.is_asterisk() {
            return Err(Response::new(Status::OK, Some(0)).into());
        }
        if let Some(location) = route::https_location(site, request) {
            return Err(Failure::page_with(Status::PERMANENT_REDIRECT, Name::Location, location));
        }
        let route = site.routes.iter().find(|route| route::mismatch(route, request).is_none());
        if !meets_client_ca && !route.is_some_and(|route| route::answers_acme_challenge(route, request)) {
            return Err(NO_CERTIFICATE.into());
        }
        if let Some(route) = route {
            self.settings = &route.settings;
            route::capture(route, request);
        }
        if !client::is_allowed(request.client.ip, self.settings) {
            return Err(Status::FORBIDDEN.into());
        }
        let route = route.ok_or(Status::NOT_FOUND)?;
        if request.length.zip(self.settings.max_body).is_some_and(|(length, limit)| length > limit) {
            return Err(TOO_LARGE.into());
        }
        request.rewritten = route::rewrite(route, request)?;
        Ok(route)
    }

    async fn fail(&self, failure: Failure, request: &Request, reply: &mut Filtered<'_, impl Reply>) {
        let client = request.client.ip;
        let (response, reason) = match failure {
            Failure::Page(response) => (*response, None),
            Failure::Refused(Refusal { status, reason }) => {
                log!(Info, "refused a request from {client} with {}: {reason}", status.0);
                (Response::new(status, None), Some(reason))
            }
            Failure::Client(error) if error.kind() == std::io::ErrorKind::TimedOut => {
                return log!(Info, "{client} took nothing of its response for timeouts.send");
            }
            Failure::Client(error) => return log!(Debug, "lost the connection to {client}: {error}"),
        };
        if reply.status.is_none() {
            // A client that is gone by now needs no page.
            let _ = match response.status < Status::BAD_REQUEST {
                true => reply.whole(response, b"").await,
                false => error_page::send(self.services.plan, self.settings, response, reason, reply).await,
            };
        }
    }

    fn record(&self, request: &Request, received: u64, reply: &Filtered<'_, impl Reply>) {
        let status = reply.status.unwrap_or(Status::CLIENT_GONE);
        let (sent, duration) = (reply.sent, runtime::now() - self.started);
        if let Some(target) = self.settings.access_log {
            let site = self.site.map_or("", |site| &site.name);
            log::access(target, &Entry { request, site, status, received, sent, duration });
        }
    }
}
