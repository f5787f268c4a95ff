//! Moves keys that several routes repeat into snippets.

use super::{Document, hoist, matchers};
use crate::{
    route::GUARDS,
    table::{Item, Table},
};

/// How many routes are compared with each other to find what they share.
const MAX_COMPARED: usize = 48;
/// A snippet makes the reader look in two places, so it must save at least this many lines.
const MIN_SAVING: usize = 2;
/// What makes a route the one that it is, and so stays in it.
const OWN_KEYS: [&str; 7] = ["rewrite", "strip_prefix", "try_next", "redirect", "respond", "use", "access_log"];

pub(super) fn extract(document: &mut Document) {
    let mut routes: Vec<_> =
        document.sites.iter_mut().flat_map(|site| &mut site.routes).map(|it| &mut it.keys).collect();
    while let Some(snippet) = best(&routes) {
        let kind = [("php", "php"), ("proxy", "app"), ("root", "files"), ("response_headers", "headers")];
        let kind = kind.iter().find(|(key, _)| snippet.has(key)).map_or("common", |kind| kind.1);
        let number = document.snippets.iter().filter(|known| known.0.starts_with(kind)).count() + 1;
        let name = if number == 1 { kind.to_owned() } else { format!("{kind}-{number}") };
        for keys in routes.iter_mut().filter(|keys| contains(keys, &snippet)) {
            keys.0.retain(|key, _| !snippet.0.contains_key(key));
            let earlier = keys.get("use").map_or(&[][..], Item::items).to_vec();
            keys.set("use", Item::list(earlier.into_iter().chain([Item::from(&*name)])));
        }
        document.snippets.push((name, snippet));
    }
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
