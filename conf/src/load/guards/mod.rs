//! Builds each site's [`GuardMap`], and warns of guards that cover more than they seem to.

mod apps;
mod resources;

use std::collections::BTreeSet;

use crate::{
    model::{AccessRules, Action, CleanUrl, GuardMap, IfMissing, Matcher, Route, RouteScope, Site, Upstream},
    read::{Context, TableReader},
};

pub(super) const GUARD_KEYS: [&str; 6] =
    ["allow", "deny", "rate_limit", "concurrency_limit", "basic_auth", "forward_auth"];

/// Whether a route sets an access rule to `false`, which marks it as a deliberate exception.
pub(super) fn lifts_guard(route: TableReader) -> bool {
    GUARD_KEYS.iter().any(|key| route.get(key).is_some_and(|node| node.is_false()))
}

/// Builds a [`GuardMap`] for each site whose routes differ in their guards.
pub(super) fn map_sites(context: &Context, sites: &mut [Site], upstreams: &[Upstream]) {
    let apps = apps::group(upstreams);
    for site in sites.iter_mut().filter(|site| routes_differ(site)) {
        site.guards = Some(Box::new(map(&site.routes, &apps)));
        site.routes.iter().for_each(|route| warn_if_fallback_blocked(context, site, route));
    }
}

fn routes_differ(site: &Site) -> bool {
    let lifts = |route: &Route| !AccessRules::of(&site.settings).without(&route.settings).is_empty();
    site.routes.iter().any(|route| route.guards_more_than(&site.settings) || lifts(route))
}

fn map(routes: &[Route], apps: &[usize]) -> GuardMap {
    let mut scopes: Vec<_> = routes.iter().map(scope).collect();
    let has_guard = |route: &Route| route.blocks() || !AccessRules::of(&route.settings).is_empty();
    let matchers = || routes.iter().flat_map(|route| &route.matchers);
    // What a route leaves out by `not` may be left to a later guard, even to one with no matcher.
    let left_out = || matchers().filter(|it| matches!(it, Matcher::Not(_))).flat_map(Matcher::parts);
    let leaves_out_paths = left_out().any(Matcher::reads_path);
    let is_guarded =
        |route: &Route| has_guard(route) && (leaves_out_paths || route.matchers.iter().any(Matcher::reads_path));
    let guard_matchers = routes.iter().filter(|route| has_guard(route)).flat_map(|route| &route.matchers);
    let guarded: Vec<_> = (0..routes.len()).filter(|&index| is_guarded(&routes[index])).collect();
    resources::fill_in(&mut scopes, routes, &guarded, apps);
    GuardMap {
        has_capitals: guarded
            .iter()
            .flat_map(|&index| &scopes[index].starts)
            .chain(&starts(left_out()))
            .flatten()
            .any(u8::is_ascii_uppercase),
        has_methods: matchers().flat_map(Matcher::parts).any(|it| matches!(it, Matcher::Methods(_))),
        has_header_guards: guard_matchers.chain(left_out()).any(|it| matches!(it, Matcher::Header(..))),
        parameters: parameters(matchers().flat_map(Matcher::parts)),
        clean_urls: clean_urls(routes),
        routes: scopes,
        guarded,
    }
}

fn parameters<'a>(matchers: impl Iterator<Item = &'a Matcher>) -> Vec<String> {
    let names = matchers.filter_map(|it| if let Matcher::Query(name, _) = it { Some(name) } else { None });
    names.collect::<BTreeSet<_>>().into_iter().cloned().collect()
}

/// Builds a route's scope, with `dirs` and `app` still unset.
fn scope(route: &Route) -> RouteScope {
    let serves = route.action.root().is_some() || route.action.upstream().is_some();
    RouteScope {
        starts: starts(&route.matchers),
        selects_by_type: serves && selects_by_type(route),
        dirs: Vec::new(),
        app: None,
    }
}

/// Returns the distinct candidates of `try_files` that add something to `{path}`.
fn clean_urls(routes: &[Route]) -> Vec<CleanUrl> {
    let mut distinct: Vec<CleanUrl> = Vec::new();
    for candidate in routes.iter().filter_map(|route| route.action.root()).flat_map(|root| &root.try_files) {
        if distinct.iter().all(|known| known.candidate != *candidate) {
            distinct.extend(CleanUrl::new(candidate));
        }
    }
    distinct
}

fn selects_by_type(route: &Route) -> bool {
    let is_type = |matcher: &Matcher| matches!(matcher, Matcher::Ext(_) | Matcher::Regex(_));
    let is_general = |matcher: &Matcher| {
        is_type(matcher)
            || matches!(matcher, Matcher::Prefix(_) | Matcher::Methods(_) | Matcher::NotClient(_) | Matcher::Exists(_))
            || matches!(matcher, Matcher::Not(_))
    };
    !route.lifts_guard && route.matchers.iter().any(is_type) && route.matchers.iter().all(is_general)
}

fn starts<'a>(matchers: impl IntoIterator<Item = &'a Matcher>) -> Vec<Box<[u8]>> {
    let texts = matchers.into_iter().flat_map(|matcher| match matcher {
        Matcher::Path(list) | Matcher::Prefix(list) => {
            list.iter().filter(|path| !path.is_empty()).map(|path| path.as_bytes().to_vec()).collect()
        }
        Matcher::Regex(list) => list.iter().filter_map(|pattern| pattern.literal_start()).collect(),
        _ => Vec::new(),
    });
    texts.map(|text| text.strip_suffix(b"/").unwrap_or(&text).into()).collect()
}

/// Warns if an earlier route blocks the front controller or fallback file, which then can answer no request.
fn warn_if_fallback_blocked(context: &Context, site: &Site, route: &Route) {
    let (key, path) = match &route.action {
        _ if route.rewrite.is_some() => return,
        Action::Files { if_missing: IfMissing::File(path), .. } => ("fallback", path),
        Action::Php(php) if let Some(path) = &php.front_controller => ("front_controller", path),
        Action::Files { .. } | Action::Php(_) | Action::Cgi(_) | Action::Proxy(_) => return,
        Action::Redirect { .. }
        | Action::Respond { .. }
        | Action::Close
        | Action::Purge
        | Action::Metrics
        | Action::Status => return,
    };
    let takes = |other: &Route| Matcher::all_match_path(&other.matchers, path.as_bytes());
    if let Some(first) = site.candidates(path.as_bytes()).find(|other| takes(other) != Some(false))
        && first.blocks()
        && takes(first) == Some(true)
        && site.routes.element_offset(first) < site.routes.element_offset(route)
    {
        context.warn(
            first.origin,
            format!("this route covers {path}, so it also refuses every request that goes to that `{key}`"),
            "leave that file out of its matchers; `entry_points` limits which scripts run",
        );
    }
}
