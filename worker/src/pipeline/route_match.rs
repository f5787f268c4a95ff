//! Finds a request's site and route. These steps need only the config and the request, so `explain` shares them.

use std::ptr;

use conf::{AccessRules, Action, Config, IfMissing, Listener, Matcher, Route, Settings, Site};

use super::{acme, client, route};
use crate::{
    access::{forward_auth, guard},
    handler::proxy,
    log::log,
    message::{Method, Name, Refusal, Request, RequestError, Response, Status, via},
    prepare::Prepared,
};

const UNKNOWN_HOST: Refusal =
    Refusal::new(Status::MISDIRECTED_REQUEST, "no site on this address has the host in its hosts");
/// A browser may reuse a site's connection for any name that the certificate covers (RFC 9113 section 9.1.1).
const STREAM_HOST: Refusal =
    Refusal::new(Status::MISDIRECTED_REQUEST, "the host belongs to a stream, which needs a connection of its own");
const OTHER_CLIENT_CA: Refusal = Refusal::new(
    Status::MISDIRECTED_REQUEST,
    "the TLS handshake was made for a site with another tls.client_ca or client_crl",
);
const OLD_TLS: Refusal =
    Refusal::new(Status::MISDIRECTED_REQUEST, "the connection uses TLS 1.2, which the site's tls.min_version refuses");
const NO_CERTIFICATE: Refusal =
    Refusal::new(Status::FORBIDDEN, "the site has a tls.client_ca, so it is served only over its own TLS");
const NOT_LOCAL: Refusal = Refusal::new(
    Status::FORBIDDEN,
    "a status or metrics route with no allow, basic_auth or forward_auth answers only loopback and private networks",
);

/// The site and route of a request, as far as they have been found.
pub struct RouteMatch<'a> {
    pub site: Option<&'a Site>,
    pub route: Option<&'a Route>,
    /// The settings of the route, or else of the site, or else the defaults.
    pub settings: &'a Settings,
    /// Whether the route answers an ACME challenge, which the site's access rules let through.
    is_challenge: bool,
}

impl RouteMatch<'static> {
    pub fn new(config: &'static Config) -> Self {
        Self { site: None, route: None, settings: &config.defaults, is_challenge: false }
    }

    /// Finds the site and the route, and applies `allow` and `deny`. A missing route is not an error yet, since only a
    /// client that passes the site's access rules may learn of it.
    pub fn resolve(
        &mut self,
        prepared: &'static Prepared,
        listener: &Listener,
        request: &mut Request,
    ) -> Result<(), RequestError> {
        let config = &prepared.config;
        client::identify(request, &config.server);
        if let Some(answer) = acme::own_answer(prepared, request) {
            return Err(answer);
        }
        let index = listener.hosts.only().or_else(|| listener.hosts.find(&request.host())).ok_or(UNKNOWN_HOST)?;
        let site = &config.sites[index];
        if site.stream.is_some() {
            return Err(STREAM_HOST.into());
        }
        (self.site, self.settings) = (Some(site), &site.settings);
        request.site = self.site;
        let meets_client_ca = prepared.tls.client_ca(index) == request.client.client_ca;
        if !meets_client_ca && listener.tls {
            return Err(OTHER_CLIENT_CA.into());
        }
        if request.client.is_tls_1_2 && site.tls.as_ref().is_some_and(|tls| tls.requires_tls_1_3) {
            return Err(OLD_TLS.into());
        }
        if via::shows_loop(&request.fields) {
            return Err(refuse_loop(request));
        }
        if request.uri.is_asterisk() {
            return Err(Response::new(Status::OK, Some(0)).into());
        }
        if let Some(location) = route::https_location(site, listener, request) {
            return Err(RequestError::page_with(Status::PERMANENT_REDIRECT, Name::Location, location));
        }
        if !site.identity_headers.is_empty() {
            forward_auth::strip_headers(&site.identity_headers, &mut request.head.fields);
        }
        self.route = route::first_match(site, request);
        request.route = self.route;
        self.is_challenge = self.route.is_some_and(|route| acme::is_answered_by(route, request));
        if !meets_client_ca && !self.is_challenge {
            return Err(NO_CERTIFICATE.into());
        }
        self.apply_route(site, request)
    }

    /// Moves on from a route with `try_next` to the next that matches, and applies that one's `allow` and `deny`.
    pub(super) fn resolve_next(&mut self, request: &mut Request) -> Result<(), RequestError> {
        let (site, last) = self.site.zip(self.route).ok_or(Status::NOT_FOUND)?;
        let mut later = site.candidates(request.uri.decoded()).skip_while(|route| !ptr::eq(*route, last)).skip(1);
        self.route = later.find(|route| route::mismatch(route, request).is_none());
        drop(later);
        (request.route, request.rewritten, self.settings) = (self.route, None, &site.settings);
        request.captures.clear();
        request.passed_routes.push(last);
        self.apply_route(site, request)
    }

    #[inline(always)]
    fn apply_route(&mut self, site: &Site, request: &mut Request) -> Result<(), RequestError> {
        if let Some(route) = self.route {
            self.settings = &route.settings;
            route::capture(route, request);
        }
        if self.settings.allow.is_some() || !self.settings.deny.is_empty() {
            guard::check_address(request, self.rules())?;
        }
        let is_status = |route: &&Route| matches!(route.action, Action::Status | Action::Metrics);
        if self.route.filter(is_status).is_some_and(|route| site.is_public(route)) && !client::is_local(request) {
            return Err(NOT_LOCAL.into());
        }
        Ok(())
    }

    /// Returns the access rules that the request has to pass.
    #[inline]
    pub(super) fn rules(&self) -> AccessRules<'static> {
        let rules = AccessRules::of(self.settings);
        match self.site.filter(|_| self.is_challenge) {
            Some(site) => AccessRules {
                rate_limit: rules.rate_limit,
                concurrency_limit: rules.concurrency_limit,
                ..rules.without(&site.settings)
            },
            None => rules,
        }
    }

    /// Prepares an admitted request for its route's action: checks the method and `max_body`, and rewrites the target.
    #[inline(always)]
    pub(super) fn enter(&self, request: &mut Request) -> Result<&'static Route, RequestError> {
        let route = self.route.ok_or(Status::NOT_FOUND)?;
        if matches!(route.action, Action::Close) {
            return Err(RequestError::Close);
        }
        if let Method::Other(method) = &request.method
            && is_refused_trace(route, method)
        {
            let allowed = "GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS";
            return Err(RequestError::page_with(Status::METHOD_NOT_ALLOWED, Name::Allow, allowed));
        }
        if request.length.zip(self.settings.max_body).is_some_and(|(length, limit)| length > limit) {
            return Err(Refusal::BODY_TOO_LONG.into());
        }
        if let Some(rewrite) = &route.rewrite {
            request.rewritten = Some(route::rewrite(route, rewrite, request)?);
            if let Some(redirect) = proxy::page_redirect(route, request) {
                return Err(redirect.into());
            }
        }
        Ok(route)
    }
}

#[cold]
fn refuse_loop(request: &Request) -> RequestError {
    log!(
        Error,
        request = request,
        "by its Via, the request has passed Turnpike {} times: a proxy or forward_auth address leads back to this server",
        via::MAX_PASSES
    );
    RequestError::page_with(Status::LOOP_DETECTED, Name::Via, via::entry(request.version))
}

/// Whether the request is a TRACE that must get 405. An app answers TRACE, or IIS's TRACK, with the request as it got
/// it, which holds the secrets of `request_headers`. So only a route that lists the method in `methods` takes it. Files
/// and status pages send a 405 of their own.
fn is_refused_trace(route: &Route, method: &str) -> bool {
    ["TRACE", "TRACK"].iter().any(|trace| trace.eq_ignore_ascii_case(method))
        && !route.matchers.iter().any(|matcher| matches!(matcher, Matcher::Methods(_)))
        && !matches!(
            route.action,
            Action::Files { if_missing: IfMissing::NotFound | IfMissing::File(_), .. }
                | Action::Status
                | Action::Metrics
        )
}
