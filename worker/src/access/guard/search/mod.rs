//! Lists the URLs under which a site serves one path of a directory or an app, and checks the guards of each.

mod exceptions;
mod routing;

use std::borrow::Cow;

use conf::{AccessRules, Action, CleanUrl, GuardMap, HostDir, Resource, Rewrite, Route, RouteScope, Site, UrlMapping};

use self::routing::Apps;
use super::GuardResult;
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
    /// Whether routes are matched with `LooseFields`.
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
        self.reached(path).try_for_each(|route| self.require(route, path))?;
        // The site's own rules apply to a request that no route takes.
        let skips_site_rules = !self.unpassed(AccessRules::of(&self.site.settings)).is_empty();
        match skips_site_rules && !self.reached(path).any(|route| self.takes_for(Apps::All, route, path)) {
            true => Err(self.no_route(path)),
            false => Ok(()),
        }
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
}

fn join<'a>(prefix: &[u8], path: &'a [u8]) -> Cow<'a, [u8]> {
    if prefix.is_empty() { path.into() } else { [prefix, path].concat().into() }
}
