//! `[[site]]`.

use std::sync::Arc;

use super::{FileRef, GuardMap, Route, RoutePrefilter, Settings};
use crate::source::Origin;

/// A `[[site]]`.
#[derive(Debug)]
pub struct Site {
    /// Its label in metrics and messages: the first host, else the first listener. Unique in a config.
    pub name: String,
    /// In lower case, with no final dot. Empty for a default site.
    pub hosts: Vec<String>,
    /// Its certificate.
    pub tls: Option<SiteTls>,
    /// The port of its first TLS listener, if its plain listeners redirect there.
    pub https_redirect: Option<u16>,
    /// In file order.
    pub routes: Vec<Route>,
    pub(crate) prefilter: RoutePrefilter,
    /// Present if its routes differ in their guards.
    pub guards: Option<Box<GuardMap>>,
    /// What holds for a request that finds no route.
    pub settings: Arc<Settings>,
    /// The headers by which any `forward_auth` of the site names the user. No client may send them, on any route.
    pub identity_headers: Vec<String>,
    /// Its `[[site]]` line.
    pub origin: Origin,
}

impl Site {
    /// Returns, in file order, every route that may match this decoded path. Most routes that cannot are left out.
    #[inline]
    pub fn candidates<'a>(&'a self, path: &[u8]) -> impl Iterator<Item = &'a Route> {
        self.prefilter.candidates(path).map(|route| &self.routes[route as usize])
    }
}

/// The PEM files of a site.
#[derive(Debug)]
pub struct SiteTls {
    /// The certificate chain.
    pub cert: FileRef,
    /// The private key.
    pub key: FileRef,
    /// The authorities that client certificates must come from.
    pub client_ca: Option<FileRef>,
}
