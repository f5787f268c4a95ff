//! Evaluates one matcher for a request.

use conf::{Matcher, Networks, is_private};

use super::{Request, forwarded};

/// Whether a matcher would hold if the request had this method and this decoded path. `client` is the exact opposite of
/// `not_client`.
#[inline]
pub fn holds(matcher: &Matcher, request: &Request, method: &str, path: &[u8]) -> bool {
    match matcher {
        Matcher::Path(_) | Matcher::Prefix(_) | Matcher::Ext(_) | Matcher::Regex(_) => {
            matcher.matches_path(path) == Some(true)
        }
        Matcher::Methods(methods) => methods.iter().any(|listed| listed.eq_ignore_ascii_case(method)),
        Matcher::Client(networks) => {
            networks.contains(request.client.ip) && !is_proxied_from_outside(request, networks)
        }
        Matcher::NotClient(networks) => {
            !networks.contains(request.client.ip) || is_proxied_from_outside(request, networks)
        }
        Matcher::Exists(files) => files.iter().any(|file| file.exists()),
        Matcher::Header(name, patterns) => {
            request.fields.named(name).any(|value| patterns.iter().any(|pattern| pattern.is_match(value)))
        }
        Matcher::Query(name, patterns) => {
            request.uri.parameter(name).any(|value| patterns.iter().any(|pattern| pattern.is_match(&value)))
        }
        Matcher::WholeQuery(patterns) => {
            patterns.iter().any(|pattern| pattern.is_match(request.uri.query().unwrap_or_default().as_bytes()))
        }
        Matcher::Not(parts) => !parts.iter().all(|part| holds(part, request, method, path)),
    }
}

/// Whether a private peer forwards the request for a public client outside `networks`, and its forwarding header is not
/// trusted. Behind such a proxy, every client would otherwise pass for a member of the proxy's network.
pub fn is_proxied_from_outside(request: &Request, networks: &Networks) -> bool {
    let client = &request.client;
    client.ip == client.peer
        && is_private(client.peer)
        && forwarded::public_clients(&request.fields).any(|hop| !networks.contains(hop))
}
