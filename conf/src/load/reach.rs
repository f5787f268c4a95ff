//! Finding routes that can never match. It may miss one, but it never blames a route that can.

use foldhash::HashMap;

use crate::{Matcher, Pattern, Route, read::Context};

/// How many routes with further conditions are remembered for one path. This keeps the check linear.
const MAX_CANDIDATES: usize = 32;

/// Lists are compared only if that takes no more steps than this.
const MAX_COMPARISONS: usize = 4096;

/// A set of paths.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Region<'a> {
    Exactly(&'a str),
    Under(&'a str),
}

/// Warns of each route of a site that no request can reach.
pub(super) fn check(context: &Context, routes: &[Route]) {
    let mut earlier: HashMap<Region, Vec<&Route>> = HashMap::default();
    for route in routes {
        let regions = regions(route);
        let taken_by = |&region: &Region| {
            let mut candidates = enclosing(region).filter_map(|outer| earlier.get(&outer)).flatten();
            candidates.find(|first| first.matchers.iter().all(|matcher| is_implied(matcher, route, region))).copied()
        };
        match regions.iter().map(taken_by).collect::<Option<Vec<_>>>().as_deref() {
            Some([]) => context.warn(route.origin, "this route can never match", "its `path` fails its other matchers"),
            Some([first, ..]) => {
                let place = context.sources.locate(first.origin);
                let hint = format!("the route at {place} takes its requests first; move this one above it");
                context.warn(route.origin, "this route can never match", hint);
            }
            None => {
                let takes_all = route.matchers.iter().all(|each| matches!(each, Matcher::Path(_) | Matcher::Prefix(_)));
                for region in regions {
                    let candidates = earlier.entry(region).or_default();
                    if takes_all {
                        candidates.clear();
                    }
                    if candidates.len() < MAX_CANDIDATES {
                        candidates.push(route);
                    }
                }
            }
        }
    }
}

/// Where the paths that a route matches lie.
fn regions(route: &Route) -> Vec<Region<'_>> {
    match route.matchers.as_slice() {
        [Matcher::Path(paths), others @ ..] => {
            let passes = |path: &&String| others.iter().all(|matcher| takes_path(matcher, path) != Some(false));
            paths.iter().filter(passes).map(|path| Region::Exactly(path)).collect()
        }
        [Matcher::Prefix(prefixes), ..] => prefixes.iter().map(|prefix| Region::Under(prefix)).collect(),
        _ => vec![Region::Under("")],
    }
}

/// A region, and all those that hold it.
fn enclosing(region: Region<'_>) -> impl Iterator<Item = Region<'_>> {
    let (Region::Exactly(path) | Region::Under(path)) = region;
    let parents = path.match_indices('/').map(|(slash, _)| Region::Under(&path[..slash]));
    parents.chain([Region::Under(path), region])
}

/// What a matcher says of a path, if the path is all that it looks at.
fn takes_path(matcher: &Matcher, path: &str) -> Option<bool> {
    let is_under =
        |prefix: &String| path.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
    match matcher {
        Matcher::Prefix(prefixes) => Some(prefixes.iter().any(is_under)),
        Matcher::Ext(exts) => Some(exts.iter().any(|ext| path.to_ascii_lowercase().ends_with(ext))),
        Matcher::Regex(patterns) => Some(patterns.iter().any(|regex| regex.is_match(path.as_bytes()))),
        _ => None,
    }
}

/// Whether a matcher of a route that was found by `region` holds for all that `route` matches there.
fn is_implied(matcher: &Matcher, route: &Route, region: Region) -> bool {
    match (matcher, region) {
        (Matcher::Path(_) | Matcher::Prefix(_), _) => true,
        (Matcher::Ext(_) | Matcher::Regex(_), Region::Exactly(path)) => takes_path(matcher, path) == Some(true),
        _ => route.matchers.iter().any(|own| is_narrower(own, matcher)),
    }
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
        (Matcher::Regex(narrow), Matcher::Regex(wide)) => same_patterns(narrow, wide),
        (Matcher::Header(a, narrow), Matcher::Header(b, wide)) => {
            a.eq_ignore_ascii_case(b) && same_patterns(narrow, wide)
        }
        (Matcher::Query(a, narrow), Matcher::Query(b, wide)) => a == b && same_patterns(narrow, wide),
        _ => false,
    }
}
