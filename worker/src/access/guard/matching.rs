//! Evaluates matchers and address rules for a request, with a path and method that need not be its own.

use std::net::IpAddr;

use conf::{AccessRules, Matcher};

use crate::message::{Refusal, Request, Status};

/// Applies `deny` and `allow`.
#[inline]
pub fn check_address(client: IpAddr, rules: AccessRules<'_>) -> Result<(), Refusal> {
    if rules.deny.iter().any(|denied| denied.contains(client)) {
        Err(Refusal::new(Status::FORBIDDEN, "the client's address is listed in deny"))
    } else if rules.allow.is_some_and(|allowed| !allowed.contains(client)) {
        Err(Refusal::new(Status::FORBIDDEN, "the client's address is not listed in allow"))
    } else {
        Ok(())
    }
}

/// Whether a matcher would hold if the request had this method and this decoded path.
#[inline]
pub fn holds(matcher: &Matcher, request: &Request, method: &str, path: &[u8]) -> bool {
    match matcher {
        Matcher::Path(_) | Matcher::Prefix(_) | Matcher::Ext(_) | Matcher::Regex(_) => {
            matcher.matches_path(path) == Some(true)
        }
        Matcher::Methods(methods) => methods.iter().any(|listed| listed.eq_ignore_ascii_case(method)),
        Matcher::Client(networks) => networks.contains(request.client.ip),
        Matcher::Header(name, patterns) => {
            request.fields.named(name).any(|value| patterns.iter().any(|pattern| pattern.is_match(value)))
        }
        Matcher::Query(name, patterns) => {
            request.uri.parameter(name).any(|value| patterns.iter().any(|pattern| pattern.is_match(&value)))
        }
    }
}

/// The same as `holds`, for an app that ignores letter case. A `regex` is tried on the path in lower case too.
pub fn holds_in_any_case(matcher: &Matcher, request: &Request, method: &str, path: &[u8]) -> bool {
    let rest_after = |start: &String| {
        path.split_at_checked(start.len()).filter(|(own, _)| own.eq_ignore_ascii_case(start.as_bytes())).map(|it| it.1)
    };
    let is_alike = match matcher {
        Matcher::Path(paths) => paths.iter().any(|wanted| matches!(rest_after(wanted), Some([]))),
        Matcher::Prefix(prefixes) => prefixes.iter().any(|prefix| matches!(rest_after(prefix), Some([] | [b'/', ..]))),
        Matcher::Regex(_) => matcher.matches_path(&path.to_ascii_lowercase()) == Some(true),
        _ => false,
    };
    is_alike || holds(matcher, request, method, path)
}
