//! Snippets for the routes that several sites repeat.

use super::numbered;
use crate::{
    matchers,
    site::{Document, Section, Site},
    table::Table,
};

/// A snippet of routes hides much of a site, so it must save at least this many lines.
const MIN_SAVING: usize = 8;

/// Moves the routes with which several sites begin. Turnpike puts a snippet's routes before the site's own.
pub(super) fn extract(document: &mut Document) {
    for index in 0..document.sites.len() {
        let is_free = |site: &Site| !site.routes.is_empty() && !site.own.keys.has("use");
        let Some(first) = Some(&document.sites[index]).filter(|site| is_free(site)).map(|site| site.routes[0].clone())
        else {
            continue;
        };
        let mut sites: Vec<_> =
            document.sites[index..].iter_mut().filter(|site| is_free(site) && site.routes[0] == first).collect();
        let shared = shared_routes(&sites).to_vec();
        let lines: usize = shared.iter().map(|route| route.keys.lines() + 1).sum();
        if (sites.len() - 1) * lines < sites.len() + MIN_SAVING {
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
