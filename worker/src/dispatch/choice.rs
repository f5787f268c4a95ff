//! The steps of the pipeline that need only the config and the request, which `explain` therefore takes too.

use conf::{Config, Listener, Route, Settings, Site};

use super::{client, forward_auth, route};
use crate::{
    Plan,
    filter::TOO_LARGE,
    handler::{Failure, proxy},
    http::{Name, Refusal, Request, Response, Status, via},
    log::log,
};

const UNKNOWN_HOST: Refusal =
    Refusal::new(Status::MISDIRECTED_REQUEST, "no site on this address has the host in its hosts");
const OTHER_CLIENT_CA: Refusal =
    Refusal::new(Status::MISDIRECTED_REQUEST, "the TLS handshake was made for a site with another tls.client_ca");
const NO_CERTIFICATE: Refusal =
    Refusal::new(Status::FORBIDDEN, "the site has a tls.client_ca, so it is served only over its own TLS");

/// Where a request belongs, as far as it has come.
pub struct Choice<'a> {
    pub site: Option<&'a Site>,
    pub route: Option<&'a Route>,
    /// The nearest so far.
    pub settings: &'a Settings,
}

impl<'a> Choice<'a> {
    pub fn new(config: &'a Config) -> Self {
        Self { site: None, route: None, settings: &config.defaults }
    }

    /// Finds the site and the route, and applies `allow` and `deny`. That there is no route is no failure yet: only
    /// a client that the site lets in may learn it.
    pub fn make(&mut self, plan: &'a Plan, listener: &Listener, request: &mut Request) -> Result<(), Failure> {
        let config = &plan.config;
        client::identify(request, &config.server.trusted_proxies);
        let index = listener.hosts.only().or_else(|| listener.hosts.find(&request.host())).ok_or(UNKNOWN_HOST)?;
        let site = &config.sites[index];
        (self.site, self.settings) = (Some(site), &site.settings);
        let meets_client_ca = plan.tls.client_ca(index) == request.client.client_ca;
        if !meets_client_ca && listener.tls {
            return Err(OTHER_CLIENT_CA.into());
        }
        if via::shows_loop(&request.fields) {
            return Err(refuse_loop(site, request));
        }
        if request.uri.is_asterisk() {
            return Err(Response::new(Status::OK, Some(0)).into());
        }
        if let Some(location) = route::https_location(site, listener, request) {
            return Err(Failure::page_with(Status::PERMANENT_REDIRECT, Name::Location, location));
        }
        if !site.identity_headers.is_empty() {
            forward_auth::disown(&site.identity_headers, &mut request.fields);
        }
        self.route = site.candidates(request.uri.decoded()).find(|route| route::mismatch(route, request).is_none());
        if !meets_client_ca && !self.route.is_some_and(|route| route::answers_acme_challenge(route, request)) {
            return Err(NO_CERTIFICATE.into());
        }
        if let Some(route) = self.route {
            self.settings = &route.settings;
            route::capture(route, request);
        }
        Ok(client::admit(request.client.ip, self.settings)?)
    }

    /// Readies a request that has been let in for its route's action.
    pub fn enter(&self, request: &mut Request) -> Result<&'a Route, Failure> {
        let route = self.route.ok_or(Status::NOT_FOUND)?;
        if request.length.zip(self.settings.max_body).is_some_and(|(length, limit)| length > limit) {
            return Err(TOO_LARGE.into());
        }
        request.rewritten = route::rewrite(route, request)?;
        if request.rewritten.is_some()
            && let Some(redirect) = proxy::page_redirect(route, request)
        {
            return Err(redirect.into());
        }
        Ok(route)
    }
}

#[cold]
fn refuse_loop(site: &Site, request: &Request) -> Failure {
    log!(
        Error,
        "site {}: by its Via, {} {} has passed Turnpike {} times: a proxy or forward_auth address leads back to this server",
        site.name,
        request.method.as_str(),
        request.uri.path(),
        via::MAX_PASSES
    );
    Failure::page_with(Status::LOOP_DETECTED, Name::Via, via::entry(request.version))
}
