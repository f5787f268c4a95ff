//! Decides whether the guards of an alias's route apply to the request, or the request's route is an exception to them.

use std::ptr;

use conf::{AccessRules, Matcher, Route, UrlMapping};

use super::{AliasKind, AliasSearch};
use crate::{
    access::guard::{GuardResult, check_address, holds, matching::holds_in_any_case},
    message::Alias,
};

impl AliasSearch<'_> {
    /// Checks one alias. It comes from `mapping`, or else from the request's own route.
    pub(super) fn url(&self, url: &[u8], kind: AliasKind, mapping: Option<&UrlMapping>) -> GuardResult {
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

    /// Returns the guarded route that would take `url` if routes such as `first` did not pick it by its type.
    pub(super) fn guard_below(&self, first: &Route, url: &[u8]) -> Option<&'static Route> {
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
    pub(super) fn require(&self, route: &'static Route, url: &[u8]) -> GuardResult {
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

    pub(super) fn unpassed(&self, rules: AccessRules<'static>) -> AccessRules<'static> {
        self.request
            .passed_routes
            .iter()
            .chain([&self.route])
            .fold(rules, |rules, route| rules.without(&route.settings))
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
