//! Weakens the ETag of a response that is compressed on the fly, and restores it in later requests.
//!
//! The tag must become weak, since a strong one promises the same bytes (RFC 9110 section 8.8.1). But a weak tag never
//! satisfies `If-Match`, so the app has to get its own back. A suffix tells the tags that we have weakened from those
//! that the app made weak itself.

use std::borrow::Cow;

use super::{Fields, Name};

const SUFFIX: &[u8] = b"+z";

/// Returns the tag for the compressed form, or `None` if `tag` is weak already.
pub fn weaken(tag: &[u8]) -> Option<Vec<u8>> {
    let (opaque, quote) = split_final_quote(tag);
    (!tag.starts_with(b"W/")).then(|| [b"W/", opaque, SUFFIX, quote].concat())
}

/// Undoes `weaken`. Any other tag stays as it is.
pub fn original(tag: &[u8]) -> Cow<'_, [u8]> {
    let (opaque, quote) = split_final_quote(tag);
    match opaque.strip_prefix(b"W/").and_then(|opaque| opaque.strip_suffix(SUFFIX)) {
        // `weaken` never puts the suffix after the closing quote.
        Some(opaque) if !quote.is_empty() || !opaque.ends_with(b"\"") => [opaque, quote].concat().into(),
        _ => tag.into(),
    }
}

/// Returns the tags in all lines of a field. A tag may hold a comma.
pub fn list(fields: &Fields, name: Name) -> impl Iterator<Item = &[u8]> {
    fields.all(name).flat_map(|line| {
        let mut is_quoted = false;
        let members = line.split(move |&byte| {
            is_quoted ^= byte == b'"';
            byte == b',' && !is_quoted
        });
        members.map(<[u8]>::trim_ascii)
    })
}

/// Puts the original tags back into the conditions of a request. `If-Range` keeps its weak tag and so fails, because
/// the client's part is of the compressed bytes.
pub fn restore(fields: &mut Fields) {
    for name in [Name::IfMatch, Name::IfNoneMatch] {
        if list(fields, name).any(|tag| *original(tag) != *tag) {
            let tags = list(fields, name).map(original).collect::<Vec<_>>().join(&b", "[..]);
            fields.set(name, tags);
        }
    }
}

/// Splits off the closing quote, if there is one. Some apps leave out the quotes.
fn split_final_quote(tag: &[u8]) -> (&[u8], &[u8]) {
    tag.split_at(tag.len() - usize::from(tag.ends_with(b"\"")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_tag_that_was_weakened_here_is_restored() {
        for tag in [&br#""a""#[..], b"a"] {
            assert_eq!(original(&weaken(tag).unwrap()), tag);
        }
        for tag in [&br#"W/"a"+z"#[..], br#"W/"a""#, br#""a+z""#] {
            assert_eq!(original(tag), tag);
        }
    }
}
