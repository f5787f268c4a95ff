//! Passes a site's own action on to its routes that have none, and to a last route that takes the remaining requests.

use super::{MAX_COPIED, Snippets, expand::add, routes};
use crate::{
    document::{Data, Entry, Value},
    load::action::{IF_MISSING, is_action},
    read::{Context, Node},
};

impl Snippets<'_> {
    /// `action` holds the site's keys that belong to an action, and `routes` its routes with their snippets filled in.
    /// The last route, if one is added, gets the position of the site.
    pub(super) fn pass_action_on(&self, site: Node, action: Vec<Entry>, routes: &mut Vec<Value>) {
        let context = site.context;
        let Some(origin) = action.first().map(|entry| entry.origin) else { return };
        let mut is_taken = false;
        for route in routes.iter_mut() {
            let Data::Table(own) = &mut route.data else { continue };
            let mut entries = inherited(context, &action, own);
            is_taken |= !entries.is_empty();
            self.copied.update(|count| count + entries.iter().map(|entry| size(&entry.value)).sum::<usize>());
            if self.copied.get() > MAX_COPIED {
                routes.clear();
                return context.error(origin, format!("routes may inherit {MAX_COPIED} values at most"), "");
            }
            own.drain(..).for_each(|entry| add(context, &mut entries, entry));
            *own = entries;
        }
        match routes.iter().find(|route| routes::matchers(route).is_empty()) {
            None => routes.push(Value { origin: site.origin, data: Data::Table(action) }),
            Some(_) if is_taken => {}
            Some(last) => {
                let hint = format!("the route at {} takes all that remain", context.sources.locate(last.origin));
                context.warn(origin, "no request reaches the site's own action", hint);
            }
        }
    }
}

/// Returns the keys of the site's action that a route takes: all if it has no action, and `root` if it has only `php`.
fn inherited(context: &Context, action: &[Entry], route: &[Entry]) -> Vec<Entry> {
    let nodes = || route.iter().map(|entry| context.node(&entry.key, &entry.value));
    let tries_next = nodes().any(|node| node.key == "try_next" && !node.is_false());
    let own: Vec<_> = nodes().filter(|&node| is_action(node)).map(|node| node.key).collect();
    let is_inherited = |entry: &&Entry| match own[..] {
        [] => !tries_next || !IF_MISSING.contains(&&*entry.key),
        ["php"] => entry.key == "root",
        _ => false,
    };
    action.iter().filter(is_inherited).cloned().collect()
}

/// Counts a value and those inside it.
fn size(value: &Value) -> usize {
    1 + match &value.data {
        Data::List(items) => items.iter().map(size).sum(),
        Data::Table(entries) => entries.iter().map(|entry| size(&entry.value)).sum(),
        _ => 0,
    }
}
