//! Route matching, and the rewriting of a request's path.

use conf::{Action, ListenAddress, Listener, Matcher, Placeholder, Rewrite, Route, Site, Template, TemplatePart};

use super::acme;
use crate::{
    access::guard,
    message::{Refusal, Request, Uri, template},
};

/// Returns the URL to which `https_redirect` sends this request, if it applies.
pub fn https_location(site: &Site, listener: &Listener, request: &Request) -> Option<String> {
    let port = site.https_redirect.filter(|_| !request.client.https)?;
    if acme::is_challenge(request) {
        return None;
    }
    let host = request.host();
    let host = if host.is_empty() { site.hosts.first().map_or("localhost", String::as_str) } else { &host };
    // A client that named no port and reached one other than 80 came through a port mapping, which covers HTTPS too.
    let is_on_80 = match &listener.address {
        ListenAddress::Any(port) => *port == 80,
        ListenAddress::Tcp(address) => address.port() == 80,
        ListenAddress::Unix(_) => false,
    };
    let is_mapped = !is_on_80 && !request.authority().is_empty() && request.port().is_none_or(|port| port == 80);
    let port = if port == 443 || is_mapped { String::new() } else { format!(":{port}") };
    Some(format!("https://{host}{port}{}", request.uri.as_str()))
}

/// Returns the first route of the site that matches the request.
#[inline]
pub fn first_match<'a>(site: &'a Site, request: &Request) -> Option<&'a Route> {
    match &site.routes[..] {
        [route, ..] if route.matchers.is_empty() => Some(route),
        _ => site.candidates(request.uri.decoded()).find(|route| mismatch(route, request).is_none()),
    }
}

/// Returns the first of the route's matchers that does not hold.
pub fn mismatch<'a>(route: &'a Route, request: &Request) -> Option<&'a Matcher> {
    let (method, path) = (request.method.as_str(), request.uri.decoded());
    route.matchers.iter().find(|matcher| !guard::holds(route, matcher, request, method, path))
}

/// Stores the capture groups of the route's `regex` in the request.
#[inline(always)]
pub fn capture(route: &Route, request: &mut Request) {
    for matcher in &route.matchers {
        if let Matcher::Regex(patterns) = matcher
            && patterns.iter().any(|pattern| pattern.captures_len() > 1)
            && let Some(groups) = patterns.iter().find_map(|pattern| pattern.captures(request.uri.decoded()))
        {
            request.captures =
                groups.iter().skip(1).take(9).map(|group| group.map_or(0..0, |group| group.range())).collect();
        }
    }
}

/// Applies the route's `rewrite` or `strip_prefix`.
pub fn rewrite(route: &Route, rewrite: &Rewrite, request: &Request) -> Result<Uri, Refusal> {
    match rewrite {
        Rewrite::StripPrefix => {
            let prefixes = route.matchers.iter().flat_map(|matcher| match matcher {
                Matcher::Prefix(prefixes) => &prefixes[..],
                _ => &[],
            });
            let longest = prefixes.filter(|prefix| request.uri.is_under(prefix)).map(String::len).max();
            request.uri.strip_prefix(longest.unwrap_or_default())
        }
        Rewrite::To(to) => {
            if matches!(route.action, Action::Files { .. } | Action::Php(_)) && adds_slash(to, request) {
                return Err(Refusal::bad_request("a placeholder would put a slash into a file's name"));
            }
            let url = template::url(to, request, &request.uri)?;
            let slash = if url.starts_with('/') { "" } else { "/" };
            let sets_query = to.parts.iter().any(|part| match part {
                TemplatePart::Text(text) => text.contains('?'),
                part => *part == TemplatePart::Request(Placeholder::Uri),
            });
            match request.uri.query() {
                Some(query) if !sets_query => Uri::parse(&format!("{slash}{url}?{query}")),
                _ => Uri::parse(&format!("{slash}{url}")),
            }
        }
    }
}

/// Whether a placeholder that is not a path would put a slash into the path. An upstream gets it as `%2F`, but files
/// are found by the decoded path, where it would start a directory.
fn adds_slash(to: &Template, request: &Request) -> bool {
    let mut path = to.parts.iter().take_while(|part| !matches!(part, TemplatePart::Text(text) if text.contains('?')));
    path.any(|part| match part {
        TemplatePart::Request(Placeholder::Path | Placeholder::Uri | Placeholder::Capture(_)) => false,
        TemplatePart::Request(other) => template::value(other, request, &request.uri).contains(&b'/'),
        _ => false,
    })
}
