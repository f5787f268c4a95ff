//! Moves what several sites or routes repeat into snippets.

mod routes;

use super::{Document, hoist::is_setting, placeholders::uses_groups};
use crate::{
    route::GUARDS,
    table::{Item, Key, Table},
};

/// How many tables are compared with each other to find what they share.
const MAX_COMPARED: usize = 48;
/// A snippet makes the reader look in two places, so it must save at least this many lines.
const MIN_SAVING: usize = 2;
/// The keys other than settings that routes may share, and those that sites may.
const OF_ROUTES: [&str; 5] = ["root", "php", "proxy", "front_controller", "php_params"];
const OF_SITES: [&str; 4] = ["listen", "listen_tls", "tls", "https_redirect"];
/// A snippet for routes is named after the first of these keys that it has.
const KINDS: [(&str, &str); 7] = [
    ("ext", "file-types"),
    ("php", "php"),
    ("proxy", "app"),
    ("front_controller", "scripts"),
    ("cache_control", "cached"),
    ("max_rate", "throttled"),
    ("root", "files"),
];

pub(super) fn extract(document: &mut Document) {
    routes::extract(document);
    let (mut sites, mut routes) = (Vec::new(), Vec::new());
    routes.extend(document.route_snippets.iter_mut().flat_map(|snippet| &mut snippet.1).map(|route| &mut route.keys));
    for site in document.sites.iter_mut().filter(|site| !site.is_stream) {
        sites.push(&mut site.own.keys);
        routes.extend(site.routes.iter_mut().map(|route| &mut route.keys));
    }
    let of_sites = extract_keys(&mut sites, |a, b| vec![shared(a, b, &[&OF_SITES[..], &OF_ROUTES].concat())]);
    let of_routes = extract_keys(&mut routes, |a, b| {
        let all = shared(a, b, &OF_ROUTES);
        // Of the matchers, only a long list of extensions moves, and into a snippet of its own.
        vec![shared(a, b, &["ext"]).only(&["ext"]), all.only(&["response_headers"]), all]
    });
    document.snippets = name(of_sites, &mut sites, |_| "site".into());
    document.snippets.extend(name(of_routes, &mut routes, kind));
}

/// Moves shared keys out of the tables, the greatest saving first. A snippet may in turn use a later, smaller one. Until
/// the snippets have names, `use` holds their indices.
fn extract_keys(users: &mut [&mut Table], candidates: impl Fn(&Table, &Table) -> Vec<Table>) -> Vec<Table> {
    let (mut snippets, users_count) = (Vec::new(), users.len());
    loop {
        let index = Item::Number(snippets.len() as u64);
        let mut tables: Vec<_> = snippets.iter_mut().chain(users.iter_mut().map(|keys| &mut **keys)).collect();
        let Some(snippet) = best(&tables, &candidates) else {
            let count = tables.len() - users_count;
            (0..count).for_each(|index| dissolve_if_bare(index, &mut tables));
            return snippets;
        };
        for keys in tables.iter_mut().filter(|keys| contains(keys, &snippet)) {
            keys.0.retain(|key, _| !snippet.0.contains_key(key));
            let earlier = keys.get("use").map_or(&[][..], Item::items).to_vec();
            keys.set("use", Item::list(earlier.into_iter().chain([index.clone()])));
        }
        snippets.push(snippet);
    }
}

/// Empties the snippet at `index` if all its keys have gone to later ones, and has its users name those.
fn dissolve_if_bare(index: usize, tables: &mut [&mut Table]) {
    let Some(inner) = tables[index].get("use").filter(|_| tables[index].0.len() == 1).cloned() else { return };
    tables[index].remove("use");
    for keys in tables {
        let Some(used) = keys.get("use") else { continue };
        let replace = |item| if item == &Item::Number(index as u64) { inner.items() } else { Item::items(item) };
        let list = Item::list(used.items().iter().flat_map(replace).cloned());
        keys.set("use", list);
    }
}

/// Returns the keys whose move saves the most, among those that some two tables share.
fn best(tables: &[&mut Table], candidates: impl Fn(&Table, &Table) -> Vec<Table>) -> Option<Table> {
    let compared = &tables[..tables.len().min(MAX_COMPARED)];
    let pairs = compared.iter().enumerate().flat_map(|(index, a)| compared[..index].iter().map(move |b| (a, b)));
    let mut distinct = Vec::new();
    for snippet in pairs.flat_map(|(a, b)| candidates(a, b)) {
        distinct.extend((!distinct.contains(&snippet) && snippet.lines() > 1).then_some(snippet));
    }
    let saving = |snippet: &Table| {
        let (size, users) = (snippet.lines(), tables.iter().filter(|keys| contains(keys, snippet)));
        (users.count() * (size - 1)).saturating_sub(size + 1)
    };
    let savings = distinct.into_iter().map(|snippet| (saving(&snippet), snippet));
    savings.filter(|it| it.0 >= MIN_SAVING).max_by_key(|it| it.0).map(|it| it.1)
}

/// Returns the settings that two tables share, and the keys with these names. Guards stay where they can be seen.
fn shared(a: &Table, b: &Table, names: &[&str]) -> Table {
    let can_move = |key: &Key| names.contains(&key.0) || is_setting(key) && !GUARDS.contains(&key.0);
    // `tls` and `php_params` are replaced as a whole, while the tables among the settings merge key by key.
    let is_whole = |key: &Key| is_setting(key) || a.only(&[key.0]) == b.only(&[key.0]);
    let is_shared = |key, item| b.0.get(key) == Some(item) && can_move(key) && is_whole(key) && !uses_groups(item);
    Table(
        a.0.iter().filter(|&(key, item)| is_shared(key, item)).map(|(key, item)| (key.clone(), item.clone())).collect(),
    )
}

fn contains(keys: &Table, snippet: &Table) -> bool {
    snippet.0.iter().all(|(key, item)| {
        keys.0.get(key) == Some(item) && (is_setting(key) || keys.only(&[key.0]) == snippet.only(&[key.0]))
    })
}

/// Names the snippets, and returns them with each before those that use it.
fn name(mut snippets: Vec<Table>, users: &mut [&mut Table], kind: impl Fn(&Table) -> String) -> Vec<(String, Table)> {
    let kinds: Vec<_> =
        snippets.iter().map(|keys| if keys.0.is_empty() { String::new() } else { kind(keys) }).collect();
    let name = |(index, kind): (usize, &String)| numbered(kind, kinds[index..].iter().filter(|it| *it == kind).count());
    let names: Vec<_> = kinds.iter().enumerate().map(name).collect();
    let tables = snippets.iter_mut().chain(users.iter_mut().map(|keys| &mut **keys));
    for used in tables.filter_map(|keys| keys.0.get_mut(&("use", String::new()))) {
        used.visit(&mut |item| {
            if let Item::Number(index) = item {
                *item = names[*index as usize].clone().into();
            }
        });
    }
    names.into_iter().zip(snippets).filter(|snippet| !snippet.1.0.is_empty()).rev().collect()
}

/// Says what a snippet for routes is.
fn kind(keys: &Table) -> String {
    let headers: Vec<_> = keys.only(&["response_headers"]).0.into_keys().map(|key| key.1.to_lowercase()).collect();
    match (KINDS.iter().find(|(key, _)| keys.has(key)), &headers[..]) {
        (Some((_, name)), _) => name,
        (None, []) => "settings",
        (None, [only]) if only == "content-security-policy" => "csp",
        (None, all) if all.iter().all(|name| name.starts_with("access-control-")) => "cors",
        (None, all) if all.iter().any(|name| name == "access-control-max-age") => "preflight",
        (None, all) if all.iter().all(|name| name.starts_with("cross-origin-")) => "cross-origin",
        (None, [only]) if only.chars().all(|each| each.is_ascii_alphanumeric() || each == '-') => only,
        (None, _) => "headers",
    }
    .to_owned()
}

fn numbered(kind: &str, number: usize) -> String {
    if number == 1 { kind.to_owned() } else { format!("{kind}-{number}") }
}
