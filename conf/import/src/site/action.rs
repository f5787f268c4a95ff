//! Moves an action into its site. It then takes the requests that no route does, and routes need not repeat it.

use super::{Section, Site, hoist, placeholders::uses_groups};
use crate::{
    matchers,
    route::GUARDS,
    table::{Item, Key, Table},
};

/// The keys that name an action, and the options that go with them.
const NAMES: [&str; 8] = ["root", "proxy", "php", "fastcgi", "uwsgi", "redirect", "respond", "status"];
const OPTIONS: [&str; 8] = [
    "try_files",
    "fallback",
    "front_controller",
    "entry_points",
    "php_index",
    "php_params",
    "fastcgi_params",
    "uwsgi_params",
];
/// The keys that a route with `try_next` does not inherit.
const IF_MISSING: [&str; 3] = ["fallback", "proxy", "front_controller"];
/// How many different actions of one site are tried.
const MAX_TRIED: usize = 8;
/// A reader expects the site to have the action of its last route, so any other must save more lines than this.
const PENALTY: usize = 1;

fn is_of_action(key: &Key) -> bool {
    NAMES.contains(&key.0) || OPTIONS.contains(&key.0)
}

/// Gives the site the action that makes it shortest, if any does.
pub(super) fn into_site(site: &mut Site) {
    // Without a route for all requests, the site's action would take those that now get 404.
    if !site.routes.last().is_some_and(|last| last.takes_rest) {
        return;
    }
    let mut actions = Vec::new();
    for action in site.routes.iter().rev().map(|route| action_of(&route.keys)) {
        if actions.len() < MAX_TRIED && !actions.contains(&action) && !action.0.values().any(uses_groups) {
            actions.push(action);
        }
    }
    let tried = actions.iter().enumerate().map(|(index, action)| {
        let site = with_action(site, action);
        (lines(&site) + if index == 0 { 0 } else { PENALTY }, site)
    });
    if let Some((_, best)) = tried.min_by_key(|it| it.0).filter(|best| best.0 < lines(site)) {
        *site = best;
    }
    site.routes.iter_mut().for_each(explain_if_bare);
}

/// Adds a comment to a route that has so few keys left that it would look like a mistake.
fn explain_if_bare(route: &mut Section) {
    let own: Vec<_> = route.keys.0.keys().map(|key| key.0).filter(|name| !matchers::KEYS.contains(name)).collect();
    let text = match own[..] {
        [] => "These requests get the site's own action, whatever the routes below say.",
        ["try_next"] | ["index", "try_next"] => "The site's file, if there is one. Other requests go on.",
        _ => return,
    };
    route.comments.push(text.into());
}

fn action_of(keys: &Table) -> Table {
    keys.only(&[NAMES, OPTIONS].concat())
}

fn lines(site: &Site) -> usize {
    site.routes.iter().chain([&site.own]).map(|section| section.keys.lines() + 1).sum()
}

fn with_action(site: &Site, action: &Table) -> Site {
    let mut site = site.clone();
    if let Some(last) = site.routes.pop_if(|last| action_of(&last.keys) == *action) {
        if can_dissolve(&last, &site) {
            site.own.keys.0.extend(last.keys.0);
            site.action_comments = last.comments;
        } else {
            site.routes.push(last);
        }
    }
    site.own.keys.0.extend(action.0.clone());
    // A refusal or a redirect stays in its route, where the reader looks for it.
    if action.has("root") || action.has_app() {
        site.routes.iter_mut().for_each(|route| inherit(&mut route.keys, action));
    }
    site
}

/// Whether the site can take all keys of its last route, with no effect on the other routes.
fn can_dissolve(last: &Section, rest: &Site) -> bool {
    let can_move = |key: &Key| {
        let is_hidden = !GUARDS.contains(&key.0) && rest.routes.iter().all(|route| hoist::is_immune(route, key));
        hoist::is_setting(key) && !rest.own.keys.0.contains_key(key) && (rest.routes.is_empty() || is_hidden)
    };
    last.problems.is_empty() && last.keys.0.keys().all(|key| is_of_action(key) || can_move(key))
}

/// Removes the keys that a route gets from its site's action, by the rules of `conf/src/load/snippets/action.rs`.
fn inherit(keys: &mut Table, action: &Table) {
    let (mut offered, mut own) = (action.clone(), action_of(keys));
    if keys.has("try_next") {
        IF_MISSING.iter().for_each(|name| offered.remove(name));
    }
    if offered.has("front_controller") && !own.has("front_controller") {
        own.set("front_controller", "/index.php");
    }
    // A table would be merged with the site's, and not replace it.
    let can_override = offered.0.iter().all(|(key, item)| !matches!(item, Item::Inline(_)) && own.0.contains_key(key));
    if can_override && own.only(&NAMES) == offered.only(&NAMES) {
        keys.0.extend(own.0);
        keys.0.retain(|key, item| offered.0.get(key) != Some(item));
    } else if own.has("php") && own.get("root") == action.get("root") {
        keys.remove("root");
    }
}
