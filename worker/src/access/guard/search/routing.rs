//! Routes an alias as if a client had requested it.

use std::sync::Arc;

use conf::{CleanUrl, Resource, Rewrite, Route, RouteScope, UrlMapping};

use super::AliasSearch;
use crate::access::guard::{
    fields::LooseFields,
    matching::{holds, holds_in_any_case},
};

/// For which apps a route must match, where they differ on the request's fields.
#[derive(Clone, Copy)]
pub(super) enum Apps {
    Any,
    All,
}

impl AliasSearch<'_> {
    /// Returns the routes that a request for `url` may get to.
    pub(super) fn reached(&self, url: &[u8]) -> impl Iterator<Item = &'static Route> {
        // A guard that matches only for some apps must not hide a stricter one below it.
        until_answered_if(self.matching(url), move |route| !self.loose_fields || self.takes_for(Apps::All, route, url))
    }

    /// Returns the routes that match `url`, in the config's order.
    pub(super) fn matching(&self, url: &[u8]) -> impl Iterator<Item = &'static Route> {
        // The site's path index is case-sensitive, so a case-insensitive search scans all routes.
        let indexed = (!self.any_case).then(|| self.site.candidates(url)).into_iter().flatten();
        let all = if self.any_case { &self.site.routes[..] } else { &[] };
        indexed.chain(all).filter(move |route| self.takes(route, url))
    }

    /// Whether a route matches `url`. Loose fields can lead into a guard and out of an exception, but never the other
    /// way.
    pub(super) fn takes(&self, route: &Route, url: &[u8]) -> bool {
        let is_guard = self.loose_fields && route.guards_more_than(&self.route.settings);
        self.takes_for(if is_guard { Apps::Any } else { Apps::All }, route, url)
    }

    pub(super) fn takes_for(&self, apps: Apps, route: &Route, url: &[u8]) -> bool {
        let holds = if self.any_case { holds_in_any_case } else { holds };
        let takes = |url: &[u8]| {
            let fields = LooseFields { request: self.request, method: self.method, path: url };
            route.matchers.iter().all(|matcher| {
                let holds = holds(route, matcher, self.request, self.method, url);
                match apps {
                    _ if !self.loose_fields => holds,
                    Apps::Any => holds || fields.may_match(matcher),
                    Apps::All => holds && !fields.may_fail(matcher),
                }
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

    /// Whether `url` really leads to the mapping's resource, or would if no route blocked it.
    pub(super) fn serves(&self, mapping: &UrlMapping, url: &[u8]) -> bool {
        until_answered(self.matching(url).filter(|route| !route.blocks())).any(|route| self.maps(route, mapping))
    }

    /// Whether `url` leads to a route that tries the candidate in the request's directory, or would if no route blocked it.
    pub(super) fn tries(&self, clean_url: &CleanUrl, url: &[u8], mapping: Option<&UrlMapping>) -> bool {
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

    pub(super) fn index(&self, route: &Route) -> usize {
        self.site.routes.element_offset(route).expect("the route is one of the site's")
    }
}

/// Ends `routes` after the first that has no `try_next`, without looking for a further one.
fn until_answered(routes: impl Iterator<Item = &'static Route>) -> impl Iterator<Item = &'static Route> {
    until_answered_if(routes, |_| true)
}

/// Like `until_answered`, but also goes on after a route for which `is_certain` is false.
fn until_answered_if(
    mut routes: impl Iterator<Item = &'static Route>,
    is_certain: impl Fn(&Route) -> bool,
) -> impl Iterator<Item = &'static Route> {
    let mut goes_on = true;
    std::iter::from_fn(move || {
        goes_on.then(|| routes.next())?.inspect(|route| goes_on = route.tries_next || !is_certain(route))
    })
}
