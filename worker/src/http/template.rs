//! Fills in placeholders, each escaped for the place where it lands.

use std::borrow::Cow;

use conf::{Part, Placeholder, Template};
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_encode};

use super::{Name, Request, Uri};

/// What is escaped in text that is one component of a URL.
const COMPONENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// What is escaped in a decoded path that becomes a path again.
pub const PATH: &AsciiSet = &COMPONENT.remove(b'/').remove(b'+').remove(b',').remove(b'=').remove(b':').remove(b'@');
/// What is escaped in a part of a URL that lands in its own place. Browsers take a backslash for a slash.
const ENCODED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'\\');
/// The same, where the part becomes the value of a query parameter.
const ENCODED_VALUE: &AsciiSet = &ENCODED.add(b'&').add(b'=').add(b'+').add(b'?').add(b';').add(b'%');

/// The value of a placeholder, with no escaping. The path and query are those of `uri`.
pub fn value<'a>(placeholder: &Placeholder, request: &'a Request, uri: &'a Uri) -> Cow<'a, [u8]> {
    let text = |text: &'a str| Cow::Borrowed(text.as_bytes());
    match placeholder {
        Placeholder::Scheme => text(request.client.scheme()),
        Placeholder::Host => request.host().into_owned().into_bytes().into(),
        Placeholder::Method => text(request.method.as_str()),
        Placeholder::Path => text(uri.path()),
        Placeholder::Query => text(uri.query().unwrap_or_default()),
        Placeholder::Uri => text(uri.as_str()),
        Placeholder::ClientIp => request.client.ip.to_string().into_bytes().into(),
        Placeholder::RequestId => request.id().into(),
        Placeholder::ClientSubject => text(request.client.subject.as_deref().unwrap_or_default()),
        Placeholder::User => text(request.user.as_deref().unwrap_or_default()),
        Placeholder::Header(name) => {
            let separator = if Name::of(name.as_bytes()) == Name::Cookie { b"; " } else { b", " };
            request.fields.named(name).collect::<Vec<_>>().join(&separator[..]).into()
        }
        Placeholder::Cookie(name) => request.cookie(name).unwrap_or_default().into(),
        Placeholder::Capture(group) => {
            request.captures.get(group - 1).map_or(&[][..], |range| &request.uri.decoded()[range.clone()]).into()
        }
    }
}

/// A field value or a key. Control characters are percent-encoded, so that no placeholder can end a line.
pub fn text(template: &Template, request: &Request) -> Vec<u8> {
    render(template, |text, placeholder| {
        for byte in value(placeholder, request, &request.uri).iter() {
            match byte {
                ..b' ' | 0x7f if *byte != b'\t' => text.extend(percent_encoding::percent_encode_byte(*byte).bytes()),
                _ => text.push(*byte),
            }
        }
    })
}

/// A URL, or a path with its query. Placeholders take the path and query from `uri`, and cannot change which part
/// of the URL the text after them belongs to.
pub fn url(template: &Template, request: &Request, uri: &Uri) -> String {
    let mut url = render(template, |url, placeholder| {
        let value = value(placeholder, request, uri);
        let escapes = match (Place::after(url), placeholder) {
            (Place::Start | Place::Host, Placeholder::Host) => ENCODED,
            (Place::Query, Placeholder::Query) if matches!(url.last(), Some(b'?' | b'&' | b'#')) => ENCODED,
            (Place::Query, Placeholder::Path | Placeholder::Uri | Placeholder::Query) => ENCODED_VALUE,
            (Place::Query, _) => COMPONENT,
            (Place::Host, _) if url.ends_with(b"//") => COMPONENT,
            (_, Placeholder::Path | Placeholder::Uri) => ENCODED,
            (Place::Path, Placeholder::Capture(_)) => PATH,
            (_, Placeholder::Capture(_)) if value.starts_with(b"/") => PATH,
            (Place::Start, Placeholder::Capture(_)) => const { &PATH.add(b':') },
            _ => COMPONENT,
        };
        url.extend(percent_encode(&value, escapes).flat_map(str::bytes));
    });
    // Two slashes at the start would name a host, which only the operator's own text may do.
    if !matches!(template.parts.first(), Some(Part::Text(text)) if text.starts_with("//")) {
        url.drain(..url.iter().take_while(|&&byte| byte == b'/').count().saturating_sub(1));
    }
    percent_encode(&url, const { &CONTROLS.add(b' ') }).collect()
}

fn render(template: &Template, mut fill: impl FnMut(&mut Vec<u8>, &Placeholder)) -> Vec<u8> {
    let mut rendered = Vec::new();
    for part in &template.parts {
        match part {
            Part::Text(text) => rendered.extend_from_slice(text.as_bytes()),
            Part::Request(placeholder) => fill(&mut rendered, placeholder),
            Part::Outcome(_) => {}
        }
    }
    rendered
}

/// The part of a URL that comes next.
enum Place {
    Start,
    Host,
    Path,
    /// Or the fragment.
    Query,
}

impl Place {
    fn after(url: &[u8]) -> Self {
        if url.contains(&b'?') || url.contains(&b'#') {
            return Self::Query;
        }
        match url.iter().position(|&byte| byte == b'/').map(|slash| &url[slash..]) {
            None => Self::Start,
            Some([b'/', b'/', host @ ..]) if !host.contains(&b'/') => Self::Host,
            Some(_) => Self::Path,
        }
    }
}
