//! Finds routes that can never match. The check may miss one, but it has no false positives.

use foldhash::HashMap;

use crate::{
    model::{Action, Matcher, Pattern, Route, Settings},
    read::Context,
};

/// The most routes with further matchers that are remembered for one region. The bound keeps the check linear.
const MAX_CANDIDATES: usize = 32;

/// Two lists are compared only if the product of their lengths is at most this.
const MAX_COMPARISONS: usize = 4096;

/// A set of request paths: one exact path, or all paths under a prefix.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Region<'a> {
    Exactly(&'a str),
    Under(&'a str),
}

/// Warns of each route that no request can reach. Reports an error instead if that makes a guard ineffective.
pub(super) fn check(context: &Context, routes: &[Route], site: &Settings) {
    const DEAD_GUARD: &str = "this route can never match, so its guard would not hold";
    const DEAD_ROUTE: &str = "this route can never match";
    let hint = |first: &Route, what: &str| {
        format!("the route at {} {what} first; move this one above it", context.sources.locate(first.origin))
    };
    let mut earlier = EarlierRoutes::default();
    for route in routes {
        let regions = regions(route);
        if let Some(first) = earlier.passing.iter().find(|first| serves_past_guard(first, route, &regions)) {
            let message = "this route gets only what `try_next` passes on, so its guard would not hold";
            context.error(route.origin, message, hint(first, "serves its files"));
            continue;
        }
        let takers: Vec<_> = regions.iter().map(|&region| earlier.taker(route, region)).collect();
        let is_unreachable = takers.iter().all(Option::is_some);
        let opens = |first: &&&Route| leaves_open(first, route) && (is_unreachable || !first.lifts_guard);
        if let Some(first) = takers.iter().flatten().find(opens) {
            let message = match is_unreachable {
                true => DEAD_GUARD,
                false => "one of this route's paths can never match, so its guard would not hold there",
            };
            context.error(route.origin, message, hint(first, "takes those requests"));
            continue;
        }
        match takers.into_iter().collect::<Option<Vec<_>>>().as_deref() {
            Some([]) if route.guards_more_than(site) => {
                context.error(route.origin, DEAD_GUARD, "its `path` fails its other matchers")
            }
            Some([]) => context.warn(route.origin, DEAD_ROUTE, "its `path` fails its other matchers"),
            Some([first, ..]) => context.warn(route.origin, DEAD_ROUTE, hint(first, "takes its requests")),
            None => earlier.add(route, regions),
        }
    }
}

/// The reachable routes above the one that is being checked.
#[derive(Default)]
struct EarlierRoutes<'a> {
    /// The routes that answer every request that they match.
    by_region: HashMap<Region<'a>, Vec<&'a Route>>,
    /// The routes with `try_next`.
    passing: Vec<&'a Route>,
}

impl<'a> EarlierRoutes<'a> {
    /// Returns a route that takes all of `route`'s requests in `region`.
    fn taker(&self, route: &Route, region: Region<'a>) -> Option<&'a Route> {
        let mut candidates = enclosing(region).filter_map(|outer| self.by_region.get(&outer)).flatten();
        candidates.find(|first| is_implied(first, route, region)).copied()
    }

    fn add(&mut self, route: &'a Route, regions: Vec<Region<'a>>) {
        if route.tries_next {
            return self.passing.extend((self.passing.len() < MAX_CANDIDATES).then_some(route));
        }
        let takes_all = route.matchers.iter().all(|each| matches!(each, Matcher::Path(_) | Matcher::Prefix(_)));
        for region in regions {
            let candidates = self.by_region.entry(region).or_default();
            if takes_all {
                candidates.clear();
            }
            if candidates.len() < MAX_CANDIDATES {
                candidates.push(route);
            }
        }
    }
}

/// Whether `first`, which has `try_next`, serves files that `route` seems to guard. With the same matchers, `route` is
/// plainly meant for the remainder.
fn serves_past_guard(first: &Route, route: &Route, regions: &[Region]) -> bool {
    let covers = |region: Region| {
        enclosing(region).any(|outer| self::regions(first).contains(&outer)) && is_implied(first, route, region)
    };
    let texts = |route: &Route| route.matchers.iter().map(Matcher::to_string).collect::<Vec<_>>();
    leaves_open(first, route)
        && !first.lifts_guard
        && regions.iter().copied().any(covers)
        && texts(first) != texts(route)
}

/// Whether `first` serves requests that `route` is meant to guard.
fn leaves_open(first: &Route, route: &Route) -> bool {
    // An error status with no matcher is an answer for whatever is left, and guards nothing.
    let is_last_resort = route.blocks() && route.matchers.is_empty();
    let serves = !first.blocks() && !matches!(first.action, Action::Redirect { .. });
    serves && !is_last_resort && route.guards_more_than(&first.settings)
}

/// Whether a pattern that matches a path also matches every path that starts with it. Returns false if in doubt.
fn is_open_ended(pattern: &str) -> bool {
    let body = [".*$", "(.*)$"].iter().find_map(|end| pattern.strip_suffix(end)).unwrap_or(pattern);
    !body.ends_with('\\') && !["$", r"\b", r"\B", r"\z", r"\<", r"\>", "(?-"].iter().any(|anchor| body.contains(anchor))
}

/// Returns the directory that contains every match of an anchored pattern.
fn directory_of(pattern: &Pattern) -> Option<&str> {
    let start = pattern.literal_start()?;
    let directory = &start[..start.iter().rposition(|&byte| byte == b'/')?];
    pattern.as_str().get(1..=directory.len()).filter(|text| text.as_bytes() == directory)
}

/// Returns regions that together contain every path that the route matches.
fn regions(route: &Route) -> Vec<Region<'_>> {
    match route.matchers.as_slice() {
        [Matcher::Path(paths), others @ ..] => {
            let passes = |path: &str| others.iter().all(|matcher| matcher.matches_path(path.as_bytes()) != Some(false));
            let regions = paths.iter().filter_map(|path| match path.ends_with(Matcher::SCRIPT) {
                true => Some(Region::Under(path)),
                false => passes(path).then_some(Region::Exactly(path)),
            });
            regions.collect()
        }
        [Matcher::Prefix(prefixes), ..] => prefixes.iter().map(|prefix| Region::Under(prefix)).collect(),
        [.., Matcher::Regex(patterns)] if let [pattern] = &patterns[..] => {
            vec![Region::Under(directory_of(pattern).unwrap_or_default())]
        }
        _ => vec![Region::Under("")],
    }
}

/// Returns a region and all regions that contain it.
fn enclosing(region: Region<'_>) -> impl Iterator<Item = Region<'_>> {
    let (Region::Exactly(path) | Region::Under(path)) = region;
    let parents = path.match_indices('/').map(|(slash, _)| Region::Under(&path[..slash]));
    parents.chain([Region::Under(path), region])
}

/// Whether `first`, an earlier route that covers `region`, matches every request that `route` matches there.
fn is_implied(first: &Route, route: &Route, region: Region) -> bool {
    let (Region::Exactly(path) | Region::Under(path)) = region;
    let holds = |matcher: &Matcher, path: &str| matcher.matches_path(path.as_bytes()) == Some(true);
    first.matchers.iter().enumerate().all(|(index, matcher)| match (matcher, region) {
        // `first` was looked up by this matcher, so it is known to cover the region.
        (Matcher::Path(_) | Matcher::Prefix(_), _) if index == 0 => true,
        (Matcher::Prefix(_), _) | (Matcher::Ext(_) | Matcher::Regex(_), Region::Exactly(_)) => holds(matcher, path),
        (Matcher::Not(_), Region::Exactly(_)) if holds(matcher, path) => true,
        // Only `.php` matches with a slash after it (PATH_INFO), and it then matches whatever follows.
        (Matcher::Ext(_), _) if holds(matcher, &format!("{path}/")) => true,
        (Matcher::Regex(patterns), _)
            if patterns.iter().all(|pattern| is_open_ended(pattern.as_str()))
                && holds(matcher, if path.is_empty() { "/" } else { path }) =>
        {
            true
        }
        _ => route.matchers.iter().any(|own| is_narrower(own, matcher)),
    })
}

fn is_narrower(narrow: &Matcher, wide: &Matcher) -> bool {
    fn within<T>(narrow: &[T], wide: &[T], covers: impl Fn(&T, &T) -> bool) -> bool {
        narrow.len() * wide.len() <= MAX_COMPARISONS && narrow.iter().all(|n| wide.iter().any(|w| covers(w, n)))
    }
    let same_patterns = |narrow: &[Pattern], wide| within(narrow, wide, |w, n| w.as_str() == n.as_str());
    match (narrow, wide) {
        (Matcher::Ext(narrow), Matcher::Ext(wide)) => within(narrow, wide, |w, n| n.ends_with(w)),
        (Matcher::Methods(narrow), Matcher::Methods(wide)) => within(narrow, wide, |w, n| w == n),
        (Matcher::Client(narrow), Matcher::Client(wide)) => within(narrow, wide, |w, n| w.contains(n)),
        (Matcher::NotClient(narrow), Matcher::NotClient(wide)) => within(wide, narrow, |n, w| n.contains(w)),
        (Matcher::Exists(narrow), Matcher::Exists(wide)) => within(narrow, wide, |w, n| w.path == n.path),
        (Matcher::Not(_), Matcher::Not(_)) => narrow.to_string() == wide.to_string(),
        (Matcher::WholeQuery(narrow), Matcher::WholeQuery(wide)) | (Matcher::Regex(narrow), Matcher::Regex(wide)) => {
            same_patterns(narrow, wide)
        }
        (Matcher::Header(a, narrow), Matcher::Header(b, wide)) => {
            a.eq_ignore_ascii_case(b) && same_patterns(narrow, wide)
        }
        (Matcher::Query(a, narrow), Matcher::Query(b, wide)) => a == b && same_patterns(narrow, wide),
        _ => false,
    }
}
