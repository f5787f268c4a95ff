//! Applies the rules of `request_headers` and `response_headers`.

use conf::HeaderRule;

use crate::message::{Field, Fields, Name, Request, template};

/// The response fields to which a rule adds a line, and which it does not replace. Replacing them would lose the app's
/// session cookie, or let a cache give one client's variant to another.
const ADDED_TO: [&str; 4] = ["Set-Cookie", "Vary", "Link", "Server-Timing"];

/// Applies `request_headers`: each rule replaces its field, and removes the other spellings of its name.
#[inline]
pub fn apply(rules: &[HeaderRule], request: &Request, fields: &mut Fields) {
    if !rules.is_empty() {
        fields.retain(|field| !rules.iter().any(|rule| field.is_like(&rule.name)));
        add_lines(rules, request, fields);
    }
}

/// Applies `response_headers`: like `apply`, except that a rule adds to the fields in `ADDED_TO`.
#[inline]
pub fn apply_to_response(rules: &[HeaderRule], request: &Request, fields: &mut Fields) {
    if !rules.is_empty() {
        fields.retain(|field| !rules.iter().any(|rule| field.is_like(&rule.name) && !adds(rule)));
        add_lines(rules, request, fields);
    }
}

/// Adds to `Vary` those of the comma-separated `names` that it lacks. It stays one line, as some caches read no more.
pub fn add_vary(fields: &mut Fields, names: &[u8]) {
    for name in names.split(|&byte| byte == b',').map(<[u8]>::trim_ascii).filter(|name| !name.is_empty()) {
        if name == b"*" || !fields.has(Name::Vary) {
            fields.set(Name::Vary, name);
        } else if !fields.lists(Name::Vary, name) && !fields.lists(Name::Vary, "*") {
            let names = fields.list(Name::Vary).chain([name]).collect::<Vec<_>>().join(&b", "[..]);
            fields.set(Name::Vary, names);
        }
    }
}

/// Whether a rule adds to its field. A rule with no value never does: it removes the field.
fn adds(rule: &HeaderRule) -> bool {
    ADDED_TO.iter().any(|name| rule.name.eq_ignore_ascii_case(name))
        && rule.values.iter().any(|value| !value.parts.is_empty())
}

/// Adds each rule's lines. A value that expands to nothing adds no line.
fn add_lines(rules: &[HeaderRule], request: &Request, fields: &mut Fields) {
    for rule in rules {
        for value in &rule.values {
            let value = template::text(value, request);
            match Field::new(rule.name.as_bytes(), value.trim_ascii()) {
                Field { value: [], .. } => {}
                Field { known: Name::Vary, value, .. } => add_vary(fields, value),
                field => fields.push_field(field),
            }
        }
    }
}
