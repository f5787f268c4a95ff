//! Loads the settings whose keys the operator chooses: headers, MIME types and error pages.

use foldhash::{HashMap, HashSet};

use super::matcher::extension;
use crate::{
    document::Data,
    model::{ErrorPage, HeaderRule, Template},
    read::{Node, TemplateUse, is_token},
};

/// The most entries in one `request_headers` or `response_headers` table.
const MAX_HEADERS: usize = 100;

/// Returns a table's entries, and reports keys that differ only in letter case.
fn entries(node: Node<'_>) -> Option<Vec<Node<'_>>> {
    let mut seen = HashSet::default();
    let is_new = |entry: &Node| {
        let is_new = seen.insert(entry.key.to_ascii_lowercase());
        if !is_new {
            let message = format!("`{}` stands twice in `{}`", entry.key, node.key);
            entry.at_key().error(message, "letter case does not count here");
        }
        is_new
    };
    Some(node.entries()?.filter(is_new).collect())
}

pub(super) fn headers(node: Node, rules: &mut Vec<HeaderRule>, groups: usize) -> Option<()> {
    let entries = entries(node)?;
    if entries.len() > MAX_HEADERS {
        return node.at_key().reject(format!("`{}` may have {MAX_HEADERS} headers at most", node.key), "");
    }
    for rule in entries.into_iter().filter_map(|entry| header(entry, node.key, groups)) {
        match rules.iter_mut().find(|old| old.name.eq_ignore_ascii_case(&rule.name)) {
            Some(old) => *old = rule,
            None => rules.push(rule),
        }
    }
    Some(())
}

fn header(entry: Node, table: &str, groups: usize) -> Option<HeaderRule> {
    let name = entry.at_key().settable_header_name(entry.key)?;
    // Only the boolean `false` removes a header. The string "false" is a valid header value.
    let values = match entry.data {
        Data::Bool(false) => Vec::new(),
        _ => entry.list(|item| header_value(item, groups))?,
    };
    if name.eq_ignore_ascii_case("host") && values.len() != 1 {
        return entry.reject("a request has exactly one Host", "give it one value");
    }
    let is_removed = values.iter().all(|value| value.parts.is_empty());
    if table == "response_headers" && name.eq_ignore_ascii_case("date") && is_removed {
        return entry.reject("`Date` cannot be removed", "Turnpike adds it to each response that has none");
    }
    Some(HeaderRule { name, values })
}

pub(super) fn header_value(node: Node, groups: usize) -> Option<Template> {
    match node.data {
        Data::Bool(flag) => node.expected("a string", format!(r#"to send the word, write "{flag}""#)),
        _ => node.template(TemplateUse::Value, groups),
    }
}

pub(super) fn mime_types(node: Node, types: &mut HashMap<String, String>) -> Option<()> {
    for entry in entries(node)? {
        let Some(ext) = extension(entry.at_key(), entry.key) else { continue };
        match entry.unless_false().and_then(media_type) {
            Some(media_type) => types.insert(ext, media_type),
            None => types.remove(&ext),
        };
    }
    Some(())
}

/// Reads a media type (RFC 9110 section 8.3.1).
fn media_type(node: Node) -> Option<String> {
    let text = node.line()?;
    match text.split(';').next().and_then(|essence| essence.trim_end().split_once('/')) {
        Some((kind, subtype)) if is_token(kind) && is_token(subtype) => Some(text.into()),
        _ => node.expected("a media type", r#"write such as "text/plain" or "text/plain; charset=utf-8""#),
    }
}

pub(super) fn error_pages(node: Node, pages: &mut Vec<ErrorPage>) -> Option<()> {
    for entry in entries(node)? {
        let statuses = match (entry.key.to_ascii_lowercase().as_str(), entry.key.parse()) {
            ("4xx", _) => 400..=499,
            ("5xx", _) => 500..=599,
            (_, Ok(status @ 400..=599)) => status..=status,
            _ => {
                let hint = "write a status from 400 to 599, or 4xx or 5xx";
                entry.at_key().error(format!("`{}` is not an error status", entry.key), hint);
                continue;
            }
        };
        pages.retain(|page| page.statuses != statuses);
        pages.extend(entry.unless_false().and_then(Node::public_file).map(|file| ErrorPage { statuses, file }));
    }
    pages.sort_by_key(|page| page.statuses.len());
    Some(())
}
