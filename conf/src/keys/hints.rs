//! Hints for unknown keys and misspelled values.

use std::ptr;

use super::{INCLUDED, MAIN, NOT, SETTINGS, SITE, SNIPPET, STREAM, Table, WHEN, nginx};

/// Suggests the candidate with the smallest edit distance from `word`, if one is close.
pub(crate) fn did_you_mean<'a>(word: &str, candidates: impl Iterator<Item = &'a str>) -> Option<String> {
    let word = word.to_ascii_lowercase().replace('-', "_");
    let allowed = (word.len() / 3).max(1);
    let distance = |candidate: &str| {
        let candidate = candidate.to_ascii_lowercase().replace('-', "_");
        let (short, long) = if word.len() < candidate.len() { (&word, &candidate) } else { (&candidate, &word) };
        let typos = (long.len() - short.len() <= allowed).then(|| strsim::osa_distance(short, long));
        let is_part = short.len() >= 3 && (long.starts_with(short.as_str()) || long.ends_with(&format!("_{short}")));
        typos.filter(|&typos| typos <= allowed).or(is_part.then_some(long.len()))
    };
    let (_, nearest) = candidates.filter_map(|candidate| Some((distance(candidate)?, candidate))).min()?;
    Some(format!("did you mean `{nearest}`?"))
}

/// Returns the most useful hint for a key that `table` does not have.
pub(crate) fn hint_for_unknown(key: &str, table: &'static Table) -> String {
    if ptr::eq(table, &INCLUDED) && MAIN.key(key).is_some() {
        return format!(
            "`{key}` belongs in the main file; an included one holds sites and upstreams, and snippets for them"
        );
    }
    if let Some(hint) = ptr::eq(table, &STREAM).then(|| hint_for_stream(key)).flatten() {
        return hint;
    }
    let advice = nginx::directive(key).map(|ours| format!("in place of nginx's `{key}`, {ours}"));
    let nearest = || did_you_mean(key, table.all_keys().map(|key| key.name));
    let hints: Vec<_> = nearest().into_iter().chain(right_table(key, table)).collect();
    advice.unwrap_or_else(|| if hints.is_empty() { list_keys(table) } else { hints.join("\n") })
}

/// Returns the hint for a key that means something else in a `[[stream]]` than elsewhere, or nothing there.
fn hint_for_stream(key: &str) -> Option<String> {
    let instead = |ours: &str| format!("in place of nginx's `{key}`, use `{ours}`");
    Some(match key {
        "proxy_pass" => instead("proxy"),
        "proxy_timeout" => instead("timeouts.tunnel"),
        "proxy_responses" => instead("responses"),
        "proxy_protocol" => "to send the header, put `proxy_protocol = 2` in an [upstream.NAME]; to receive it, write \
                             listen = { address = PORT, proxy_protocol = true }"
            .into(),
        _ if SETTINGS.key(key).is_some() || key == "route" => {
            format!("`{key}` is for HTTP, which a stream does not read; {}", list_keys(&STREAM))
        }
        _ => return None,
    })
}

/// Returns a hint that lists the keys of a table.
pub(crate) fn list_keys(table: &Table) -> String {
    if [&STREAM, &NOT, &WHEN].iter().any(|&other| ptr::eq(table, other)) {
        let names: Vec<_> = table.all_keys().map(|key| key.name).collect();
        return format!("the keys of {} are {}", table.name, names.join(", "));
    }
    let names: Vec<_> = table.keys.iter().map(|key| key.name).collect();
    let settings = if table.takes_settings { ", and those of [defaults]" } else { "" };
    let shared = match table {
        _ if ptr::eq(table, &SNIPPET) => ", those of [[site]] and [[site.route]]",
        _ if ptr::eq(table, &SITE) => ", those of an action, such as root and proxy",
        _ => "",
    };
    format!("the keys of {} are {}{shared}{settings}", table.name, names.join(", "))
}

/// Returns a hint that names the table in which a misplaced key belongs.
fn right_table(key: &str, table: &Table) -> Option<String> {
    if SETTINGS.key(key).is_some() {
        return Some(format!("`{key}` belongs in [defaults], [[site]] or [[site.route]]"));
    }
    if MAIN.key(key).is_some() {
        return Some(format!("`{key}` belongs at the top level, and a key there goes above the first [table]"));
    }
    // Several tables may have the key. Prefer a child of this table, then a table with its own `[heading]`.
    // A snippet only passes its keys on to a site or route.
    let homes = descendants(&MAIN).into_iter().filter(|other| other.key(key).is_some() && !ptr::eq(*other, &SNIPPET));
    let is_child =
        |other: &Table| table.keys.iter().filter_map(|key| key.shape.table()).any(|child| ptr::eq(child, other));
    let right_table = homes.min_by_key(|other| (!is_child(other), !other.name.starts_with('[')))?;
    Some(format!("`{key}` belongs in {}", right_table.name))
}

/// Returns all tables nested under `table`, at any depth.
fn descendants(table: &Table) -> Vec<&'static Table> {
    let children = table.keys.iter().filter_map(|key| key.shape.table());
    children.flat_map(|child| [child].into_iter().chain(descendants(child))).collect()
}
