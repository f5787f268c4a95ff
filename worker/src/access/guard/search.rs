//! Routes an alias, and decides whether the guards of the route that takes it apply to the request.

use std::{borrow::Cow, ptr, sync::Arc};

use conf::{
    AccessRules, Action, CleanUrl, GuardMap, HostDir, Matcher, Resource, Rewrite, Route, RouteScope, Site, UrlMapping,
};

use super::{
    GuardResult, check_address, holds,
    matching::{holds_in_any_case, holds_loosely, leaves_out_loosely},
};
use crate::message::{Alias, Request};

/// How a request relates to an alias. This decides whether the request's route can be an exception to the alias's
/// guards.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AliasKind {
    /// The alias is a plain second name for the same thing.
    Name,
    /// The alias is the directory form of the path. Only a route that names the directory guards it this way, so
    /// that a pattern such as `/$` does not close every file.
    Directory,
    /// The alias is a fallback or front controller, which any missing path leads to.
    Fallback,
    /// The alias is a script, and the client was free to choose what follows it.
    PathInfo,
    /// An app may read the request as the alias, so the request may have matched its route only by a trick.
    Spelling,
}

/// The search for the aliases of one routed request, on a site that has a `GuardMap`.
#[derive(Clone, Copy)]
pub struct AliasSearch<'a> {
    pub request: &'a Request,
    pub route: &'static Route,
    pub scope: &'static RouteScope,
    pub map: &'static GuardMap,
    site: &'static Site,
    method: &'a str,
    /// Whether aliases are matched in any letter case.
    any_case: bool,
    /// Whether guards also match the other spellings of headers and queries.
    loose_fields: bool,
    /// Whether the search is for a listing, which shows an entry whose only guard is a limit.
    is_listing: bool,
    /// Present if the aliases are the URLs that lead to a path by this candidate of `try_files`.
    through: Option<&'static CleanUrl>,
}

impl<'a> AliasSearch<'a> {
    #[inline]
    pub fn new(request: &'a Request) -> Option<Self> {
        let site = request.site?;
        let (map, route) = (site.guards.as_deref()?, request.route?);
        let scope = &map.routes[site.routes.element_offset(route)?];
        Some(Self {
            request,
            route,
            scope,
            site,
            map,
            method: request.method.as_str(),
            any_case: false,
            loose_fields: false,
            is_listing: false,
            through: None,
        })
    }

    pub fn for_listing(self) -> Self {
        Self { is_listing: true, ..self }
    }

    pub fn with_loose_fields(self) -> Self {
        Self { loose_fields: true, ..self }
    }

    pub fn with_method(self, method: &'a str) -> Self {
        Self { method, ..self }
    }

    pub fn through(self, clean_url: &'static CleanUrl) -> Self {
        Self { through: Some(clean_url), ..self }
    }

    pub fn runs_app(&self) -> bool {
        self.scope.app.is_some() || matches!(self.route.action, Action::Php(_))
    }

    pub fn is_rewritten(&self) -> bool {
        matches!(self.route.rewrite, Some(Rewrite::To(_)))
    }

    /// Checks every URL of a path under the route's `root`, in each of its directories.
    pub fn file(&self, path: &[u8], kind: AliasKind) -> GuardResult {
        self.scope.dirs.iter().try_for_each(|dir| match self.through {
            None => self.backend_path(dir, path, kind),
            Some(clean_url) => self.sources(clean_url, dir, path, kind),
        })
    }

    /// Checks every URL of a path in the route's app. A PHP app is known by its `root`.
    pub fn app_path(&self, path: &[u8], kind: AliasKind) -> GuardResult {
        self.scope.app.as_ref().map_or_else(|| self.file(path, kind), |app| self.backend_path(app, path, kind))
    }

    /// Checks an app's path in any letter case, and with its final slash added or dropped.
    pub fn loose_spellings(&self, path: &[u8]) -> GuardResult {
        let (toggled, kind) = match path.strip_suffix(b"/") {
            Some(bare) => (Cow::from(bare), AliasKind::Name),
            None => ([path, b"/"].concat().into(), AliasKind::Directory),
        };
        self.app_path(&toggled, kind)?;
        if self.map.has_capitals || path.iter().any(u8::is_ascii_uppercase) {
            let search = Self { any_case: true, ..*self };
            search.app_path(path, AliasKind::Name)?;
            search.app_path(&toggled, kind)?;
        }
        Ok(())
    }

    /// Checks the request's own path, which another method or loose fields may lead to another route.
    pub fn own_path(&self) -> GuardResult {
        let path = self.request.uri.decoded();
        self.reached(path).try_for_each(|route| self.require(route, path))
    }

    /// Checks the guarded directory that the request lies in, if its route only picks files by type.
    pub fn enclosing_directory(&self) -> GuardResult {
        let path = self.request.uri.decoded();
        self.guard_below(self.route, path).map_or(Ok(()), |route| self.require(route, path))
    }

    pub fn no_route(&self, url: &[u8]) -> Box<Alias> {
        Box::new(Alias { path: url.into(), route: None, rules: self.unpassed(AccessRules::of(&self.site.settings)) })
    }

    fn backend_path(&self, resource: &Resource, path: &[u8], kind: AliasKind) -> GuardResult {
        let own_url = self.own_prefix().map(|prefix| join(prefix, path));
        if let Some(url) = own_url.as_deref().filter(|&url| self.any_case || url != self.request.uri.decoded()) {
            self.url(url, kind, None)?;
        }
        // A crafted path can mislead only the matchers of the request's own route, so other routes see a plain alias.
        let kind = match kind {
            AliasKind::Spelling => AliasKind::Name,
            AliasKind::PathInfo => AliasKind::Fallback,
            other => other,
        };
        for (mapping, url) in self.mapped(resource, path).filter(|(_, url)| own_url.as_ref() != Some(url)) {
            self.url(&url, kind, Some(mapping))?;
        }
        Ok(())
    }

    /// Checks the URLs that lead to `path` in `dir` by a candidate. That may be tried in a directory above or below, so
    /// it is inverted after the path has been mapped there. A URL counts only if its route really has the candidate.
    fn sources(&self, clean_url: &CleanUrl, dir: &Resource, path: &[u8], kind: AliasKind) -> GuardResult {
        let check = |prefix: &[u8], file: &[u8], mapping| {
            clean_url.sources(file, |source| {
                let url = join(prefix, source);
                if self.tries(clean_url, &url, mapping) { self.url(&url, kind, mapping) } else { Ok(()) }
            })
        };
        self.own_prefix().map_or(Ok(()), |prefix| check(prefix, path, None))?;
        self.mapped(dir, path).try_for_each(|(mapping, url)| {
            let (prefix, file) = url.split_at(mapping.stripped);
            check(prefix, file, Some(mapping))
        })
    }

    /// Returns the URL of `path` by each mapping that reaches it.
    fn mapped<'b>(
        &self,
        resource: &'b Resource,
        path: &'b [u8],
    ) -> impl Iterator<Item = (&'b UrlMapping, Cow<'b, [u8]>)> {
        resource.mappings.iter().filter_map(move |mapping| {
            let rest = path.strip_prefix(&*mapping.subtree).filter(|rest| matches!(rest, [] | [b'/', ..]))?;
            let url =
                if mapping.has_host { self.with_host(&mapping.url, rest).into() } else { join(&mapping.url, rest) };
            Some((mapping, url))
        })
    }

    /// Joins `prefix` and `path`, with the request's host in place of the prefix's `{host}`.
    fn with_host(&self, prefix: &[u8], path: &[u8]) -> Vec<u8> {
        let prefix = String::from_utf8_lossy(prefix).replace(HostDir::PLACEHOLDER, &self.request.host());
        [prefix.as_bytes(), path].concat()
    }

    /// Returns the prefix that the route has stripped from the path, or `None` if it has rewritten the whole path.
    fn own_prefix(&self) -> Option<&'a [u8]> {
        let (whole, rest) = (self.request.uri.decoded(), self.request.target().decoded());
        (!self.is_rewritten()).then(|| whole.strip_suffix(rest).unwrap_or(whole))
    }

    /// Checks one alias. It comes from `mapping`, or else from the request's own route.
    fn url(&self, url: &[u8], kind: AliasKind, mapping: Option<&UrlMapping>) -> GuardResult {
        let is_guarded = || self.map.guarded.iter().any(|&index| self.takes(&self.site.routes[index], url));
        if url.is_empty() || self.any_case && !is_guarded() {
            return Ok(());
        }
        let mut reached = self.reached(url).peekable();
        if reached.peek().is_none() && kind == AliasKind::Spelling {
            return Err(self.no_route(url));
        }
        for other in reached.flat_map(|first| [first].into_iter().chain(self.guard_below(first, url))) {
            let applies = other.guards_more_than(&self.route.settings)
                && (kind != AliasKind::Directory || self.names_directory(other))
                && mapping.is_none_or(|mapping| self.serves(mapping, url) && !guards_one_entrance(other, mapping))
                && !self.is_exception_to(other, url, kind, mapping);
            if applies {
                self.require(other, url)?;
            }
        }
        Ok(())
    }

    fn names_directory(&self, route: &Route) -> bool {
        matches!(route.matchers.first(), Some(Matcher::Path(_)))
            || self.map.routes[self.index(route)].starts.iter().any(|start| !start.is_empty())
    }

    /// Whether the request's route comes before `other` in order to open a part of what `other` guards.
    fn is_exception_to(&self, other: &Route, url: &[u8], kind: AliasKind, mapping: Option<&UrlMapping>) -> bool {
        let starts = &self.scope.starts;
        let is_deliberate = match kind {
            AliasKind::Name | AliasKind::Directory => mapping.is_some() || !self.leaves_out(url),
            AliasKind::Fallback => !starts.is_empty(),
            AliasKind::PathInfo => starts.iter().any(|start| start.starts_with(url)),
            AliasKind::Spelling => false,
        };
        let overrides = || {
            mapping.is_none_or(|mapping| mapping.subtree.is_empty()) && self.takes(other, self.request.uri.decoded())
        };
        is_deliberate
            && self.index(self.route) < self.index(other)
            && (!other.guards_more_than(&self.site.settings) || overrides())
    }

    /// Whether the request's route names `url` in its `not`, and so is plainly not meant to open it.
    fn leaves_out(&self, url: &[u8]) -> bool {
        let holds = if self.any_case { holds_in_any_case } else { holds };
        let mut exceptions = self.route.matchers.iter().filter(|matcher| matches!(matcher, Matcher::Not(_)));
        !self.is_rewritten() && exceptions.any(|not| !holds(self.route, not, self.request, self.method, url))
    }

    /// Whether `url` really leads to the mapping's resource, or would if no route blocked it.
    fn serves(&self, mapping: &UrlMapping, url: &[u8]) -> bool {
        until_answered(self.matching(url).filter(|route| !route.blocks())).any(|route| self.maps(route, mapping))
    }

    /// Whether `url` leads to a route that tries the candidate in the request's directory, or would if no route blocked it.
    fn tries(&self, clean_url: &CleanUrl, url: &[u8], mapping: Option<&UrlMapping>) -> bool {
        let is_own = |dir: &Arc<Resource>| self.scope.dirs.iter().any(|own| own.id == dir.id);
        until_answered(self.matching(url).filter(|route| !route.blocks())).any(|route| {
            route.action.root().is_some_and(|root| root.try_files.contains(&clean_url.candidate))
                && match mapping {
                    Some(mapping) => self.maps(route, mapping),
                    None => self.map.routes[self.index(route)].dirs.iter().any(is_own),
                }
        })
    }

    fn maps(&self, route: &Route, mapping: &UrlMapping) -> bool {
        let RouteScope { dirs, app, .. } = &self.map.routes[self.index(route)];
        let maps_alike = match route.rewrite {
            None => mapping.stripped == 0,
            Some(Rewrite::StripPrefix) => mapping.stripped > 0,
            Some(Rewrite::To(_)) => false,
        };
        maps_alike && dirs.iter().chain(app).any(|resource| resource.id == mapping.resource)
    }

    /// Returns the guarded route that would take `url` if routes such as `first` did not pick it by its type.
    fn guard_below(&self, first: &Route, url: &[u8]) -> Option<&'static Route> {
        let scope = |route: &Route| &self.map.routes[self.index(route)];
        if !scope(first).selects_by_type {
            return None;
        }
        let depth = |route: &Route| {
            let fits = |start: &[u8]| url.get(..start.len()).is_some_and(|own| own.eq_ignore_ascii_case(start));
            scope(route).starts.iter().filter(|start| fits(start)).map(|start| start.len()).max().unwrap_or(0)
        };
        let has_guard = |route: &Route| route.guards_more_than(&self.site.settings);
        let is_deeper = |route: &Route| depth(route) > depth(first);
        let mut below = self.matching(url).filter(|route| self.index(route) > self.index(first));
        below
            .find(|route| !scope(route).selects_by_type || is_deeper(route))
            .filter(|it| has_guard(it) && is_deeper(it))
    }

    /// Fails if `route` blocks, or has rules that the request has yet to pass.
    fn require(&self, route: &'static Route, url: &[u8]) -> GuardResult {
        if ptr::eq(route, self.route) {
            return Ok(());
        }
        let rules = self.unpassed(AccessRules::of(&route.settings));
        let is_pending = route.blocks()
            || rules.has_login()
            || rules.has_limit() && !self.is_listing
            || check_address(self.request, rules).is_err();
        if is_pending { Err(Box::new(Alias { path: url.into(), route: Some(route), rules })) } else { Ok(()) }
    }

    fn unpassed(&self, rules: AccessRules<'static>) -> AccessRules<'static> {
        self.request
            .passed_routes
            .iter()
            .chain([&self.route])
            .fold(rules, |rules, route| rules.without(&route.settings))
    }

    /// Returns the routes that a request for `url` may get to.
    fn reached(&self, url: &[u8]) -> impl Iterator<Item = &'static Route> {
        until_answered(self.matching(url))
    }

    /// Returns the routes that match `url`, in the config's order.
    fn matching(&self, url: &[u8]) -> impl Iterator<Item = &'static Route> {
        // The site's path index is case-sensitive, so a case-insensitive search scans all routes.
        let indexed = (!self.any_case).then(|| self.site.candidates(url)).into_iter().flatten();
        let all = if self.any_case { &self.site.routes[..] } else { &[] };
        indexed.chain(all).filter(move |route| self.takes(route, url))
    }

    fn takes(&self, route: &Route, url: &[u8]) -> bool {
        let holds = if self.any_case { holds_in_any_case } else { holds };
        // A loose spelling can lead into a guard, but never into an exception.
        let is_loose = self.loose_fields && route.guards_more_than(&self.route.settings);
        let takes = |url: &[u8]| {
            route.matchers.iter().all(|matcher| {
                if self.loose_fields && !is_loose && leaves_out_loosely(route, matcher, self.request, self.method, url)
                {
                    return false;
                }
                holds(route, matcher, self.request, self.method, url)
                    || is_loose && holds_loosely(matcher, self.request)
            })
        };
        takes(url) || self.any_case && self.in_case_of(route, url).any(|url| takes(&url))
    }

    /// Returns `url` with its prefix respelled in the route's own letter case, so that a `regex` with capitals can
    /// match it.
    fn in_case_of(&self, route: &Route, url: &[u8]) -> impl Iterator<Item = Vec<u8>> {
        self.map.routes[self.index(route)].starts.iter().filter_map(move |start| {
            let (own, rest) = url.split_at_checked(start.len())?;
            (own != &start[..] && own.eq_ignore_ascii_case(start)).then(|| [start, rest].concat())
        })
    }

    fn index(&self, route: &Route) -> usize {
        self.site.routes.element_offset(route).expect("the route is one of the site's")
    }
}

/// Whether `route` guards a whole stripped prefix that leads to all of the request's resource. That guard is about one
/// of two entrances, such as a listing for staff beside the public files, and would otherwise close both.
fn guards_one_entrance(route: &Route, mapping: &UrlMapping) -> bool {
    let takes_all = |matcher: &Matcher| match matcher {
        Matcher::Prefix(_) => matcher.matches_path(&mapping.url[..mapping.stripped]) == Some(true),
        other => !other.reads_path(),
    };
    mapping.stripped > 0 && mapping.subtree.is_empty() && route.matchers.iter().all(takes_all)
}

/// Ends `routes` after the first that has no `try_next`, without looking for a further one.
fn until_answered(mut routes: impl Iterator<Item = &'static Route>) -> impl Iterator<Item = &'static Route> {
    let mut goes_on = true;
    std::iter::from_fn(move || goes_on.then(|| routes.next())?.inspect(|route| goes_on = route.tries_next))
}

fn join<'a>(prefix: &[u8], path: &'a [u8]) -> Cow<'a, [u8]> {
    if prefix.is_empty() { path.into() } else { [prefix, path].concat().into() }
}
