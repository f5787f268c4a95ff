//! `request_headers` and `response_headers`.

use conf::HeaderRule;

use crate::http::{Field, Fields, Request, template};

/// A value that comes out empty adds no line.
pub fn apply(rules: &[HeaderRule], request: &Request, fields: &mut Fields) {
    for rule in rules {
        fields.retain(|field| !field.is(&rule.name));
        for value in &rule.values {
            match template::text(value, request).trim_ascii() {
                [] => {}
                value => fields.push_field(Field::new(rule.name.as_bytes(), value)),
            }
        }
    }
}
