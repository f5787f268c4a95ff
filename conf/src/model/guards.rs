//! Access rules, and the map by which a worker finds the other URLs of a file, script or app.

use std::sync::Arc;

use super::{Action, BasicAuth, CleanUrl, ConcurrencyLimit, ForwardAuth, Networks, RateLimit, Route, Settings};

/// The access rules of a site or route, or the subset that a request has yet to pass.
#[derive(Debug, Clone, Copy)]
pub struct AccessRules<'a> {
    /// The networks of `allow`.
    pub allow: Option<&'a Arc<Networks>>,
    /// The `deny` lists, outermost first.
    pub deny: &'a [Arc<Networks>],
    /// The rate limit.
    pub rate_limit: Option<&'a Arc<RateLimit>>,
    /// The limit on requests in flight.
    pub concurrency_limit: Option<&'a Arc<ConcurrencyLimit>>,
    /// The password check.
    pub basic_auth: Option<&'a Arc<BasicAuth>>,
    /// The check by an external service.
    pub forward_auth: Option<&'a Arc<ForwardAuth>>,
}

impl<'a> AccessRules<'a> {
    /// Returns all access rules in these settings.
    #[inline]
    pub fn of(settings: &'a Settings) -> Self {
        Self {
            allow: settings.allow.as_ref(),
            deny: &settings.deny,
            rate_limit: settings.rate_limit.as_ref(),
            concurrency_limit: settings.concurrency_limit.as_ref(),
            basic_auth: settings.basic_auth.as_ref(),
            forward_auth: settings.forward_auth.as_ref(),
        }
    }

    /// Removes the rules that `other` shares, which are those that both inherit from the same table.
    #[must_use]
    pub fn without(self, other: &Settings) -> Self {
        fn unshared<'a, T>(own: Option<&'a Arc<T>>, other: &Option<Arc<T>>) -> Option<&'a Arc<T>> {
            own.filter(|own| !other.as_ref().is_some_and(|other| Arc::ptr_eq(own, other)))
        }
        let shared_lists = self.deny.iter().zip(&other.deny).take_while(|(own, other)| Arc::ptr_eq(own, other)).count();
        Self {
            allow: unshared(self.allow, &other.allow),
            deny: &self.deny[shared_lists..],
            rate_limit: unshared(self.rate_limit, &other.rate_limit),
            concurrency_limit: unshared(self.concurrency_limit, &other.concurrency_limit),
            basic_auth: unshared(self.basic_auth, &other.basic_auth),
            forward_auth: unshared(self.forward_auth, &other.forward_auth),
        }
    }

    /// Whether any rule needs credentials.
    pub fn has_login(self) -> bool {
        self.basic_auth.is_some() || self.forward_auth.is_some()
    }

    /// Whether any rule counts requests.
    pub fn has_limit(self) -> bool {
        self.rate_limit.is_some() || self.concurrency_limit.is_some()
    }

    /// Whether there is no rule.
    pub fn is_empty(self) -> bool {
        self.allow.is_none() && self.deny.is_empty() && !self.has_limit() && !self.has_login()
    }
}

impl Route {
    /// Whether the route answers every request with an error status, or closes. Such a route is a guard too.
    pub fn blocks(&self) -> bool {
        matches!(self.action, Action::Respond { status: 400.., .. } | Action::Close)
    }

    /// Whether the route blocks, or has an access rule that `other` lacks.
    pub fn guards_more_than(&self, other: &Settings) -> bool {
        self.blocks() || !AccessRules::of(&self.settings).without(other).is_empty()
    }
}

/// The data by which a worker applies a route's guard to other URLs of the same file, script or app. Only a site whose
/// routes differ in their guards has one.
#[derive(Debug)]
pub struct GuardMap {
    /// The scope of each route, indexed like `Site::routes`.
    pub routes: Vec<RouteScope>,
    /// The indices of the routes that have a guard and match on the path.
    pub guarded: Vec<usize>,
    /// Whether the `path` or `prefix` of a guarded route has a capital letter.
    pub has_capitals: bool,
    /// Whether any route has `methods`.
    pub has_methods: bool,
    /// The distinct candidates of `try_files` that give a file a second URL, such as `{path}.html`.
    pub clean_urls: Vec<CleanUrl>,
    /// Whether a route with a guard has `header`, or any route has it in `not`.
    pub has_header_guards: bool,
    /// The distinct names in the routes' `query` matchers.
    pub parameters: Vec<String>,
}

/// Which URLs a route covers, and what it serves them from.
#[derive(Debug)]
pub struct RouteScope {
    /// The literal prefixes of the route's paths, with no final slash, from `path`, `prefix` or an anchored `regex`.
    pub starts: Vec<Box<[u8]>>,
    /// Whether the route selects files by `ext` or `regex` alone, and lifts no guard. Such a route does not bypass the
    /// guard of a directory that a later route covers.
    pub selects_by_type: bool,
    /// The directories of the route's `root`.
    pub dirs: Vec<Arc<Resource>>,
    /// The app behind the route's `proxy`.
    pub app: Option<Arc<Resource>>,
}

/// A directory or an app, shared by all routes of a site that use it.
#[derive(Debug)]
pub struct Resource {
    /// Identifies the resource within its site.
    pub id: usize,
    /// Every way in which the site's routes map URLs onto the resource, or onto a part of it.
    pub mappings: Vec<UrlMapping>,
}

/// Maps a path in a [`Resource`] to a URL, by replacing the prefix `subtree` with `url`.
#[derive(Debug)]
pub struct UrlMapping {
    /// The `Resource::id` of the routes that serve such URLs. It may be a directory above or below the mapped one.
    pub resource: usize,
    /// The part of the mapped resource that these URLs reach. Empty means all of it.
    pub subtree: Box<[u8]>,
    /// The URL path of `subtree`.
    pub url: Box<[u8]>,
    /// The number of leading bytes of `url` that those routes remove by `strip_prefix`.
    pub stripped: usize,
    /// Whether `url` leads through a host's directory, and so has `{host}` in it.
    pub has_host: bool,
}
