//! Copies the keys of snippets into the sites and routes that use them.

use super::{MAX_COPIED, Snippet, Snippets, routes};
use crate::{
    document::{Data, Entry, Value},
    keys::{self, Table},
    read::{Context, Node},
    source::Origin,
};

impl Snippets<'_> {
    /// Returns the site with all snippets filled in and its action moved to routes, or `None` if it has neither.
    pub fn expand_site(&self, site: Node) -> Option<Value> {
        let mut own_routes = child(site, "route").into_iter().flat_map(Node::items);
        let has_action = children(site).any(|node| keys::is_of_action(node.key));
        if !has_action && child(site, "use").is_none() && !own_routes.any(|route| child(route, "use").is_some()) {
            return None;
        }
        let (mut entries, mut all_routes) = (Vec::new(), Vec::new());
        let inherited = self.inherited(site, &keys::SITE).unwrap_or_default();
        for entry in inherited.into_iter().chain(own_entries(site)) {
            if entry.key == "route" {
                let list = site.context.node("route", &entry.value).items();
                routes::merge(&mut all_routes, list.filter_map(|route| self.expand_route(route)).collect());
            } else {
                add(site.context, &mut entries, entry);
            }
        }
        let action = entries.extract_if(.., |entry| keys::is_of_action(&entry.key)).collect();
        self.pass_action_on(site, action, &mut all_routes);
        let value = Value { origin: site.origin, data: Data::List(all_routes) };
        entries.push(Entry { key: "route".into(), origin: site.origin, value });
        Some(Value { origin: site.origin, data: Data::Table(entries) })
    }

    /// Returns a copy of the route with its snippets filled in, or `None` after an error.
    fn expand_route(&self, route: Node) -> Option<Value> {
        if !route.is_table() {
            return Some(Value { origin: route.origin, data: route.data.clone() });
        }
        let mut entries = Vec::new();
        for entry in self.inherited(route, &keys::ROUTE)?.into_iter().chain(own_entries(route)) {
            add(route.context, &mut entries, entry);
        }
        Some(Value { origin: route.origin, data: Data::Table(entries) })
    }

    /// Copies the entries of the snippets that `user` uses. Reports those that its `table` does not take.
    fn inherited(&self, user: Node, table: &Table) -> Option<Vec<Entry>> {
        let Some(names) = child(user, "use") else { return Some(Vec::new()) };
        let mut entries = Vec::new();
        for (snippet, used_at) in self.used_by(names)? {
            for node in snippet.fields.iter().filter(|node| node.key != "use") {
                if table.key(node.key).is_none() {
                    return misplaced(snippet, node, used_at, table);
                }
                if self.copied.get() > MAX_COPIED {
                    return None;
                }
                let mut entry = to_entry(node);
                entry.origin = entry.origin.used_at(used_at);
                self.mark(&mut entry.value, used_at);
                entries.push(entry);
                if self.copied.get() > MAX_COPIED {
                    return names.reject(format!("snippets may expand to {MAX_COPIED} values at most"), "");
                }
            }
        }
        Some(entries)
    }

    /// Notes in each position of a copy where its snippet was used, so that a message can point at both places.
    fn mark(&self, value: &mut Value, used_at: Origin) {
        self.copied.update(|count| count + 1);
        value.origin = value.origin.used_at(used_at);
        match &mut value.data {
            Data::List(items) => items.iter_mut().for_each(|item| self.mark(item, used_at)),
            Data::Table(entries) => entries.iter_mut().for_each(|entry| {
                entry.origin = entry.origin.used_at(used_at);
                self.mark(&mut entry.value, used_at);
            }),
            _ => {}
        }
    }
}

/// Adds an entry after those that it may override. A setting may then stand twice, and the loader applies both in turn,
/// by the rules of inheritance. Any other table is merged by key, and any other value is replaced.
pub(super) fn add(context: &Context, entries: &mut Vec<Entry>, entry: Entry) {
    let is_setting = keys::SETTINGS.key(&entry.key).is_some();
    let Some(old) = entries.iter_mut().find(|old| !is_setting && old.key == entry.key) else {
        return entries.push(entry);
    };
    match (&mut old.value.data, &entry.value.data) {
        (Data::Table(merged), Data::Table(new)) => {
            merged.retain(|old| new.iter().all(|new| new.key != old.key));
            merged.extend(new.iter().cloned());
        }
        (Data::Table(tls), _) if entry.key == "tls" && tls.iter().any(|old| old.key == "client_ca") => {
            let hint = format!("write `tls` as a table, to merge it with {}", context.sources.locate(old.origin));
            context.error(entry.value.origin, "this would drop the `tls.client_ca` of a snippet", hint);
        }
        _ => *old = entry,
    }
}

fn misplaced<T>(snippet: &Snippet, node: Node, used_at: Origin, table: &Table) -> Option<T> {
    let hint = match keys::SITE.key(node.key) {
        Some(_) => "use this snippet in a [[site]], above the site's first route".into(),
        None => {
            format!("use this snippet in a [[site.route]], or move the key to a [[snippet.{}.route]]", snippet.name)
        }
    };
    let message = format!("the snippet `{}` has `{}`, which {} cannot take", snippet.name, node.key, table.name);
    node.context.error(node.key_origin.used_at(used_at), message, hint);
    None
}

fn own_entries(table: Node) -> impl Iterator<Item = Entry> {
    table.entries().into_iter().flatten().filter(|node| node.key != "use").map(to_entry)
}

fn to_entry(node: Node) -> Entry {
    Entry {
        key: node.key.into(),
        origin: node.key_origin,
        value: Value { origin: node.origin, data: node.data.clone() },
    }
}

/// Returns the value of a key in a table whose keys have not been checked yet.
fn child<'a>(table: Node<'a>, key: &str) -> Option<Node<'a>> {
    children(table).find(|node| node.key == key)
}

fn children(table: Node) -> impl Iterator<Item = Node> {
    table.is_table().then(|| table.entries()).flatten().into_iter().flatten()
}
