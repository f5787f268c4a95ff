//! Reads the names of a request's cookies in each of the ways that apps do.

use std::borrow::Cow;

use percent_encoding::percent_decode;

use crate::message::{Fields, Name};

/// Returns each `name=value`, as RFC 6265 section 4.2.1 separates them.
pub fn pairs(fields: &Fields) -> impl Iterator<Item = &[u8]> {
    fields.all(Name::Cookie).flat_map(|line| line.split(|&byte| byte == b';')).map(<[u8]>::trim_ascii)
}

/// Whether some app would find a cookie in `pair` whose name `is_wanted`. Older parsers also end a cookie at a comma or
/// a space.
pub fn has_name(pair: &[u8], is_wanted: impl Fn(&[u8]) -> bool) -> bool {
    let starts_with_wanted = |cookie: &[u8]| {
        let name = cookie.split(|&byte| byte == b'=').next().unwrap_or_default().trim_ascii();
        is_wanted(name) || as_php_reads(name).is_some_and(|name| is_wanted(&name))
    };
    let parts = pair.split(|byte| matches!(byte, b',' | b' ' | b'\t'));
    starts_with_wanted(pair) || parts.skip(1).filter(|part| part.contains(&b'=')).any(starts_with_wanted)
}

/// Returns the name with its escapes decoded and with `_` for a dot, a space or a bracket, if it has any of these.
fn as_php_reads(name: &[u8]) -> Option<Vec<u8>> {
    let is_replaced = |byte: &u8| matches!(byte, b'.' | b' ' | b'[' | b'+');
    name.iter().any(|byte| *byte == b'%' || is_replaced(byte)).then(|| {
        Cow::from(percent_decode(name)).iter().map(|byte| if is_replaced(byte) { b'_' } else { *byte }).collect()
    })
}
