//! Moves the routes that several sites repeat, and the keys that several routes repeat, into snippets.

use super::{Document, Section, Site, hoist, matchers};
use crate::{
    route::GUARDS,
    table::{Item, Table},
};

/// How many routes are compared with each other to find what they share.
const MAX_COMPARED: usize = 48;
/// A snippet makes the reader look in two places, so it must save at least this many lines.
const MIN_SAVING: usize = 2;
/// The same for a snippet of routes, which hides more of a site.
const MIN_ROUTE_SAVING: usize = 8;
/// A snippet is named after the first of these keys that it has.
const KINDS: [(&str, &str); 5] =
    [("php", "php"), ("proxy", "app"), ("root", "files"), ("response_headers", "headers"), ("cache_control", "cached")];
/// What makes a route the one that it is, and so stays in it.
const OWN_KEYS: [&str; 7] = ["rewrite", "strip_prefix", "try_next", "redirect", "respond", "use", "access_log"];

pub(super) fn extract(document: &mut Document) {
    extract_routes(document);
    extract_keys(document);
}

/// Moves the routes with which several sites begin. Turnpike puts a snippet's routes before the site's own.
fn extract_routes(document: &mut Document) {
    for index in 0..document.sites.len() {
        let is_free = |site: &Site| !site.routes.is_empty() && !site.own.keys.has("use");
        let Some(first) = Some(&document.sites[index]).filter(|site| is_free(site)).map(|site| site.routes[0].clone())
        else {
            continue;
        };
        let mut sites: Vec<_> =
            document.sites[index..].iter_mut().filter(|site| is_free(site) && site.routes[0] == first).collect();
        let shared = shared_routes(&sites).to_vec();
        let lines: usize = shared.iter().map(|route| size(&route.keys) + 1).sum();
        if (sites.len() - 1) * lines < sites.len() + MIN_ROUTE_SAVING {
            continue;
        }
        let name = numbered("routes", document.route_snippets.len() + 1);
        for site in &mut sites {
            site.routes.drain(..shared.len());
            site.own.keys.set("use", &*name);
        }
        document.route_snippets.push((name, shared));
    }
}

/// Returns the first routes of these sites, as far as a snippet can hold them in their order.
fn shared_routes<'s>(sites: &'s [&mut Site]) -> &'s [Section] {
    let routes = &sites[0].routes[..];
    if sites.iter().all(|site| site.routes == routes) {
        return routes;
    }
    let is_shared =
        |(index, route): &(usize, &Section)| sites.iter().all(|site| site.routes.get(*index) == Some(route));
    let length = routes.iter().enumerate().take_while(is_shared).count();
    // A snippet's route with no matcher would go last, and a site's route with the same matchers would replace it.
    let matchers_of = |route: &Section| route.keys.only(&matchers::KEYS);
    let mut taken: Vec<_> = sites.iter().flat_map(|site| &site.routes[length..]).map(matchers_of).collect();
    taken.push(Table::default());
    let mut end = length;
    for index in (0..length).rev() {
        if taken.contains(&matchers_of(&routes[index])) {
            taken.extend(routes[index..end].iter().map(matchers_of));
            end = index;
        }
    }
    &routes[..end]
}

/// Moves the keys that routes share. A snippet may in turn use a later, smaller one.
fn extract_keys(document: &mut Document) {
    loop {
        let shared = document.route_snippets.iter_mut().flat_map(|snippet| &mut snippet.1);
        let routes = shared.chain(document.sites.iter_mut().flat_map(|site| &mut site.routes));
        let (names, snippets): (Vec<_>, Vec<_>) = document.snippets.iter_mut().map(|(name, keys)| (name, keys)).unzip();
        let mut tables: Vec<_> = snippets.into_iter().chain(routes.map(|route| &mut route.keys)).collect();
        let Some(snippet) = best(&tables) else { return };
        let kind = KINDS.iter().find(|(key, _)| snippet.has(key)).map_or("common", |kind| kind.1);
        let name = numbered(kind, names.iter().filter(|known| known.starts_with(kind)).count() + 1);
        for keys in tables.iter_mut().filter(|keys| contains(keys, &snippet)) {
            keys.0.retain(|key, _| !snippet.0.contains_key(key));
            let earlier = keys.get("use").map_or(&[][..], Item::items).to_vec();
            keys.set("use", Item::list(earlier.into_iter().chain([Item::from(&*name)])));
        }
        document.snippets.push((name, snippet));
    }
}

fn numbered(kind: &str, number: usize) -> String {
    if number == 1 { kind.to_owned() } else { format!("{kind}-{number}") }
}

/// Returns the keys whose move saves the most, among those that some two routes share.
fn best(routes: &[&mut Table]) -> Option<Table> {
    let compared = &routes[..routes.len().min(MAX_COMPARED)];
    let pairs = compared.iter().enumerate().flat_map(|(index, a)| compared[..index].iter().map(move |b| shared(a, b)));
    let saving = |snippet: &Table| {
        let (size, users) = (size(snippet), routes.iter().filter(|keys| contains(keys, snippet)).count());
        (users * size).saturating_sub(users + size + 1)
    };
    let mut candidates = Vec::new();
    pairs.for_each(|snippet| {
        candidates.extend((size(&snippet) > 1 && !candidates.contains(&snippet)).then_some(snippet))
    });
    candidates
        .into_iter()
        .map(|snippet| (saving(&snippet), snippet))
        .filter(|it| it.0 >= MIN_SAVING)
        .max_by_key(|it| it.0)
        .map(|it| it.1)
}

fn shared(a: &Table, b: &Table) -> Table {
    let is_own = |name| OWN_KEYS.contains(&name) || matchers::KEYS.contains(&name) || GUARDS.contains(&name);
    let common =
        a.0.iter().filter(|&(key, item)| !is_own(key.0) && b.0.get(key) == Some(item) && !hoist::uses_groups(item));
    Table(common.map(|(key, item)| (key.clone(), item.clone())).collect())
}

fn contains(keys: &Table, snippet: &Table) -> bool {
    snippet.0.iter().all(|(key, item)| keys.0.get(key) == Some(item))
}

/// Counts the lines of a table as it will be printed.
fn size(table: &Table) -> usize {
    table.to_string().lines().count()
}
