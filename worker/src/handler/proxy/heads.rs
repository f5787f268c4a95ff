//! What changes in a head as it passes the proxy.

use conf::{Protocol, Rewrite};

use super::Forwarding;
use crate::{
    filter::headers,
    http::{Field, Fields, Name, Request, Response, address},
    upstream::Server,
};

/// We write these ourselves.
const REPLACED: [Name; 7] = [
    Name::Expect,
    Name::Proxy,
    Name::XForwardedFor,
    Name::XForwardedHost,
    Name::XForwardedProto,
    Name::XRealIp,
    Name::XRequestId,
];

/// Apps believe these too, so only a trusted peer may send them.
const OTHER_CLAIMS: [&str; 9] = [
    "Forwarded",
    "X-Forwarded-Port",
    "X-Forwarded-Prefix",
    "X-Forwarded-Protocol",
    "X-Forwarded-Scheme",
    "X-Forwarded-Server",
    "X-Forwarded-Ssl",
    "X-Original-URL",
    "X-Rewrite-URL",
];

/// The fields that the upstream gets.
pub fn request_fields(Forwarding { upstream, route, request, .. }: Forwarding<'_>) -> Fields {
    let mut fields = without_claims(request, request.client.trusted);
    if matches!(upstream.config.protocol, Protocol::FastCgi) {
        // Any other name would become the same variable as one with dashes.
        fields.retain(|field| field.name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'-'));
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

/// The client's fields, less those that concern its connection and those that say who it is.
pub fn without_claims(request: &Request, trusted: bool) -> Fields {
    let mut fields = Fields::default();
    fields.append(&request.fields);
    fields.remove_hop_by_hop();
    fields.retain(|field| !is_replaced(field, trusted));
    fields
}

/// Whether a field of the client's is kept from the app.
pub fn is_replaced(field: Field<'_>, trusted: bool) -> bool {
    let is_like_dash = |byte: &u8| !byte.is_ascii_alphanumeric() && *byte != b'-';
    if field.known == Name::Other && field.name.iter().any(is_like_dash) {
        // CGI and its heirs give all these spellings one name.
        let dashed: Vec<_> = field.name.iter().map(|byte| if is_like_dash(byte) { b'-' } else { *byte }).collect();
        let field = Field::new(&dashed, b"");
        return field.known.is_among(&Name::HOP_BY_HOP) || is_replaced(field, false);
    }
    let may_be_claim = !trusted && matches!(field.known, Name::Forwarded | Name::Other);
    field.known.is_among(&REPLACED) || may_be_claim && OTHER_CLAIMS.iter().any(|claim| field.is(claim))
}

/// Says who asked, and how. A trusted peer's word is kept.
fn add_forwarding(request: &Request, fields: &mut Fields) {
    let client = &request.client;
    let claimed = |name| request.fields.all(name).filter(|value| client.trusted && !value.is_empty());
    fields.push_with(Name::XForwardedFor, |chain| {
        for hops in claimed(Name::XForwardedFor) {
            chain.extend_from_slice(hops);
            chain.extend_from_slice(b", ");
        }
        address::write(chain, client.peer);
    });
    fields.push(Name::XForwardedProto, claimed(Name::XForwardedProto).next().unwrap_or(client.scheme().as_bytes()));
    if let Some(host) = claimed(Name::XForwardedHost).next().or(request.fields.get(Name::Host)) {
        fields.push(Name::XForwardedHost, host);
    }
    fields.push_with(Name::XRealIp, |value| address::write(value, client.ip));
    fields.push(Name::XRequestId, request.id());
}

/// Puts right a Location that names the server's own address, which means nothing to the client.
pub fn correct_location(Forwarding { route, request, .. }: Forwarding<'_>, server: &Server, response: &mut Response) {
    let Some((authority, rest)) = response.fields.get(Name::Location).and_then(split_url) else { return };
    let is_own = [&*server.label, &server.authority()].iter().any(|own| own.eq_ignore_ascii_case(&authority));
    if !is_own || authority.eq_ignore_ascii_case(request.authority()) || request.authority().is_empty() {
        return;
    }
    let (path, target) = (request.uri.path(), request.target().path());
    let stripped = match route.rewrite {
        Some(Rewrite::StripPrefix) => path.strip_suffix(target).or((target == "/").then_some(path)).unwrap_or_default(),
        _ => "",
    };
    let location = format!("{}://{}{stripped}{rest}", request.client.scheme(), request.authority());
    response.fields.set(Name::Location, location);
}

/// The host and port of an http or https URL, with the port spelled out, and what follows them.
fn split_url(url: &[u8]) -> Option<(String, &str)> {
    let (scheme, rest) = str::from_utf8(url).ok()?.split_once("://")?;
    let (_, port) = [("http", 80), ("https", 443)].into_iter().find(|(known, _)| scheme.eq_ignore_ascii_case(known))?;
    let (authority, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let has_port = authority.rsplit(']').next().is_some_and(|tail| tail.contains(':'));
    Some((if has_port { authority.into() } else { format!("{authority}:{port}") }, rest))
}
