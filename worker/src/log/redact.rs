//! `log.redact_query`.

use std::borrow::Cow;

use percent_encoding::percent_decode;

const MASK: &[u8] = b"REDACTED";

/// Masks the value of each named parameter in a text that holds URLs, or that `is_query` from its first byte.
///
/// Apps differ in how they split a query, so a name may start wherever one of them would see one, and a value ends
/// only where all agree.
#[inline]
pub fn redact<'a>(text: &'a [u8], is_query: bool, names: &[String]) -> Cow<'a, [u8]> {
    if names.is_empty() { text.into() } else { mask(text, is_query, names) }
}

fn mask<'a>(text: &'a [u8], is_query: bool, names: &[String]) -> Cow<'a, [u8]> {
    let (mut masked, mut copied) = (Vec::new(), 0);
    let mut name_start = is_query.then_some(0);
    for (at, byte) in text.iter().enumerate() {
        match byte {
            _ if at < copied => {}
            b'?' | b'&' | b';' | b'#' => name_start = Some(at + 1),
            b'=' if name_start.take().is_some_and(|start| names.iter().any(|name| spells(&text[start..at], name))) => {
                masked.extend_from_slice(&text[copied..=at]);
                masked.extend_from_slice(MASK);
                copied = memchr::memchr2(b'&', b' ', &text[at..]).map_or(text.len(), |length| at + length);
            }
            _ => {}
        }
    }
    if copied == 0 {
        return text.into();
    }
    masked.extend_from_slice(&text[copied..]);
    masked.into()
}

/// Whether some app takes `key` for `name`. ASP.NET ignores letter case, PHP drops leading spaces and reads a space
/// or a dot as `_`, and PHP and Rails read `name[…]` as a part of `name`.
fn spells(key: &[u8], name: &str) -> bool {
    let fold = |byte: u8| if b" +.".contains(&byte) { b'_' } else { byte.to_ascii_lowercase() };
    let mut key = percent_decode(key).skip_while(|byte| b" +".contains(byte)).map(fold);
    name.bytes().all(|byte| key.next() == Some(fold(byte))) && matches!(key.next(), None | Some(b'['))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_masked_under_any_spelling_of_its_name() {
        let names = ["token".to_owned(), "api_key".to_owned()];
        for (text, masked) in [
            ("/a?token=s&b=1&token=s", "/a?token=*&b=1&token=*"),
            ("/?%74oKEN=s;s=s?s&api.key=s&+api%20key=", "/?%74oKEN=*&api.key=*&+api%20key=*"),
            ("/?a=1;token[]=s&token%5Bx%5D=s", "/?a=1;token[]=*&token%5Bx%5D=*"),
            ("/?next=/b?token=s", "/?next=/b?token=*"),
            ("GET http://a/#token=s failed", "GET http://a/#token=* failed"),
            ("/token=1?tokens=1&atoken=1&a=token=1&token", "/token=1?tokens=1&atoken=1&a=token=1&token"),
        ] {
            assert_eq!(str::from_utf8(&redact(text.as_bytes(), false, &names)), Ok(&*masked.replace('*', "REDACTED")));
        }
        assert_eq!(*redact(b"token=s", true, &names), *b"token=REDACTED");
    }
}
