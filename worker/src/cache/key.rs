//! The two names of a cached response: its key, which a request must match, and its URL, which a purge names.

use std::borrow::Cow;

use conf::{NamePatterns, Placeholder, RouteCache};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};

use super::policy::cookies;
use crate::message::{Name, Request, Uri, forwarded, template};

/// The bytes that are escaped in the path and the query of a URL's normal form.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'?').add(b'#');

/// Appends the key: route, scheme, host, target, and all that the app is told about the user.
#[inline]
pub fn write(key: &mut Vec<u8>, route: &RouteCache, request: &Request) {
    let ignored = &route.settings.ignore_query;
    key.extend_from_slice(route.id.as_bytes());
    key.extend_from_slice(if request.client.https { b"\nhttps://" } else { b"\nhttp://" });
    let host = key.len();
    key.extend_from_slice(request.fields.get(Name::Host).unwrap_or_default());
    key[host..].make_ascii_lowercase();
    key.extend_from_slice(without_ignored(&request.uri, ignored).as_bytes());
    if let Some(rewritten) = &request.rewritten {
        key.push(b' ');
        key.extend_from_slice(without_ignored(rewritten, ignored).as_bytes());
    }
    for placeholder in &route.keyed {
        key.push(b'\n');
        write_placeholder(key, placeholder, request);
    }
    // A trusted proxy also gets responses that no client may, such as an `X-Accel-Redirect` that is meant for it.
    if request.client.trusted {
        key.push(b'\n');
        write_claims(key, request);
    }
}

/// Appends every value that an app might take for the placeholder's. Apps differ in which of two headers or cookies
/// they choose, and in which spellings of a name they accept.
fn write_placeholder(key: &mut Vec<u8>, placeholder: &Placeholder, request: &Request) {
    match placeholder {
        Placeholder::Header(name) => {
            for field in request.fields.iter().filter(|field| field.is_like(name)) {
                if !field.is(name) {
                    key.push(b'~');
                    write_value(key, field.name);
                }
                write_value(key, field.value);
            }
        }
        Placeholder::Cookie(name) => {
            let pairs = cookies::pairs(&request.fields);
            let named = pairs.filter(|pair| cookies::has_name(pair, |found| found == name.as_bytes()));
            named.for_each(|pair| write_value(key, pair));
        }
        _ => write_value(key, &template::value(placeholder, request, &request.uri)),
    }
}

/// Appends a value with its length, so that no value can pass for two.
fn write_value(key: &mut Vec<u8>, value: &[u8]) {
    key.extend_from_slice(itoa::Buffer::new().format(value.len()).as_bytes());
    key.push(b':');
    key.extend_from_slice(value);
}

/// Appends what a trusted proxy tells the app, such as `X-Forwarded-Host`, apart from the client's address.
fn write_claims(key: &mut Vec<u8>, request: &Request) {
    for field in request.fields.iter().filter(|field| request.client.trusts_header(field.name)) {
        match field.known {
            Name::XForwardedProto if field.value == request.client.scheme().as_bytes() => {}
            Name::Forwarded => forwarded::parameter(&request.fields, "host").for_each(|host| write_value(key, host)),
            Name::XRequestId => {}
            _ if field.names_client() => {}
            _ => [&field.name.to_ascii_lowercase(), field.value].iter().for_each(|part| write_value(key, part)),
        }
    }
}

/// Returns the target without the parameters of `cache.ignore_query`. The others keep their order and spelling.
#[inline]
pub fn without_ignored<'a>(uri: &'a Uri, ignored: &NamePatterns) -> Cow<'a, str> {
    let Some(query) = uri.query().filter(|_| !ignored.is_empty()) else { return uri.as_str().into() };
    let is_kept = |pair: &&str| {
        let name = pair.split('=').next().unwrap_or_default();
        !ignored.matches(&Cow::from(percent_decode_str(name)))
    };
    let kept: Vec<_> = query.split('&').filter(is_kept).collect();
    if kept.is_empty() { uri.path().into() } else { format!("{}?{}", uri.path(), kept.join("&")).into() }
}

/// Returns a URL in the form that purges compare: with no scheme and no default port, the host in lower case, and one
/// spelling of the path and the query.
pub fn url(authority: &str, uri: &Uri, ignored: &NamePatterns) -> String {
    let host = [":80", ":443", ":"].iter().find_map(|port| authority.strip_suffix(port)).unwrap_or(authority);
    let mut url = host.strip_suffix('.').unwrap_or(host).replace(".:", ":").to_ascii_lowercase();
    url.extend(percent_encode(uri.decoded(), ESCAPED));
    if let Some((_, query)) = without_ignored(uri, ignored).split_once('?') {
        url.push('?');
        url.extend(percent_encode(&Cow::from(percent_decode_str(query)), ESCAPED));
    }
    url
}

/// Splits an absolute URL into its authority and its target. The scheme may be left out.
pub fn split_url(text: &str) -> Option<(&str, Uri)> {
    let is_http = |scheme: &str| ["http", "https"].iter().any(|known| scheme.eq_ignore_ascii_case(known));
    let rest = match conf::split_scheme(text) {
        Some((scheme, rest)) => is_http(scheme).then_some(rest)?,
        None => text.strip_prefix("//").unwrap_or(text),
    };
    let (authority, target) = conf::split_authority(rest);
    let slash = if target.starts_with('/') { "" } else { "/" };
    let uri = Uri::from_client(format!("{slash}{target}").replace(' ', "%20").as_bytes()).ok()?;
    (!authority.is_empty() && !authority.contains([' ', '@'])).then_some((authority, uri))
}

/// Resolves a `Location` against the request's URL (RFC 3986 section 5.2). Returns `None` if it is on another host.
pub fn resolve(reference: &str, request: &Request) -> Option<Uri> {
    if reference.starts_with("//") || conf::split_scheme(reference).is_some() {
        let (authority, uri) = split_url(reference)?;
        let everything = NamePatterns::default();
        return (url(authority, &uri, &everything) == url(request.authority(), &uri, &everything)).then_some(uri);
    }
    let path = request.uri.path();
    let base = match reference.as_bytes().first() {
        Some(b'/') => "",
        None | Some(b'?' | b'#') => path,
        Some(_) => &path[..path.rfind('/').map_or(0, |slash| slash + 1)],
    };
    Uri::from_client(format!("{base}{reference}").as_bytes()).ok()
}
