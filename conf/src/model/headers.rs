//! The rules that change headers: `request_headers`, `response_headers`, `rewrite_location` and `rewrite_cookie`.

use std::sync::Arc;

use super::{Matcher, Template};

/// Changes one header. A name may have several rules, which apply in turn.
#[derive(Debug, Clone)]
pub struct HeaderRule {
    /// The header's name, spelled as in the config. The loader rejects framing headers.
    pub name: String,
    /// The values, each sent as its own header line. With `Set`, an empty list removes the header.
    pub values: Vec<Template>,
    /// What becomes of the lines that the message already has.
    pub mode: HeaderMode,
    /// The response types to which the rule is limited, in lower case: `text/html`, or `text/` for all its subtypes.
    pub types: Vec<String>,
    /// Whether the rule also applies to responses with a status from 400 on.
    pub on_errors: bool,
    /// Set in each rule of a list that has a `when`. Of that name's rules, only the first whose matchers hold applies.
    pub when: Option<Arc<[Matcher]>>,
}

/// How a rule combines with the message's own lines of that name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HeaderMode {
    /// Replaces them.
    Set,
    /// Adds to them.
    Add,
    /// Applies only if there are none.
    Default,
}

/// Replaces the start of a URL or path, or a domain, in an app's response.
#[derive(Debug, Clone)]
pub struct Replacement {
    /// The text to replace. A list of replacements has the longest first.
    pub from: String,
    /// The text to put in its place.
    pub to: Template,
}

/// The `rewrite_cookie` setting.
#[derive(Debug, Clone, Default)]
pub struct CookieRewrite {
    /// The replacements for `Domain`. An empty `from` matches any domain, and an empty `to` removes the attribute.
    pub domain: Vec<Replacement>,
    /// The replacements for `Path`.
    pub path: Vec<Replacement>,
    /// The attributes that each cookie gets, such as `SameSite=Lax`, in place of its own with the same names.
    pub attributes: Vec<&'static str>,
}
