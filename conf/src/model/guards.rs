//! Access rules, and the map by which a worker finds the other URLs of a file, script or app.

use std::sync::Arc;

use super::{Action, BasicAuth, ForwardAuth, Networks, RateLimit, Route, Settings};

/// The access rules of one place, or those of them that a request has yet to pass.
#[derive(Debug, Clone, Copy)]
pub struct AccessRules<'a> {
    /// `allow`.
    pub allow: Option<&'a Arc<Networks>>,
    /// The `deny` lists, outermost first.
    pub deny: &'a [Arc<Networks>],
    /// `rate_limit`.
    pub rate_limit: Option<&'a Arc<RateLimit>>,
    /// `basic_auth`.
    pub basic_auth: Option<&'a Arc<BasicAuth>>,
    /// `forward_auth`.
    pub forward_auth: Option<&'a Arc<ForwardAuth>>,
}

impl<'a> AccessRules<'a> {
    /// All rules in these settings.
    #[inline]
    pub fn of(settings: &'a Settings) -> Self {
        Self {
            allow: settings.allow.as_ref(),
            deny: &settings.deny,
            rate_limit: settings.rate_limit.as_ref(),
            basic_auth: settings.basic_auth.as_ref(),
            forward_auth: settings.forward_auth.as_ref(),
        }
    }

    /// Leaves out the rules that `other` has too, because both inherit them from one place.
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
            basic_auth: unshared(self.basic_auth, &other.basic_auth),
            forward_auth: unshared(self.forward_auth, &other.forward_auth),
        }
    }

    /// Whether any rule needs credentials.
    pub fn has_login(self) -> bool {
        self.basic_auth.is_some() || self.forward_auth.is_some()
    }

    /// Whether there is no rule.
    pub fn is_empty(self) -> bool {
        self.allow.is_none() && self.deny.is_empty() && self.rate_limit.is_none() && !self.has_login()
    }
}

impl Route {
    /// Whether it answers every request with an error status, which makes it a guard too.
    pub fn blocks(&self) -> bool {
        matches!(self.action, Action::Respond { status: 400.., .. })
    }

    /// Whether it blocks, or has an access rule that `other` lacks.
    pub fn guards_more_than(&self, other: &Settings) -> bool {
        self.blocks() || !AccessRules::of(&self.settings).without(other).is_empty()
    }
}

/// What a site knows about its routes for guarding aliases. Only a site whose routes differ in their guards has one.
#[derive(Debug)]
pub struct GuardMap {
    /// One for each of `Site::routes`.
    pub routes: Vec<RouteScope>,
    /// The indices of the routes that have a guard and look at the path.
    pub guarded: Vec<usize>,
    /// Whether the `path` or `prefix` of such a route has a capital letter.
    pub has_capitals: bool,
    /// Whether any route has `methods`.
    pub has_methods: bool,
}

/// Which URLs a route covers, and what it serves them from.
#[derive(Debug)]
pub struct RouteScope {
    /// The text that its paths start with, with no final slash: from `path`, `prefix` or an anchored `regex`.
    pub starts: Vec<Box<[u8]>>,
    /// Whether it picks files by `ext` or `regex` alone, and lifts no guard. Such a route does not open a guarded
    /// directory that is listed below it.
    pub selects_by_type: bool,
    /// Its `root`.
    pub dir: Option<Arc<Backend>>,
    /// Its `proxy`.
    pub app: Option<Arc<Backend>>,
}

/// A directory or an app, shared by all routes of a site that use it.
#[derive(Debug)]
pub struct Backend {
    /// Tells it from the site's other backends.
    pub id: usize,
    /// Every way in which the site's routes map URLs onto it, or onto a part of it.
    pub mounts: Vec<Mount>,
}

/// Turns a path in a backend into a URL: `subtree` is taken off its start, and `url` is put there.
#[derive(Debug)]
pub struct Mount {
    /// The backend of the routes that serve such URLs. It may be a directory above or below the one that is mapped.
    pub backend: usize,
    /// The part of the mapped backend that these URLs reach. Empty for all of it.
    pub subtree: Box<[u8]>,
    /// The URL of that part.
    pub url: Box<[u8]>,
    /// How much of `url` those routes drop by `strip_prefix`.
    pub stripped: usize,
}
