//! Loads `request_headers` and `response_headers`.

use super::{maps::entries, matcher::Patterns};
use crate::{
    document::Data,
    keys,
    model::{HeaderMode, HeaderRule, Template},
    read::{Node, TemplateUse, is_token},
};

/// The most entries in one table, and the most rules for one name.
const MAX_HEADERS: usize = 100;

/// The response headers to which a plain value adds a line. Replacing them would lose the app's session cookie, or let a
/// cache give one client's variant to another.
const ADDED_TO: [&str; 4] = ["Set-Cookie", "Vary", "Link", "Server-Timing"];

/// Headers that a message may have only once.
const SINGLE: [&str; 4] = ["Host", "Date", "Content-Type", "Location"];

const MODES: [(&str, HeaderMode); 3] =
    [("set", HeaderMode::Set), ("add", HeaderMode::Add), ("default", HeaderMode::Default)];

/// Merges a table into the inherited `rules`. Each name's rules replace the inherited ones of that name.
pub(super) fn merge(node: Node, rules: &mut Vec<HeaderRule>, groups: usize, patterns: &mut Patterns) -> Option<()> {
    let entries = entries(node)?;
    if entries.len() > MAX_HEADERS || entries.iter().any(|entry| entry.items().count() > MAX_HEADERS) {
        return node.at_key().reject(format!("`{}` may have {MAX_HEADERS} headers at most", node.key), "");
    }
    for entry in entries {
        let reader = RuleReader { name: entry.key, is_response: node.key != "request_headers", groups };
        let Some(own) = reader.rules(entry, patterns) else { continue };
        let is_same = |old: &HeaderRule| old.name.eq_ignore_ascii_case(entry.key);
        let at = rules.iter().position(is_same).unwrap_or(rules.len());
        rules.retain(|old| !is_same(old));
        rules.splice(at..at, own);
    }
    // Other rules go by the type that the client gets.
    rules.sort_by_key(|rule| !rule.name.eq_ignore_ascii_case("content-type"));
    Some(())
}

/// Reads the rules for one header.
#[derive(Clone, Copy)]
struct RuleReader<'a> {
    name: &'a str,
    is_response: bool,
    groups: usize,
}

impl RuleReader<'_> {
    fn rules(self, entry: Node, patterns: &mut Patterns) -> Option<Vec<HeaderRule>> {
        entry.at_key().settable_header_name(self.name)?;
        if !entry.items().any(Node::is_table) {
            return Some(vec![self.plain(entry)?]);
        }
        let mut rules =
            entry.list(|item| if item.is_table() { self.table(item, patterns) } else { self.plain(item) })?;
        if rules.iter().any(|rule| rule.when.is_some()) {
            if rules.iter().rev().skip(1).any(|rule| rule.when.is_none()) {
                let hint = "the first rule that holds is the only one to apply, so put the one without `when` last";
                return entry.reject(format!("a rule of `{}` can never apply", self.name), hint);
            }
            rules.last_mut()?.when.get_or_insert_default();
            return Some(rules);
        }
        // The rule with the narrowest types wins, which is the last `set` or the first `default`.
        rules.sort_by_key(|rule| {
            let narrowness = rule.types.iter().map(|it| if it.ends_with('/') { 1 } else { 2 }).min().unwrap_or(0);
            match rule.mode {
                HeaderMode::Set => narrowness,
                HeaderMode::Default => 5 - narrowness,
                HeaderMode::Add => 6,
            }
        });
        Some(rules)
    }

    fn plain(self, node: Node) -> Option<HeaderRule> {
        let mut rule = self.rule(node, HeaderMode::Set)?;
        if self.is_response && self.is_among(&ADDED_TO) && !removes(&rule.values) {
            rule.mode = HeaderMode::Add;
        }
        Some(rule)
    }

    fn table(self, node: Node, patterns: &mut Patterns) -> Option<HeaderRule> {
        let fields = node.fields(if self.is_response { &keys::RESPONSE_HEADER } else { &keys::REQUEST_HEADER });
        let types = self.is_response.then(|| fields.get("types")).flatten().map(|it| it.non_empty_list(media_range));
        let on_errors = !self.is_response || fields.get("errors").and_then(Node::flag).unwrap_or(true);
        let when = self.is_response.then(|| fields.get("when")).flatten().map(|it| patterns.when(it));
        let given: Vec<_> = MODES.iter().filter_map(|&(key, mode)| Some((fields.get(key)?, mode))).collect();
        let rule = match given[..] {
            [(value, mode)] => self.rule(value, mode)?,
            _ if !fields.all_keys_known => return None,
            _ => {
                let hint = r#"write such as { set = "value" }, or a list of such tables"#;
                return node.reject(format!("`{}` needs exactly one of `add`, `default` and `set`", self.name), hint);
            }
        };
        let types = types.unwrap_or(Some(Vec::new()))?;
        let types = if types.iter().any(|it| it == "*/") { Vec::new() } else { types };
        let when = when.map_or(Some(None), |matchers| Some(Some(matchers?.into())))?;
        Some(HeaderRule { types, on_errors, when, ..rule })
    }

    fn rule(self, node: Node, mode: HeaderMode) -> Option<HeaderRule> {
        // Only the boolean `false` removes a header. The string "false" is a valid header value.
        let values = match node.data {
            Data::Bool(false) if mode == HeaderMode::Set => Vec::new(),
            _ => node.list(|item| value(item, self.groups))?,
        };
        if self.is_among(&["Host"]) && values.len() != 1 {
            return node.reject("a request has exactly one Host", "give it one value");
        }
        if self.is_response && self.is_among(&["Date"]) && removes(&values) {
            return node.reject("`Date` cannot be removed", "Turnpike adds it to each response that has none");
        }
        if mode == HeaderMode::Add && self.is_among(&SINGLE) {
            return node.at_key().reject(format!("a message has only one `{}`", self.name), "use `set` or `default`");
        }
        Some(HeaderRule { name: self.name.into(), values, mode, types: Vec::new(), on_errors: true, when: None })
    }

    fn is_among(self, names: &[&str]) -> bool {
        names.iter().any(|name| name.eq_ignore_ascii_case(self.name))
    }
}

fn removes(values: &[Template]) -> bool {
    values.iter().all(|value| value.parts.is_empty())
}

/// Reads the value of a header or of a FastCGI variable.
pub(super) fn value(node: Node, groups: usize) -> Option<Template> {
    match node.data {
        Data::Bool(flag) => node.expected("a string", format!(r#"to send the word, write "{flag}""#)),
        _ => node.template(TemplateUse::Value, groups),
    }
}

/// Reads `type/subtype` or `type/*`, and drops the `*`.
fn media_range(node: Node) -> Option<String> {
    let text = node.line()?.to_ascii_lowercase();
    let is_name = |name: &str| is_token(name) && !name.contains('*');
    match text.split_once('/') {
        Some((kind, "*")) if kind == "*" || is_name(kind) => Some(format!("{kind}/")),
        Some((kind, subtype)) if is_name(kind) && is_name(subtype) => Some(text),
        _ => node.expected("a media type with no parameters", r#"write such as "text/html" or "image/*""#),
    }
}
