//! Lifts the settings that routes share into their site, and those that sites share into `[defaults]`.

use std::collections::BTreeSet;

use super::{Document, Section, Site};
use crate::{
    route::GUARDS,
    table::{Item, Key, Table},
};

const FOR_APPS: &str = "request_headers buffer_request buffer_response rewrite_location rewrite_cookie cache accel_redirect intercept_errors php_root";
const FOR_FILES: &str = "listing cache_control mime_types symlinks precompressed";
const FOR_ALL: &str = "response_headers access_log error_log";
/// The settings that an inner table can turn off with `false`, which is their default.
const OFF_BY_DEFAULT: &str =
    "allow basic_auth forward_auth rate_limit concurrency_limit cache compress listing error_pages";

fn is_listed(names: &str, name: &str) -> bool {
    names.split(' ').any(|listed| listed == name)
}

pub(super) fn has_app(route: &Table) -> bool {
    route.has("proxy") || route.has("php")
}

/// Returns whether a setting affects a route, or `None` if the key is no setting.
fn affects(key: &Key, route: &Table) -> Option<bool> {
    let (has_app, has_files) = (has_app(route), route.has("root"));
    Some(match (key.0, &*key.1) {
        ("timeouts", "body" | "send") | ("compress" | "max_rate" | "max_rate_after", _) => has_app || has_files,
        ("timeouts", _) => has_app,
        ("max_body", _) => has_app || route.has("try_next"),
        ("index", _) => route.has("index"),
        ("log_format", _) => route.get("access_log") != Some(&false.into()),
        ("error_pages", _) => !route.has("redirect"),
        ("allow" | "deny", _) => route.get("respond") != Some(&403.into()),
        (name, _) if is_listed(FOR_APPS, name) => has_app,
        (name, _) if is_listed(FOR_FILES, name) => has_files,
        (name, _) if is_listed(FOR_ALL, name) || GUARDS.contains(&name) => true,
        _ => return None,
    })
}

pub(super) fn into_site(site: &mut Site) {
    let keys: BTreeSet<_> = site.routes.iter().flat_map(|route| route.keys.0.keys().cloned()).collect();
    if site.routes.len() > 1 {
        for key in keys.iter().filter(|key| affects(key, &Table::default()).is_some()) {
            // A header that is only removed can come only from an app.
            let mut values = site.routes.iter().filter_map(|route| route.keys.0.get(key));
            let is_removal = key.0 == "response_headers" && values.all(|value| *value == false.into());
            let affected =
                site.routes.iter_mut().map(|route| &mut route.keys).filter(|keys| !is_removal || has_app(keys));
            let affected: Vec<_> =
                affected.filter(|keys| keys.0.contains_key(key) || affects(key, keys) == Some(true)).collect();
            lift(key, affected, &mut site.own.keys);
        }
    }
    // A problem that all routes have is the site's. Any other is shown at its first route, and at each that it closes.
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

pub(super) fn into_defaults(document: &mut Document) {
    // The settings of a lone route are its site's.
    fn settings(site: &mut Site) -> &mut Table {
        if let [only] = &mut site.routes[..] { &mut only.keys } else { &mut site.own.keys }
    }
    let keys: BTreeSet<_> = document.sites.iter_mut().flat_map(|site| settings(site).0.keys().cloned()).collect();
    for key in keys.iter().filter(|key| affects(key, &Table::default()).is_some() && !GUARDS.contains(&key.0)) {
        let is_affected = |site: &&mut Site| site.routes.iter().any(|route| affects(key, &route.keys) == Some(true));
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

/// Moves the most common value of a key to the outer table, if that saves lines and the other tables can override it.
fn lift(key: &Key, mut tables: Vec<&mut Table>, outer: &mut Table) {
    let values: Vec<_> = tables.iter().map(|table| table.0.get(key)).collect();
    let count = |wanted: Option<&Item>| values.iter().filter(|&&value| value == wanted).count();
    let mut distinct = Vec::new();
    values.iter().flatten().take(64).for_each(|&value| distinct.extend((!distinct.contains(&value)).then_some(value)));
    let Some(common) = distinct.into_iter().rev().max_by_key(|&value| count(Some(value))).cloned() else { return };
    let (same, missing) = (count(Some(&common)), count(None));
    let has_others = same + missing < values.len();
    // Tables merge and `deny` lists add up, so an inner one would inherit parts of the outer one.
    let merges = key.0 == "deny" || matches!(common, Item::Inline(_)) && key.0 != "response_headers";
    let must_stay = uses_groups(&common) || has_others && merges || missing > 0 && !is_listed(OFF_BY_DEFAULT, key.0);
    if must_stay || same <= missing + 1 || common == false.into() && is_listed(OFF_BY_DEFAULT, key.0) {
        return;
    }
    for table in &mut tables {
        match table.0.get(key) {
            Some(value) if *value == common => table.0.remove(key),
            Some(_) => None,
            None => table.0.insert(key.clone(), false.into()),
        };
    }
    outer.0.insert(key.clone(), common);
}

/// Whether a value has a placeholder for a group, which only a route can fill.
pub(super) fn uses_groups(item: &Item) -> bool {
    let mut is_found = false;
    item.clone().visit(&mut |item| {
        is_found |= matches!(item, Item::Text(text) if (1..=9).any(|number| text.contains(&format!("{{{number}}}"))));
    });
    is_found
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
        inner.0.retain(|key, item| {
            outer.0.get(key) != Some(item) || GUARDS.contains(&key.0) || affects(key, outer).is_none()
        });
        Table(outer.0.clone().into_iter().chain(inner.0.clone()).collect())
    };
    let defaults = prune(&mut document.defaults, &built_in);
    for site in &mut document.sites {
        let inherited = prune(&mut site.own.keys, &defaults);
        site.routes.iter_mut().for_each(|route| _ = prune(&mut route.keys, &inherited));
    }
}
