//! Evaluates matchers and address rules for a request, with a path and method that need not be its own.

use std::net::IpAddr;

use conf::{AccessRules, Action, Matcher, Route};

use crate::message::{
    Refusal, Request, Status,
    matcher::{self, is_proxied_from_outside},
};

const UNLISTED_PROXY: Refusal = Refusal::new(
    Status::FORBIDDEN,
    "its forwarding headers name an address that is not listed in allow; if it is a proxy, see server.trusted_proxies",
);

/// Applies `deny` and `allow`.
#[inline]
pub fn check_address(request: &Request, rules: AccessRules<'_>) -> Result<(), Refusal> {
    check_ip(request.client.ip, rules)?;
    match rules.allow {
        Some(allowed) if is_proxied_from_outside(request, allowed) => Err(UNLISTED_PROXY),
        _ => Ok(()),
    }
}

/// Applies `deny` and `allow` to an address alone, which is all that a stream knows of its client.
#[inline]
pub fn check_ip(client: IpAddr, rules: AccessRules<'_>) -> Result<(), Refusal> {
    if rules.deny.iter().any(|denied| denied.contains(client)) {
        return Err(Refusal::new(Status::FORBIDDEN, "the client's address is listed in deny"));
    }
    if rules.allow.is_some_and(|allowed| !allowed.contains(client)) {
        return Err(Refusal::new(Status::FORBIDDEN, "the client's address is not listed in allow"));
    }
    Ok(())
}

/// Whether the route's `client` matcher does the job of `allow`. A matcher that selects clients for a guard does not,
/// since they could then escape the guard by sending a forwarding header.
fn admits_by_client(route: &Route, request: &Request) -> bool {
    let is_exception =
        request.site.is_some_and(|site| site.guards.is_some() && !route.guards_more_than(&site.settings));
    is_exception || matches!(route.action, Action::Purge | Action::Status | Action::Metrics)
}

/// Whether a matcher of `route` would hold if the request had this method and this decoded path.
#[inline]
pub fn holds(route: &Route, matcher: &Matcher, request: &Request, method: &str, path: &[u8]) -> bool {
    match matcher {
        Matcher::Client(networks) if !admits_by_client(route, request) => networks.contains(request.client.ip),
        other => matcher::holds(other, request, method, path),
    }
}

/// The same as `holds`, for an app that ignores letter case. A `regex` is tried on the path in lower case too.
pub fn holds_in_any_case(route: &Route, matcher: &Matcher, request: &Request, method: &str, path: &[u8]) -> bool {
    let rest_after = |start: &String| {
        path.split_at_checked(start.len()).filter(|(own, _)| own.eq_ignore_ascii_case(start.as_bytes())).map(|it| it.1)
    };
    let is_alike = match matcher {
        Matcher::Path(paths) => paths.iter().any(|wanted| matches!(rest_after(wanted), Some([]))),
        Matcher::Prefix(prefixes) => prefixes.iter().any(|prefix| matches!(rest_after(prefix), Some([] | [b'/', ..]))),
        Matcher::Regex(_) => matcher.matches_path(&path.to_ascii_lowercase()) == Some(true),
        Matcher::Not(parts) => {
            return !parts.iter().all(|part| match part.reads_path() {
                true => holds_in_any_case(route, part, request, method, path),
                false => matcher::holds(part, request, method, path),
            });
        }
        _ => false,
    };
    is_alike || holds(route, matcher, request, method, path)
}
