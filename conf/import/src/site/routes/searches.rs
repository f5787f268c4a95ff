//! Joins a route with `try_next` and the route that follows it into one, with `try_files` or `front_controller`.

use crate::{
    route::{MAX_CANDIDATES, Route, Rule},
    table::Item,
    value::{Part, Value},
};

/// Joins a rule with `try_next` and the one after it into one `try_files`, if they differ only in the files that they try.
pub(super) fn join(rules: &mut Vec<Rule>) {
    const SEARCH: [&str; 4] = ["try_files", "try_next", "rewrite", "index"];
    rules.dedup_by(|later, earlier| {
        let is_pair = earlier.route.keys.has("try_next")
            && earlier.conditions == later.conditions
            && earlier.route.equals_but_for(&later.route, &SEARCH);
        let lists = is_pair.then(|| tried_files(&earlier.route).zip(tried_files(&later.route))).flatten();
        let tried = lists.map(|(first, second)| [first, second].concat());
        let Some(tried) = tried.filter(|tried| tried.len() <= MAX_CANDIDATES) else { return false };
        earlier.route = later.route.clone();
        let keys = &mut earlier.route.keys;
        keys.remove("rewrite");
        keys.set("try_files", Item::List(tried));
        keys.set("index", false);
        true
    });
}

/// Returns the files that a route tries, in terms of the client's path, unless it takes directories or has an app.
fn tried_files(route: &Route) -> Option<Vec<Item>> {
    let (keys, only_path) = (&route.keys, [Value::path().into()]);
    let tried = match (keys.get("try_files")?.items(), keys.get("rewrite")) {
        (tried, None) => tried,
        (tried, Some(target)) if tried == only_path => target.items(),
        _ => return None,
    };
    let is_file = |item: &Item| {
        let Item::Template(path) = item else { return false };
        let is_plain = |part: &Part| matches!(part, Part::Text(text) if !text.contains(['?', '%']));
        let variables: Vec<_> = path.parts().iter().filter(|part| !is_plain(part)).collect();
        variables == [&Part::Tail(String::new())] && !path.ends_with("/")
    };
    (!route.has_app() && !keys.has("fallback") && tried.iter().all(is_file)).then(|| tried.to_vec())
}

/// Makes a script the `front_controller` of the `php` route that passes its missing paths on to that script.
pub(super) fn join_front_controllers(rules: &mut Vec<Rule>) {
    const FOR_SEARCH: [&str; 7] =
        ["try_next", "rewrite", "front_controller", "try_files", "index", "cache_control", "mime_types"];
    rules.dedup_by(|later, earlier| {
        let (own, next) = (&earlier.route.keys, &later.route.keys);
        let Some(Item::Template(target)) = next.get("rewrite") else { return false };
        let Some(script) = target.constant().filter(|path| path.ends_with(".php") && !path.contains(['?', '%'])) else {
            return false;
        };
        // A front controller may also be requested by its name, which `entry_points` or a hidden name would forbid.
        let is_pair = own.has("try_next")
            && own.has("php")
            && !["rewrite", "entry_points", "php_root"].iter().any(|name| own.has(name))
            && !["try_next", "try_files"].iter().any(|name| next.has(name))
            && !["/.", "upload"].iter().any(|part| script.to_ascii_lowercase().contains(part))
            && earlier.conditions == later.conditions
            && earlier.route.equals_but_for(&later.route, &FOR_SEARCH);
        if is_pair {
            let keys = &mut earlier.route.keys;
            ["try_next", "front_controller"].iter().for_each(|name| keys.remove(name));
            if script != "/index.php" {
                keys.set("front_controller", script);
            }
        }
        is_pair
    });
}
