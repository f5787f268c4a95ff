//! `request_headers` and `response_headers`.

use conf::HeaderRule;

use crate::http::{Field, Fields, Request, template};

/// A value that comes out empty adds no line. A rule also removes the other spellings of its name.
#[inline]
pub fn apply(rules: &[HeaderRule], request: &Request, fields: &mut Fields) {
    if !rules.is_empty() {
        fields.retain(|field| !rules.iter().any(|rule| field.is_like(&rule.name)));
    }
    for rule in rules {
        for value in &rule.values {
            match template::text(value, request).trim_ascii() {
                [] => {}
                value => fields.push_field(Field::new(rule.name.as_bytes(), value)),
            }
        }
    }
}
