//! Evaluates `header` and `query` matchers for an app that reads the request in another way than they do.
//!
//! An app may take `X_Debug` for `X-Debug`, split a query at `;`, accept other spellings of a parameter's name, and heed
//! any one value of a repeated parameter.

use conf::{GuardMap, Matcher, Pattern};

use crate::message::{Request, matcher};

/// Whether apps may differ on a header or parameter that the site's guards depend on.
pub fn are_ambiguous(map: &GuardMap, request: &Request) -> bool {
    let is_unambiguous = |name: &String| request.uri.loose_parameter(name).eq(request.uri.parameter(name).take(1));
    map.has_header_guards && request.fields.has_odd_name()
        || request.uri.query().is_some() && !map.parameters.iter().all(is_unambiguous)
}

/// The ambiguous headers and parameters of a request, which is taken to have this method and this decoded path.
pub struct LooseFields<'a> {
    pub request: &'a Request,
    pub method: &'a str,
    pub path: &'a [u8],
}

impl LooseFields<'_> {
    /// Whether a matcher that has failed would hold for some app.
    pub fn may_match(&self, matcher: &Matcher) -> bool {
        let (fields, uri) = (&self.request.fields, &self.request.uri);
        match matcher {
            Matcher::Header(name, patterns) => fields.iter().any(|it| it.is_like(name) && is_match(patterns, it.value)),
            Matcher::Query(name, patterns) => uri.loose_parameter(name).any(|value| is_match(patterns, &value)),
            Matcher::Not(parts) => parts.iter().any(|part| self.may_fail(part)),
            _ => false,
        }
    }

    /// Whether a matcher that holds would fail for some app.
    pub fn may_fail(&self, matcher: &Matcher) -> bool {
        let holds = |part: &Matcher| matcher::holds(part, self.request, self.method, self.path);
        match matcher {
            Matcher::Query(name, patterns) => {
                self.request.uri.loose_parameter(name).any(|value| !is_match(patterns, &value))
            }
            Matcher::Not(parts) => parts.iter().all(|part| holds(part) || self.may_match(part)),
            _ => false,
        }
    }
}

fn is_match(patterns: &[Pattern], value: &[u8]) -> bool {
    patterns.iter().any(|pattern| pattern.is_match(value))
}
