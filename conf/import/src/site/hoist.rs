//! Lifts the settings that routes share into their site, and those that sites share into `[defaults]`.

use std::collections::BTreeSet;

use super::{Document, Section, Site, placeholders::uses_groups, routes::skips_errors};
use crate::{
    route::GUARDS,
    table::{Item, Key, Table},
};

/// The settings that affect the routes with an app, those with a `root`, and all routes.
const FOR_APPS: &[&str] = &[
    "request_headers",
    "buffer_request",
    "buffer_response",
    "rewrite_location",
    "rewrite_cookie",
    "cache",
    "accel_redirect",
    "intercept_errors",
    "php_root",
];
const FOR_ROOTS: &[&str] = &["listing", "symlinks", "precompressed"];
const FOR_ALL: &[&str] = &["response_headers", "access_log", "error_log"];
/// The settings that an inner table can turn off with `false`, which is their default.
const OFF_BY_DEFAULT: &[&str] = &[
    "allow",
    "basic_auth",
    "forward_auth",
    "rate_limit",
    "concurrency_limit",
    "cache",
    "compress",
    "listing",
    "error_pages",
    "max_rate",
];

/// Whether a key may stand in a site or in `[defaults]`, from where routes inherit it.
pub(super) fn is_setting(key: &Key) -> bool {
    affects(key, &Section::default()).is_some()
}

/// Returns whether a setting affects a route, or `None` if the key is no setting.
fn affects(key: &Key, route: &Section) -> Option<bool> {
    let (keys, has_app) = (&route.keys, route.keys.has_app());
    Some(match (key.0, &*key.1) {
        ("timeouts", "body" | "send") | ("compress" | "max_rate" | "max_rate_after", _) => has_app || keys.has("root"),
        ("timeouts", _) => has_app,
        ("max_body", _) => has_app || keys.has("try_next"),
        ("index", _) => route.reads_index,
        ("log_format", _) => keys.get("access_log") != Some(&false.into()),
        ("error_pages", _) => !keys.has("redirect"),
        ("allow" | "deny", _) => keys.get("respond") != Some(&403.into()),
        ("cache_control" | "mime_types", _) => route.sends_files,
        (name, _) if FOR_APPS.contains(&name) => has_app,
        (name, _) if FOR_ROOTS.contains(&name) => keys.has("root"),
        // A route that stands in for something untranslated has no settings to keep.
        (name, _) if FOR_ALL.contains(&name) => route.problems.is_empty() || keys.refusal() != Some(403),
        (name, _) if GUARDS.contains(&name) => true,
        _ => return None,
    })
}

/// Whether a route would stay as it is if its site got this setting.
pub(super) fn is_immune(route: &Section, key: &Key) -> bool {
    match route.keys.0.get(key) {
        Some(own) => !merges(key, own),
        None => affects(key, route) == Some(false),
    }
}

/// Tables merge and `deny` lists add up, so an inner value would inherit parts of an outer one.
fn merges(key: &Key, value: &Item) -> bool {
    key.0 == "deny" || matches!(value, Item::Inline(_)) && key.0 != "response_headers"
}

/// Moves the settings and problems that routes share into their site.
pub(super) fn into_site(site: &mut Site) {
    let keys: BTreeSet<_> = site.routes.iter().flat_map(|route| route.keys.0.keys().cloned()).collect();
    for key in keys.iter().filter(|key| is_setting(key)) {
        let (is_header, values) = (key.0 == "response_headers", site.routes.iter().filter_map(|it| it.keys.0.get(key)));
        // A header that is only removed can come only from an app.
        let needs_app = is_header && values.clone().all(|value| *value == false.into());
        let needs_success = is_header && values.clone().all(skips_errors);
        let is_affected = |route: &&mut Section| {
            let is_idle = needs_app && !route.keys.has_app() || needs_success && route.keys.refusal().is_some();
            !is_idle && (route.keys.0.contains_key(key) || affects(key, route) == Some(true))
        };
        lift(
            key,
            site.routes.iter_mut().filter(is_affected).map(|route| &mut route.keys).collect(),
            &mut site.own.keys,
        );
    }
    lift_problems(site);
}

/// A problem that all routes have is the site's. Any other is shown at its first route, and at each that it closes.
fn lift_problems(site: &mut Site) {
    let Some((first, others)) = site.routes.split_first() else { return };
    let shared = first.problems.iter().filter(|&problem| others.iter().all(|route| route.problems.contains(problem)));
    site.own.problems.extend(shared.filter(|_| !others.is_empty()).cloned());
    site.own.problems.sort();
    site.own.problems.dedup();
    let mut shown = site.own.problems.clone();
    for Section { problems, .. } in &mut site.routes {
        problems.retain(|problem| !shown.contains(problem));
        shown.extend(problems.iter().filter(|problem| !problem.is_guard).cloned());
    }
}

/// Moves the settings that all sites have into `[defaults]`. Guards stay with their sites.
pub(super) fn into_defaults(document: &mut Document) {
    // The settings of a lone route are its site's.
    fn settings(site: &mut Site) -> &mut Table {
        if let [only] = &mut site.routes[..] { &mut only.keys } else { &mut site.own.keys }
    }
    let keys: BTreeSet<_> = document.sites.iter_mut().flat_map(|site| settings(site).0.keys().cloned()).collect();
    for key in keys.iter().filter(|key| is_setting(key) && !GUARDS.contains(&key.0)) {
        let is_affected = |site: &&mut Site| site.routes.iter().any(|route| affects(key, route) == Some(true));
        let tables = document
            .sites
            .iter_mut()
            .filter_map(|site| (settings(site).0.contains_key(key) || is_affected(&site)).then(|| settings(site)));
        let tables: Vec<_> = tables.collect();
        if tables.len() > 1 && tables.iter().all(|table| table.0.contains_key(key)) {
            lift(key, tables, &mut document.defaults);
        }
    }
}

/// Moves the logs of a lone route to its site, where a reader looks for them and where new routes inherit them.
pub(super) fn logs_of_lone_route(site: &mut Site) {
    if let [only] = &mut site.routes[..] {
        let logs = only.keys.0.extract_if(.., |key, _| matches!(key.0, "access_log" | "error_log" | "log_format"));
        site.own.keys.0.extend(logs);
    }
}

/// Moves the most common value of a key to the outer table, if that saves lines and the other tables can override it.
fn lift(key: &Key, mut tables: Vec<&mut Table>, outer: &mut Table) {
    let values: Vec<_> = tables.iter().map(|table| table.0.get(key)).collect();
    let count = |wanted: Option<&Item>| values.iter().filter(|&&value| value == wanted).count();
    let mut distinct = Vec::new();
    values.iter().flatten().take(64).for_each(|&value| distinct.extend((!distinct.contains(&value)).then_some(value)));
    let Some(common) = distinct.into_iter().rev().max_by_key(|&value| count(Some(value))).cloned() else { return };
    let (same, missing) = (count(Some(&common)), count(None));
    let has_others = same + missing < values.len();
    let must_stay = uses_groups(&common) || has_others && merges(key, &common) || missing > 0 && reset(key).is_none();
    if must_stay || same <= missing + 1 || common == false.into() && OFF_BY_DEFAULT.contains(&key.0) {
        return;
    }
    for table in &mut tables {
        match table.0.get(key) {
            Some(value) if *value == common => table.0.remove(key),
            Some(_) => None,
            None => reset(key).and_then(|value| table.0.insert(key.clone(), value)),
        };
    }
    outer.0.insert(key.clone(), common);
}

/// Returns the value with which a route undoes a setting of its site.
fn reset(key: &Key) -> Option<Item> {
    match (key.0, &*key.1) {
        ("timeouts", "connect") => Some("5s".into()),
        ("timeouts", "body" | "send" | "upstream") => Some("1m".into()),
        ("timeouts", "tunnel") => Some("1h".into()),
        ("response_headers", name) => {
            let is_single = ["Content-Type", "Location"].iter().any(|single| single.eq_ignore_ascii_case(name));
            (!is_single).then(|| Item::inline([("add", Some(Item::List(Vec::new())))]))
        }
        (name, _) => OFF_BY_DEFAULT.contains(&name).then_some(false.into()),
    }
}

/// Removes the settings that say what is inherited anyway, from an outer table or from Turnpike's defaults.
pub(super) fn drop_defaults(document: &mut Document) {
    let mut built_in = Table::default();
    built_in.set("max_body", "100MiB");
    built_in.set("index", "index.html");
    built_in.set("access_log", "stdout");
    built_in.set("error_log", "stderr");
    for (setting, key) in [("access_log", "access"), ("error_log", "error")] {
        document.log.get(key).inspect(|&place| built_in.set(setting, place.clone()));
    }
    let prune = |inner: &mut Table, outer: &Table| {
        inner.0.retain(|key, item| outer.0.get(key) != Some(item) || GUARDS.contains(&key.0) || !is_setting(key));
        Table(outer.0.clone().into_iter().chain(inner.0.clone()).collect())
    };
    let defaults = prune(&mut document.defaults, &built_in);
    for site in &mut document.sites {
        let inherited = prune(&mut site.own.keys, &defaults);
        site.routes.iter_mut().for_each(|route| _ = prune(&mut route.keys, &inherited));
    }
}
