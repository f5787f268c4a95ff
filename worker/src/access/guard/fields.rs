//! Evaluates `header` and `query` matchers for each way in which an app may read the request.
//!
//! An app may take `X_Debug` for `X-Debug`, split a query at `;`, ignore the letter case of a parameter's name, and heed
//! any one value of a repeated parameter.

use conf::{GuardMap, Matcher, Pattern};

use crate::message::{Request, matcher};

/// Whether apps may differ on a header or parameter that the site's guards depend on.
pub fn are_ambiguous(map: &GuardMap, request: &Request) -> bool {
    let is_plain = |name: &[u8]| name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'-');
    let is_settled = |name: &String| request.uri.loose_parameter(name).eq(request.uri.parameter(name).take(1));
    map.has_header_guards && !request.fields.iter().all(|field| is_plain(field.name))
        || request.uri.query().is_some() && !map.parameters.iter().all(is_settled)
}

/// The readings of a request that has this method and this decoded path.
pub struct Readings<'a> {
    pub request: &'a Request,
    pub method: &'a str,
    pub path: &'a [u8],
}

impl Readings<'_> {
    /// Whether some reading makes a matcher hold that does not as the request is spelled.
    pub fn may_add(&self, matcher: &Matcher) -> bool {
        match matcher {
            Matcher::Header(name, patterns) => {
                self.request.fields.iter().any(|field| field.is_like(name) && is_match(patterns, field.value))
            }
            Matcher::Query(name, patterns) => self.values(name).any(|value| is_match(patterns, &value)),
            Matcher::Not(parts) => parts.iter().any(|part| self.may_undo(part)),
            _ => false,
        }
    }

    /// Whether some reading makes a matcher fail that holds as the request is spelled.
    pub fn may_undo(&self, matcher: &Matcher) -> bool {
        let holds = |part: &Matcher| matcher::holds(part, self.request, self.method, self.path);
        match matcher {
            Matcher::Query(name, patterns) => self.values(name).any(|value| !is_match(patterns, &value)),
            Matcher::Not(parts) => parts.iter().all(|part| holds(part) || self.may_add(part)),
            _ => false,
        }
    }

    /// Returns all that an app may take for a parameter's value.
    fn values(&self, name: &str) -> impl Iterator<Item = Vec<u8>> {
        self.request.uri.loose_parameter(name)
    }
}

fn is_match(patterns: &[Pattern], value: &[u8]) -> bool {
    patterns.iter().any(|pattern| pattern.is_match(value))
}
