//! Prints a table as a person would write it: keys in the order of the manual, and inline tables where they fit.

use std::fmt;

use super::{Item, Key, Table};

/// The width at which lines are broken, where they can be.
pub const WIDTH: usize = 118;
/// The keys that come first, in this order. The others follow by name.
const ORDER: &str = "hosts default listen listen_tls udp tls https_redirect servers balance hash \
    path prefix ext regex methods client not_client header query exists not strip_prefix rewrite use \
    root try_files fallback proxy php fastcgi uwsgi front_controller entry_points php_index try_next redirect respond \
    status allow deny basic_auth forward_auth rate_limit concurrency_limit";

/// Formats the keys as TOML, each on a line of its own.
impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.ordered().iter().try_for_each(|(name, item)| f.write_str(&assignment(name, item)))
    }
}

impl Table {
    /// Counts the lines that the table takes on the screen, where a long value wraps.
    pub fn lines(&self) -> usize {
        self.to_string().lines().map(|line| line.len().div_ceil(WIDTH)).sum()
    }

    /// Returns the keys as an inline table.
    pub fn to_item(&self) -> Item {
        Item::Inline(self.ordered())
    }

    /// Returns each name once, with its fields gathered in a table.
    fn ordered(&self) -> Vec<(String, Item)> {
        let mut entries: Vec<_> = self.0.iter().collect();
        entries.sort_by_key(|((name, _), _)| ORDER.split(' ').position(|first| first == *name).unwrap_or(usize::MAX));
        let gather = |group: &[(&Key, &Item)]| match group {
            [((_, field), item)] if field.is_empty() => (*item).clone(),
            _ => Item::Inline(group.iter().map(|((_, field), item)| (field.clone(), (*item).clone())).collect()),
        };
        entries.chunk_by(|a, b| a.0.0 == b.0.0).map(|group| (group[0].0.0.into(), gather(group))).collect()
    }
}

/// Prints a key and its value, on several lines if one would be too long.
fn assignment(name: &str, item: &Item) -> String {
    let line = format!("{name} = {}\n", value(item));
    match item {
        _ if line.len() <= WIDTH => line,
        Item::Inline(fields) if !name.contains('.') => {
            fields.iter().map(|(field, item)| assignment(&format!("{name}.{}", key(field)), item)).collect()
        }
        Item::List(items) => {
            let mut lines = Vec::<String>::new();
            // Tables are easier to compare with one on each line.
            let has_tables = items.iter().any(|item| matches!(item, Item::Inline(_)));
            for item in items.iter().map(value) {
                match lines.last_mut().filter(|line| !has_tables && line.len() + item.len() < WIDTH) {
                    Some(line) => *line += &format!(" {item},"),
                    None => lines.push(format!("    {item},")),
                }
            }
            format!("{name} = [\n{}\n]\n", lines.join("\n"))
        }
        _ => line,
    }
}

fn value(item: &Item) -> String {
    match item {
        Item::Bool(flag) => flag.to_string(),
        Item::Number(number) => number.to_string(),
        Item::Text(text) => string(text, text.contains(['"', '\\'])),
        Item::Regex(text) => string(text, true),
        Item::Template(_) => unreachable!("`placeholders::spell` has replaced every template"),
        Item::List(items) => format!("[{}]", items.iter().map(value).collect::<Vec<_>>().join(", ")),
        Item::Inline(fields) => {
            let fields: Vec<_> = fields.iter().map(|(name, item)| format!("{} = {}", key(name), value(item))).collect();
            format!("{{ {} }}", fields.join(", "))
        }
    }
}

/// Quotes a key if it needs that.
pub fn key(name: &str) -> String {
    let is_bare = !name.is_empty() && name.chars().all(|each| each.is_ascii_alphanumeric() || "-_".contains(each));
    if is_bare { name.into() } else { quoted(name) }
}

/// Prints a value's text. Turnpike would take `${` for an environment variable.
fn string(text: &str, prefers_literal: bool) -> String {
    let text = text.replace("${", "$${");
    if prefers_literal && !text.contains(|each: char| each == '\'' || each.is_control()) {
        format!("'{text}'")
    } else {
        quoted(&text)
    }
}

fn quoted(text: &str) -> String {
    let escape = |each: char| match each {
        '"' | '\\' => format!("\\{each}"),
        '\n' => r"\n".into(),
        _ if each.is_control() => format!("\\u{:04X}", u32::from(each)),
        _ => each.into(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
