//! Loads `rewrite_location` and `rewrite_cookie`.

use std::cmp::Reverse;

use crate::{
    document::Data,
    keys,
    model::{CookieRewrite, Replacement, Template},
    read::{Node, TemplateUse},
    url::split_scheme,
};

/// The most entries in one table.
const MAX_ENTRIES: usize = 100;
const COOKIE_ATTRIBUTES: [&str; 6] =
    ["Secure", "HttpOnly", "Partitioned", "SameSite=Strict", "SameSite=Lax", "SameSite=None"];

/// Reads `rewrite_location`. A table turns it on, and merges by key with an inherited table.
pub(super) fn locations(node: Node, to: &mut Option<Vec<Replacement>>, groups: usize) -> Option<()> {
    if node.is_table() {
        return merge(node, to.get_or_insert_default(), |entry| location(entry, groups));
    }
    if !matches!(node.data, Data::Bool(_)) && !node.is("true") && !node.is_false() {
        return node.expected("true, false or a table", r#"write such as { "http://app:8080/" = "/app/" }"#);
    }
    *to = node.flag()?.then(Vec::new);
    Some(())
}

fn location(entry: Node, groups: usize) -> Option<Replacement> {
    let (from, to) = (entry.key, entry.non_empty_line()?);
    let is_url = |text: &str| text.starts_with('/') || split_scheme(text).is_some();
    if !is_url(from) {
        let hint = r#"write such as "http://app:8080/" or "/"; it is plain text, and no pattern"#;
        return entry.at_key().reject(format!("`{from}` is not the start of a URL or path"), hint);
    }
    if !is_url(to) && !to.starts_with('{') {
        return entry.expected("a URL or a path", "start it with https://, with `/` or with a placeholder");
    }
    if from.ends_with("://") != to.ends_with("://") {
        return entry.reject("a scheme alone can only replace a scheme", r#"write such as "http://" = "https://""#);
    }
    Some(Replacement { from: from.into(), to: entry.template(TemplateUse::Url, groups)? })
}

/// Reads `rewrite_cookie`. Each of its keys replaces the inherited value.
pub(super) fn cookies(node: Node, to: &mut CookieRewrite, groups: usize) {
    let fields = node.fields(&keys::REWRITE_COOKIE);
    if let Some(node) = fields.get("domain") {
        to.domain = one_or_table(node, "", |entry, from| domain(entry, from, groups));
    }
    if let Some(node) = fields.get("path") {
        let read = |node| one_or_table(node, "/", |entry, from| path(entry, from, groups));
        to.path = node.unless_false().map(read).unwrap_or_default();
    }
    if let Some(node) = fields.get("attributes") {
        to.attributes = node.unless_false().and_then(|node| node.list(attribute)).unwrap_or_default();
    }
}

fn attribute(node: Node) -> Option<&'static str> {
    let text = node.line()?;
    let known = COOKIE_ATTRIBUTES.into_iter().find(|known| known.eq_ignore_ascii_case(text.trim()));
    known.or_else(|| node.expected("a cookie's attribute", format!("write one of {}", COOKIE_ATTRIBUTES.join(", "))))
}

/// Reads a table of replacements, or one value that replaces `any`.
fn one_or_table(node: Node, any: &str, read: impl Fn(Node, &str) -> Option<Replacement>) -> Vec<Replacement> {
    let entries = node.is_table().then(|| bounded_entries(node)).flatten();
    let mut list: Vec<_> = match entries {
        Some(entries) => entries.filter_map(|entry| read(entry, entry.key)).collect(),
        None if node.is_table() => Vec::new(),
        None => read(node, any).into_iter().collect(),
    };
    list.sort_by_key(|each| Reverse(each.from.len()));
    list
}

fn domain(node: Node, from: &str, groups: usize) -> Option<Replacement> {
    let from = from.trim_start_matches('.').to_ascii_lowercase();
    if node.is_false() {
        return Some(Replacement { from, to: Template { parts: Vec::new() } });
    }
    if !node.line()?.chars().all(|each| each.is_ascii_alphanumeric() || "-_.{}".contains(each)) {
        return node.expected("a domain", r#"write such as "example.com", or `false` to remove the attribute"#);
    }
    Some(Replacement { from, to: node.template(TemplateUse::Value, groups)? })
}

fn path(node: Node, from: &str, groups: usize) -> Option<Replacement> {
    if !from.starts_with('/') {
        return node.at_key().reject(format!("`{from}` is not a path"), "start it with `/`");
    }
    let to = node.line()?;
    if !to.starts_with('/') || to.contains([';', '?', '#']) {
        return node.expected("a path with no `;`, `?` or `#`", r#"write such as "/app""#);
    }
    Some(Replacement { from: from.into(), to: node.template(TemplateUse::Url, groups)? })
}

/// Merges a table into an inherited list. `false` removes an inherited entry.
fn merge(node: Node, list: &mut Vec<Replacement>, read: impl Fn(Node) -> Option<Replacement>) -> Option<()> {
    for entry in bounded_entries(node)? {
        list.retain(|old| old.from != entry.key);
        list.extend(entry.unless_false().and_then(&read));
    }
    list.sort_by_key(|each| Reverse(each.from.len()));
    Some(())
}

fn bounded_entries(node: Node<'_>) -> Option<impl Iterator<Item = Node<'_>>> {
    if node.entries()?.count() > MAX_ENTRIES {
        return node.at_key().reject(format!("`{}` may have {MAX_ENTRIES} entries at most", node.key), "");
    }
    node.entries()
}
