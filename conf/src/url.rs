//! Splits and percent-encodes URLs. The worker splits its URLs with these functions too.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

/// The ASCII characters that no part of a URL may hold (RFC 3986 section 2).
const NOT_IN_URL: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'\\').add(b'^').add(b'`').add(b'{').add(b'|').add(b'}');

/// Splits `scheme://rest` into the scheme and the rest. A `://` in the path or query does not count.
pub fn split_scheme(url: &str) -> Option<(&str, &str)> {
    url.split_once("://").filter(|(scheme, _)| !scheme.contains(['/', '?']))
}

/// Splits the text after `//` into the authority and the path, query and fragment (RFC 3986 section 3.2).
pub fn split_authority(rest: &str) -> (&str, &str) {
    rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()))
}

/// Percent-encodes what a URL cannot hold, and keeps existing escapes. Returns `None` if an escape is malformed.
pub(crate) fn encode(text: &str) -> Option<String> {
    let is_escape = |after: &str| after.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    text.split('%').skip(1).all(is_escape).then(|| utf8_percent_encode(text, NOT_IN_URL).to_string())
}
