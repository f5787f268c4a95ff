//! Orders the routes of snippets and of the site that uses them.

use foldhash::HashMap;

use crate::{
    document::{Data, Entry, Value},
    keys,
    load::guards::GUARD_KEYS,
};

/// Adds `later` routes to those of the snippets before them.
///
/// They go last, so that a snippet's guards come first, but before a route that takes every request. A route with the
/// same matchers as an earlier one replaces it.
pub(super) fn merge(routes: &mut Vec<Value>, later: Vec<Value>) {
    if routes.is_empty() {
        *routes = later;
        return;
    }
    let mut earlier: HashMap<_, _> = routes.iter().enumerate().map(|(at, route)| (matchers(route), at)).rev().collect();
    let end = earlier.get("").copied().unwrap_or(routes.len());
    // Each route gets a rank, so that one stable sort puts all in place.
    let mut ranked: Vec<_> = routes.drain(..).enumerate().map(|(at, route)| ((at, 1), route)).collect();
    for route in later {
        match earlier.remove(&matchers(&route)) {
            Some(at) if keeps_guards(&route, &ranked[at].1) => ranked[at].1 = route,
            // The guarded route stays behind the new one, where the loader reports that its guard would not hold.
            Some(at) => ranked.push(((at, 0), route)),
            None => ranked.push(((end, 0), route)),
        }
    }
    ranked.sort_by_key(|(rank, _)| *rank);
    routes.extend(ranked.into_iter().map(|(_, route)| route));
}

/// Formats a route's matchers in one order. The text is empty for a route that takes every request.
pub(super) fn matchers(route: &Value) -> String {
    let text = |entry: &Entry| match &entry.value.data {
        Data::List(items) if let [only] = &items[..] => format!("{} = {}\n", entry.key, only.data),
        other => format!("{} = {other}\n", entry.key),
    };
    // A route that may pass its request on neither ends the list nor competes with one that answers.
    let keys = keys::matchers().map(|key| key.name).chain(["try_next"]);
    let written = keys.filter_map(|key| entries(route).iter().find(|entry| entry.key == key));
    written.map(text).filter(|line| line != "prefix = \"/\"\n").collect()
}

/// Whether `new` sets each access rule that `old` sets, if only to `false`.
fn keeps_guards(new: &Value, old: &Value) -> bool {
    let sets = |route: &Value, key: &str| entries(route).iter().any(|entry| entry.key == key);
    GUARD_KEYS.iter().all(|key| !sets(old, key) || sets(new, key))
}

fn entries(route: &Value) -> &[Entry] {
    if let Data::Table(entries) = &route.data { entries } else { &[] }
}
