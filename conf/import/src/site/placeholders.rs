//! Writes values as text with Turnpike's placeholders.

use crate::{
    pattern::Pattern,
    table::{Item, Table},
    value::{Part, Value},
};

/// Where a route's templates take their parts of the path from.
#[derive(Default)]
pub(super) struct Captures {
    /// The longest text after which some template wants the rest of the path.
    pub tail_after: String,
    /// The regexes whose groups the templates use.
    pub regexes: Vec<Pattern>,
}

impl Captures {
    pub fn of(keys: &Table) -> Self {
        let mut captures = Self::default();
        let mut note = |item: &mut Item| {
            let Item::Template(value) = item else { return };
            for part in value.parts() {
                match part {
                    Part::Tail(start) if start.len() > captures.tail_after.len() => captures.tail_after = start.clone(),
                    Part::Group(regex, _) if !captures.regexes.contains(regex) => captures.regexes.push(regex.clone()),
                    _ => {}
                }
            }
        };
        keys.0.values().cloned().for_each(|mut item| item.visit(&mut note));
        captures
    }

    /// Whether the templates need no group, so that any matcher will do.
    pub fn is_empty(&self) -> bool {
        self.tail_after.is_empty() && self.regexes.is_empty()
    }
}

/// Takes a path in the query of a `rewrite` from a group, which is decoded as `$uri` is. `{path}` would reach the app
/// encoded twice.
pub(super) fn capture_path_in_query(keys: &mut Table) {
    let Some(Item::Template(target)) = keys.get("rewrite") else { return };
    let (Captures { tail_after, regexes }, (path, Some(query))) = (Captures::of(keys), target.split_query()) else {
        return;
    };
    let mut changed = path.join("?");
    for (index, part) in query.parts().iter().enumerate() {
        let is_path = *part == Part::Tail(String::new()) && query.parts().get(index + 1) != Some(&Part::Query("?"));
        changed.push(if is_path { Part::Group(Pattern::builtin("(.*)"), 1) } else { part.clone() });
    }
    if tail_after.is_empty() && regexes.is_empty() && changed.parts().iter().any(|it| matches!(it, Part::Group(..))) {
        keys.set("rewrite", changed);
    }
}

/// Replaces each template by its text. `{1}` is the rest of the path after `tail_after`.
pub(super) fn spell(keys: &mut Table, tail_after: &str) {
    let mut change = |item: &mut Item| {
        if let Item::Template(value) = item {
            *item = Item::Text(text(value, tail_after));
        }
    };
    keys.0.values_mut().for_each(|item| item.visit(&mut change));
    for (_, item) in keys.0.iter_mut().filter(|(key, _)| matches!(key.0, "rewrite" | "redirect")) {
        item.visit(&mut |item| {
            if let Item::Text(url) = item {
                *url = encode_stray_percents(url);
            }
        });
    }
}

/// Simplifies the templates of a finished route. A route for one path spells it out, and a file's name loses the slash
/// too many that configs write in `/dir/$uri`.
pub(super) fn tidy(keys: &mut Table) {
    let is_url_safe = |path: &&str| path.chars().all(|each| each.is_ascii_alphanumeric() || "/-._~".contains(each));
    // With PATH_INFO, a `path` for a script matches more than itself.
    let only_path = keys.get("path").and_then(Item::text).filter(is_url_safe).filter(|path| !path.ends_with(".php"));
    let (only_path, has_app) = (only_path.map(str::to_owned), keys.has_app());
    for ((name, _), item) in &mut keys.0 {
        item.visit(&mut |item| {
            let Item::Text(text) = item else { return };
            if *name == "try_files" || *name == "rewrite" && !has_app {
                *text = text.replace("/{path}", "{path}");
            }
            if let Some(path) = only_path.as_ref().filter(|_| matches!(*name, "rewrite" | "redirect"))
                && let Some(rest) = text.strip_prefix("{path}")
            {
                *text = format!("{path}{rest}");
            }
        });
        if let ("try_files", Item::List(tried)) = (*name, item) {
            let mut seen = foldhash::HashSet::default();
            tried.retain(|file| file.text().is_none_or(|text| seen.insert(text.to_owned())));
        }
    }
}

/// Whether a value has a placeholder for a group, which only a route can fill.
pub(super) fn uses_groups(item: &Item) -> bool {
    match item {
        Item::Text(text) => (1..=9).any(|number| text.contains(&format!("{{{number}}}"))),
        Item::List(items) => items.iter().any(uses_groups),
        Item::Inline(fields) => fields.iter().any(|field| uses_groups(&field.1)),
        _ => false,
    }
}

/// Encodes each `%` that starts no escape, which nginx would send as it is.
fn encode_stray_percents(url: &str) -> String {
    let mut pieces = url.split('%');
    let first = pieces.next().unwrap_or_default().to_owned();
    let is_escape = |piece: &str| piece.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    pieces.fold(first, |url, piece| url + if is_escape(piece) { "%" } else { "%25" } + piece)
}

fn text(value: &Value, tail_after: &str) -> String {
    let mut text = String::new();
    for part in value.parts() {
        let spelled = match part {
            Part::Text(own) => escape(own),
            Part::Tail(start) if start.is_empty() => "{path}".into(),
            Part::Tail(start) => format!("{}{{1}}", escape(tail_after.strip_prefix(start).unwrap_or_default())),
            Part::Group(_, number) => format!("{{{number}}}"),
            Part::Query("?") if text.ends_with("{path}") => {
                text.truncate(text.len() - "{path}".len());
                "{uri}".into()
            }
            Part::Query("&") => "{&query}".into(),
            Part::Query(separator) => format!("{separator}{{query}}"),
            Part::Placeholder(name) => format!("{{{name}}}"),
            Part::Header(name) | Part::AuthHeader(name) => format!("{{header.{name}}}"),
            Part::Cookie(name) => format!("{{cookie.{name}}}"),
            // Each stage reports a value with such a part, and keeps it out of the output.
            Part::IsArgs | Part::Parameter(_) | Part::Unknown(_) => String::new(),
        };
        text += &spelled;
    }
    text
}

/// Doubles the braces around a name, which would otherwise be a placeholder.
fn escape(text: &str) -> String {
    let mut pieces = text.split('{');
    let first = pieces.next().unwrap_or_default().to_owned();
    let is_name = |name: &str| {
        !name.is_empty() && name.chars().all(|each| each.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(each))
    };
    pieces.fold(first, |text, piece| match piece.split_once('}').filter(|(name, _)| is_name(name)) {
        Some((name, rest)) => format!("{text}{{{{{name}}}}}{rest}"),
        None => format!("{text}{{{piece}"),
    })
}
