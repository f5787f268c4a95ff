//! Makes one route of a route for files and the route that nginx jumps to from there.

use super::{GUARDS, Route, Rule};
use crate::{
    condition::{Condition, Facts},
    pattern::Pattern,
    table::Item,
    value::Value,
};

/// The keys that only a route's files use, so that they can stay beside those of an app.
const FILE_KEYS: [&str; 9] =
    ["root", "try_files", "index", "listing", "cache_control", "mime_types", "precompressed", "symlinks", "access_log"];

pub(super) fn may_name_script(facts: &Facts) -> bool {
    facts.allows(&[Condition::path(Pattern::builtin(r"\.php$"))])
}

/// Returns one route that serves the files of `own`, and does what `next` does for missing ones.
pub(super) fn merge(own: &Rule, next: &Route) -> Option<Route> {
    let keys = &own.route.keys;
    if next.keys.has("try_next")
        || next.keys.has("fastcgi")
        || next.keys.has("uwsgi")
        || next.keys.has("fallback")
        || next.keys.has("proxy") && next.keys.has("root")
    {
        return None;
    }
    let target = match next.keys.get("rewrite") {
        Some(Item::Template(target)) => target.constant().filter(|path| !path.contains('?') && !path.ends_with('/')),
        _ => None,
    };
    let mut route = join(&own.route, next)?;
    if next.keys.has("proxy") {
        return (!keys.has("php") && keys.get("rewrite") == next.keys.get("rewrite")).then_some(route);
    }
    let target = target?;
    if next.keys.has("php") {
        // An index script may get other variables than the front controller does.
        if keys.has("php") && keys.only(&["php_params"]) != next.keys.only(&["php_params"]) {
            return None;
        }
        route.keys.remove("front_controller");
        if target != "/index.php" {
            route.keys.set("front_controller", target.ends_with(".php").then_some(target)?);
        }
        if keys.get("entry_points").is_none() && !keys.has("php") && may_name_script(&own.facts) {
            // nginx runs no other script here.
            route.keys.set("entry_points", target);
        }
        return Some(route);
    }
    // Turnpike sends a fallback with `no-cache`, so that a new release of the app reaches clients.
    let is_cached = next.keys.get("cache_control").is_some_and(|value| *value != "no-cache".into());
    let is_plain = next.keys.get("try_files").is_none_or(|tried| tried.items()[0] == Value::path().into());
    route.keys.set("fallback", target);
    (!keys.has("php") && !is_cached && is_plain && next.keys.has("root")).then_some(route)
}

/// Returns a route with the files of one route and the other's app, unless they differ in what applies to both.
pub(super) fn join(files: &Route, other: &Route) -> Option<Route> {
    let shared = |route: &Route| route.keys.only(&[&GUARDS[..], &["response_headers", "max_rate"]].concat());
    let (mut own, mut others) = (shared(files), shared(other));
    // Hiding a header of the app's does no harm to a file, and nor does a type for files of unknown type to an app.
    others.0.retain(|key, item| *item != false.into() || own.0.contains_key(key));
    own.0.retain(|key, item| key.1 != "Content-Type" || item.field("types").is_none());
    let agree =
        |name| [files, other].iter().any(|route| !route.keys.has(name)) || files.keys.get(name) == other.keys.get(name);
    if own != others || !agree("root") || !agree("php") {
        return None;
    }
    let mut route = if other.has_app() { other.clone() } else { files.clone() };
    FILE_KEYS.iter().chain(&["rewrite", "entry_points"]).for_each(|name| route.keys.remove(name));
    route.keys.0.extend(files.keys.only(&[&FILE_KEYS[..], &["rewrite", "entry_points"]].concat()).0);
    // By default, `php` also runs a directory's index.php where nginx's `index` does not list it.
    let takes_directories = |names: &Item| *names != false.into() || !route.keys.has("try_files");
    let lacks_script = |names: &Item| takes_directories(names) && !names.items().contains(&"index.php".into());
    if route.keys.has("php") && route.keys.get("index").is_some_and(lacks_script) {
        route.keys.set("php_index", false);
    }
    route.problems = [&files.problems[..], &other.problems].concat();
    route.problems.sort();
    route.problems.dedup();
    Some(route)
}
