//! Fills in placeholders, each escaped for the place where it lands.

use std::{borrow::Cow, ops::Range, time::SystemTime};

use conf::{Placeholder, Template, TemplatePart};
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use super::{Name, Refusal, Request, Uri, trace};

/// The bytes to escape in one component of a URL: all but the unreserved characters of RFC 3986.
pub const COMPONENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// The bytes to escape where a path is put into a path, or a query into a query. Browsers take a backslash for a slash.
const ENCODED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'\\');
/// The bytes to escape where a path or query becomes the value of a query parameter.
const ENCODED_VALUE: &AsciiSet = &ENCODED.add(b'&').add(b'=').add(b'+').add(b'?').add(b';').add(b'%');

/// Returns the value of a placeholder, with no escaping. The path and query are those of `uri`.
pub fn value<'a>(placeholder: &Placeholder, request: &'a Request, uri: &'a Uri) -> Cow<'a, [u8]> {
    let text = |text: &'a str| Cow::Borrowed(text.as_bytes());
    match placeholder {
        Placeholder::Scheme => text(request.client.scheme()),
        Placeholder::Host => request.host().into_owned().into_bytes().into(),
        Placeholder::Method => text(request.method.as_str()),
        Placeholder::Path => text(uri.path()),
        Placeholder::Query => text(uri.query().unwrap_or_default()),
        Placeholder::AndQuery => match uri.query().filter(|query| !query.is_empty()) {
            Some(query) => [b"&", query.as_bytes()].concat().into(),
            None => Cow::default(),
        },
        Placeholder::Uri => text(uri.as_str()),
        Placeholder::ClientIp => request.client.ip.to_string().into_bytes().into(),
        Placeholder::ClientPort => {
            let port = request.client.port.filter(|_| request.client.ip == request.client.peer);
            port.map(|port| port.to_string()).unwrap_or_default().into_bytes().into()
        }
        Placeholder::UnixTime => {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            format!("{}.{:03}", now.as_secs(), now.subsec_millis()).into_bytes().into()
        }
        Placeholder::RequestId => request.id().into(),
        Placeholder::TraceId => trace::id(&request.fields).unwrap_or_default().into(),
        Placeholder::ClientSubject => text(request.client.subject.as_deref().unwrap_or_default()),
        Placeholder::User => text(request.user.as_deref().unwrap_or_default()),
        Placeholder::Header(name) => {
            let separator = if Name::of(name.as_bytes()) == Name::Cookie { b"; " } else { b", " };
            request.fields.named(name).collect::<Vec<_>>().join(&separator[..]).into()
        }
        Placeholder::Cookie(name) => request.cookie(name).unwrap_or_default().into(),
        Placeholder::Capture(group) => request.uri.decoded()[capture(*group, request)].into(),
    }
}

fn capture(group: usize, request: &Request) -> Range<usize> {
    request.captures.get(group - 1).cloned().unwrap_or_default()
}

/// Expands a template for a field value or a key. Control characters are percent-encoded, so that no placeholder can
/// end a line.
pub fn text(template: &Template, request: &Request) -> Vec<u8> {
    let mut text = Vec::new();
    for part in &template.parts {
        match part {
            TemplatePart::Text(own) => text.extend_from_slice(own.as_bytes()),
            TemplatePart::Request(placeholder) => {
                value(placeholder, request, &request.uri).iter().for_each(|&byte| match byte {
                    ..b' ' | 0x7f if byte != b'\t' => text.extend(percent_encoding::percent_encode_byte(byte).bytes()),
                    _ => text.push(byte),
                })
            }
            TemplatePart::Outcome(_) => {}
        }
    }
    text
}

/// Expands a template for a URL, or a path with its query. Placeholders take the path and query from `uri`. Which part
/// of the URL each one lands in follows from the template alone, never from a value.
pub fn url(template: &Template, request: &Request, uri: &Uri) -> Result<String, Refusal> {
    // The skeleton is the URL with an `x` in place of each value, and so shows the structure that the operator meant.
    let (mut url, mut skeleton, mut path_start) = (String::new(), String::new(), None);
    for (index, part) in template.parts.iter().enumerate() {
        match part {
            TemplatePart::Text(text) => {
                url += text;
                skeleton += text;
            }
            TemplatePart::Request(placeholder) => {
                let escaping = Escaping::between(&skeleton, placeholder, &template.parts[index + 1..]);
                let in_segment = !(escaping.opens_path || url.is_empty() || url.ends_with('/'));
                let value = match placeholder {
                    Placeholder::Capture(group) if escaping.in_path => spelling(*group, request, in_segment),
                    _ => value(placeholder, request, uri),
                };
                if escaping.opens_path {
                    path_start = Some(url.len());
                    skeleton += if skeleton.ends_with("//") { "x/" } else { "/" };
                }
                url.extend(percent_encode(&value, escaping.escapes));
                skeleton.push('x');
            }
            TemplatePart::Outcome(_) => {}
        }
    }
    // The value that opens the path may have no slash, an escaped one, or be empty and leave its place to the next.
    if let Some(start) = path_start.filter(|&start| url[start..].starts_with(|first| !"/?#".contains(first))) {
        url.insert(start, '/');
    }
    keep_host_in_place(&mut url, &skeleton);
    // An empty `{query}` leaves no `?` behind. In a fragment, a `?` is only text.
    if url.len() > 1 && url.ends_with('?') && url.find(['?', '#']) == Some(url.len() - 1) {
        url.pop();
    }
    // Escaping cannot stop a value from climbing out of its directory, since `%2E` is a dot too. So refuse it.
    if dot_segments(&url) > dot_segments(&skeleton) {
        return Err(Refusal::bad_request("a placeholder would put a dot segment into a path"));
    }
    Ok(percent_encode(url.as_bytes(), const { &CONTROLS.add(b' ') }).collect())
}

/// Returns a capture group as the client spelled it. Repeated slashes before it are dropped if they would split a
/// segment.
fn spelling(group: usize, request: &Request, in_segment: bool) -> Cow<'_, [u8]> {
    let part = capture(group, request);
    let spelling = request.uri.spelling_of(part.clone());
    if !in_segment || request.uri.decoded()[part].starts_with(b"/") {
        return spelling;
    }
    let mut rest = &*spelling;
    while let [b'/', after @ ..] | [b'%', b'2', b'F' | b'f', after @ ..] = rest {
        rest = after;
    }
    rest.to_vec().into()
}

/// Repairs a URL in which values that are empty, or start with slashes, have turned a path segment into the host.
fn keep_host_in_place(url: &mut String, skeleton: &str) {
    let Some(start) = host_start(url) else { return };
    let slashes = url[start..].bytes().take_while(|&byte| byte == b'/').count();
    match host_start(skeleton) {
        // Only the operator's own text may announce a host.
        None => url.replace_range(start - 1..start + slashes, ""),
        // Browsers skip a third slash.
        Some(own) if slashes > 0 && !skeleton[own..].starts_with('/') => url.insert_str(start, "localhost"),
        Some(_) => {}
    }
}

/// Returns the offset after the two slashes that start the URL or follow its scheme.
fn host_start(url: &str) -> Option<usize> {
    let (scheme, rest) = url.split_at(url.find(['/', '?', '#'])?);
    (rest.starts_with("//") && (scheme.is_empty() || scheme.ends_with(':'))).then_some(scheme.len() + 2)
}

/// Counts dot segments as apps may see them: some decode a path before they split it, and Java's servers drop a
/// `;parameter`.
fn dot_segments(url: &str) -> usize {
    let path = Cow::from(percent_decode_str(url.split(['?', '#']).next().unwrap_or_default()));
    path.split(|&byte| byte == b'/')
        .filter(|name| matches!(name, [b'.'] | [b'.', b'.'] | [b'.', b'.', b';', ..]))
        .count()
}

/// How the value of one placeholder is escaped, given its position in the URL.
struct Escaping {
    escapes: &'static AsciiSet,
    opens_path: bool,
    /// Whether the value lands in the path. A group then keeps the client's spelling, so that a `%2F` does not become a
    /// slash.
    in_path: bool,
}

impl Escaping {
    fn between(skeleton: &str, placeholder: &Placeholder, rest: &[TemplatePart]) -> Self {
        let url_part = UrlPart::after(skeleton);
        let next = rest.iter().find_map(|part| match part {
            TemplatePart::Text(text) => text.chars().next(),
            part => matches!(part, TemplatePart::Request(Placeholder::Path | Placeholder::Uri)).then_some('/'),
        });
        // In `https://example.com{1}`, the value `.evil.test` must not become part of the host.
        let host_is_whole = || {
            skeleton.ends_with(|last: char| last.is_ascii_alphanumeric() || last == ']')
                && matches!(next, None | Some('/' | '?' | '#'))
        };
        let opens_path = match (url_part, placeholder) {
            (UrlPart::Start | UrlPart::Host, Placeholder::Path | Placeholder::Uri) => true,
            (UrlPart::Host, _) => host_is_whole(),
            _ => false,
        };
        let url_part = if opens_path { UrlPart::Path } else { url_part };
        let in_path = matches!(url_part, UrlPart::Path) || matches!(url_part, UrlPart::Start) && next != Some(':');
        let escapes = match (url_part, placeholder) {
            (UrlPart::Start | UrlPart::Host, Placeholder::Host) => ENCODED,
            (UrlPart::Start, Placeholder::Capture(_)) if in_path => const { &ENCODED.add(b':') },
            (UrlPart::Path, Placeholder::Capture(_)) => ENCODED,
            (UrlPart::Path, Placeholder::Uri) if matches!(next, None | Some('&' | '#')) => ENCODED,
            (UrlPart::Path, Placeholder::Path | Placeholder::Uri) => const { &ENCODED.add(b'?') },
            (UrlPart::Query, Placeholder::AndQuery) => ENCODED,
            (UrlPart::Query, Placeholder::Query) if skeleton.ends_with(['?', '&', '#']) => ENCODED,
            (UrlPart::Query, Placeholder::Path | Placeholder::Uri | Placeholder::Query) => ENCODED_VALUE,
            _ => COMPONENT,
        };
        Self { escapes, opens_path, in_path }
    }
}

/// The part of a URL that the next value lands in.
#[derive(Clone, Copy)]
enum UrlPart {
    Start,
    Host,
    Path,
    /// The query or the fragment.
    Query,
}

impl UrlPart {
    fn after(skeleton: &str) -> Self {
        match skeleton.split_once('/') {
            _ if skeleton.contains(['?', '#']) => Self::Query,
            None => Self::Start,
            Some((_, rest)) if rest.strip_prefix('/').is_some_and(|host| !host.contains('/')) => Self::Host,
            Some(_) => Self::Path,
        }
    }
}
