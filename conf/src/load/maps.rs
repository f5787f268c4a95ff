//! Loads the settings whose keys the operator chooses: MIME types and error pages.

use std::ops::RangeInclusive;

use foldhash::{HashMap, HashSet};

use super::matcher::extension;
use crate::{
    document::Data,
    model::ErrorPage,
    read::{Node, is_token},
};

/// Returns a table's entries, and reports keys that differ only in letter case.
pub(super) fn entries(node: Node<'_>) -> Option<Vec<Node<'_>>> {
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
        let Some(statuses) = error_statuses(entry.at_key(), entry.key) else { continue };
        pages.retain(|page| page.statuses != statuses);
        pages.extend(entry.unless_false().and_then(Node::public_file).map(|file| ErrorPage { statuses, file }));
    }
    pages.sort_by_key(|page| page.statuses.len());
    Some(())
}

/// Reads `intercept_errors`, where `true` stands for all errors.
pub(super) fn intercepted(node: Node) -> Option<Vec<RangeInclusive<u16>>> {
    if matches!(node.data, Data::Bool(true)) || node.is("true") {
        return Some(vec![400..=599]);
    }
    node.list(|item| error_statuses(item, item.line()?))
}

/// Parses an error status, or a class of them.
fn error_statuses(node: Node, text: &str) -> Option<RangeInclusive<u16>> {
    match (text.to_ascii_lowercase().as_str(), text.parse()) {
        ("4xx", _) => Some(400..=499),
        ("5xx", _) => Some(500..=599),
        (_, Ok(status @ 400..=599)) => Some(status..=status),
        _ => node.reject(format!("`{text}` is not an error status"), "write a status from 400 to 599, or 4xx or 5xx"),
    }
}
