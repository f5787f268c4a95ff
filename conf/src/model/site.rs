//! Sites, which other servers call virtual hosts.

use std::sync::Arc;

use super::{AccessRules, CertificateSource, FileRef, GuardMap, Matcher, Route, RoutePrefilter, Settings, Stream};
use crate::source::Origin;

/// A virtual host: one `[[site]]` with its routes, or one `[[stream]]`. Both are found by listener and host name, and
/// both may have a certificate.
#[derive(Debug)]
pub struct Site {
    /// The site's unique label in metrics and messages: its first host, else its first listener.
    pub name: String,
    /// The host names, in lower case and with no final dot. Empty for a default site.
    pub hosts: Vec<String>,
    /// The site's certificate and key.
    pub tls: Option<SiteTls>,
    /// The port of the site's first TLS listener, if its plain listeners redirect there.
    pub https_redirect: Option<u16>,
    /// The routes, in file order.
    pub routes: Vec<Route>,
    /// Present for a `[[stream]]`, which has no routes and speaks no HTTP.
    pub stream: Option<Box<Stream>>,
    pub(crate) prefilter: RoutePrefilter,
    /// Present if the routes differ in their guards.
    pub guards: Option<Box<GuardMap>>,
    /// The settings for a request that matches no route.
    pub settings: Arc<Settings>,
    /// The headers by which any `forward_auth` of the site names the user. No client may send them, on any route.
    pub identity_headers: Vec<String>,
    /// Whether any route caches responses. Unsafe methods then invalidate them, on whichever route they arrive.
    pub has_cache: bool,
    /// The position of the `[[site]]` line.
    pub origin: Origin,
}

impl Site {
    /// Whether no rule limits a route to certain clients. `deny` and `rate_limit` do not count, since they only exclude
    /// some.
    pub fn is_public(&self, route: &Route) -> bool {
        let rules = AccessRules::of(&route.settings);
        let picks_clients = route.matchers.iter().any(|matcher| matches!(matcher, Matcher::Client(_)));
        let has_client_ca = self.tls.as_ref().is_some_and(|tls| tls.client_ca.is_some());
        rules.allow.is_none() && !rules.has_login() && !picks_clients && !has_client_ca
    }

    /// Returns, in file order, every route that may match this decoded path. Most routes that cannot are left out.
    #[inline]
    pub fn candidates<'a>(&'a self, path: &[u8]) -> impl Iterator<Item = &'a Route> {
        self.prefilter.candidates(path).map(|route| &self.routes[route as usize])
    }
}

/// The `tls` setting of a site.
#[derive(Debug)]
pub struct SiteTls {
    /// Where the certificates come from.
    pub source: CertificateSource,
    /// The authorities that client certificates must come from.
    pub client_ca: Option<FileRef>,
    /// The revocation lists for `client_ca`.
    pub client_crl: Vec<FileRef>,
    /// Whether `min_version` refuses TLS 1.2.
    pub requires_tls_1_3: bool,
}
