//! Builds the method and header fields that a proxied request has towards the upstream.

use std::borrow::Cow;

use conf::{Protocol, Route};

use super::{ProxyRequest, mount::Mount};
use crate::{
    filter::headers,
    message::{Field, Fields, Method, Name, Request, address, etag, via},
};

/// Returns the method that the upstream gets. HEAD is never replaced, since its client takes no body.
#[inline]
pub fn request_method<'a>(route: &Route, request: &'a Request) -> Cow<'a, Method> {
    match route.settings.request_method.as_deref().map(Method::of) {
        Some(method) if request.method != Method::Head => Cow::Owned(method),
        _ => Cow::Borrowed(&request.method),
    }
}

/// Returns the fields that the upstream gets.
pub fn request_fields(ProxyRequest { upstream, route, request, .. }: ProxyRequest<'_>) -> Fields {
    let mut fields = request.forwardable_fields(request.client.trusted);
    if !route.settings.pass_request_headers {
        // A header with one of these names comes from `forward_auth`, and not from the client.
        let identities = request.site.map_or(&[][..], |site| &site.identity_headers);
        fields.retain(|field| field.known == Name::Host || identities.iter().any(|name| field.is(name)));
    }
    if matches!(upstream.config.protocol, Protocol::Cgi(_)) {
        // A name with `_` or `.` would become the same CGI variable as one with dashes.
        fields.retain(|field| field.name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'-'));
    } else {
        via::add(&mut fields, request.version);
        if request.rewritten.is_some() {
            add_prefix(route, request, &mut fields);
        }
    }
    if fields.has_any(&[Name::IfMatch, Name::IfNoneMatch]) {
        etag::restore(&mut fields);
    }
    add_forwarding(request, &mut fields);
    if let Some(protocols) = request.upgrade() {
        fields.push(Name::Connection, "upgrade");
        fields.push(Name::Upgrade, protocols);
    }
    headers::apply(&route.settings.request_headers, request, &mut fields);
    if !fields.has(Name::Host) {
        fields.push(Name::Host, upstream.default_host());
    }
    fields
}

/// Adds `X-Forwarded-*`, `X-Real-IP` and `X-Request-Id`. A trusted peer's values are kept for `server.trusted_headers`.
fn add_forwarding(request: &Request, fields: &mut Fields) {
    let client = &request.client;
    let is_claimed = |name: Name| request.fields.has(name) && client.trusts_header(name.as_str());
    let claims = |name: Name| request.fields.all(name).filter(|value| !value.is_empty());
    let claim = |name: Name| if is_claimed(name) { claims(name).next() } else { None };
    let mut peer = 0..0;
    fields.push_with(Name::XForwardedFor, |lines| {
        if is_claimed(Name::XForwardedFor) {
            claims(Name::XForwardedFor).for_each(|hops| lines.extend(hops.iter().chain(b", ")));
        }
        peer.start = lines.len();
        address::write(lines, client.peer);
        peer.end = lines.len();
    });
    fields.push(Name::XForwardedProto, claim(Name::XForwardedProto).unwrap_or(client.scheme().as_bytes()));
    if let Some(host) = claim(Name::XForwardedHost).or_else(|| request.fields.get(Name::Host)) {
        fields.push(Name::XForwardedHost, host);
    }
    fields.push_with(Name::XRealIp, |lines| match client.ip == client.peer {
        true => lines.extend_from_within(peer),
        false => address::write(lines, client.ip),
    });
    fields.push(Name::XRequestId, request.id());
}

/// Tells the app which prefix the route has dropped, after any that a trusted proxy has dropped before.
#[cold]
fn add_prefix(route: &Route, request: &Request, fields: &mut Fields) {
    const NAME: &str = "X-Forwarded-Prefix";
    let Some(mount) = Mount::of(route, request).filter(|mount| mount.inner.is_empty()) else { return };
    let outer = fields.named(NAME).next().unwrap_or_default();
    let prefix = [outer.strip_suffix(b"/").unwrap_or(outer), mount.public.as_bytes()].concat();
    fields.retain(|field| !field.is(NAME));
    fields.push_field(Field::new(NAME.as_bytes(), &prefix));
}
