//! Masks the query parameters that `log.redact_query` names, and the credentials in a URL.

use std::borrow::Cow;

use percent_encoding::percent_decode;

const MASK: &[u8] = b"REDACTED";

/// Masks the value of each named parameter in a text that holds URLs, or that `is_query` from its first byte.
///
/// Apps differ in how they split a query, so a name may start wherever one of them would see one, and a value ends
/// only where all agree.
#[inline]
pub fn redact<'a>(text: &'a [u8], is_query: bool, names: &[String]) -> Cow<'a, [u8]> {
    // Most targets have no `=`, plain or encoded, and cost only this scan.
    if names.is_empty() || memchr::memchr2(b'=', b'%', text).is_none() {
        return text.into();
    }
    mask(text, is_query, names)
}

/// Masks the `user:password` of an absolute URL (RFC 3986 section 3.2.1), which some clients leave in a Referer.
#[inline]
pub fn redact_userinfo(url: &[u8]) -> Cow<'_, [u8]> {
    if memchr::memchr(b'@', url).is_none() {
        return url.into();
    }
    let scheme = url.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"+-.:".contains(byte)).count();
    let Some(rest) = url[scheme..].strip_prefix(b"//").filter(|_| scheme > 0) else { return url.into() };
    let authority = &rest[..memchr::memchr3(b'/', b'?', b'#', rest).unwrap_or(rest.len())];
    match memchr::memrchr(b'@', authority) {
        Some(at) => [&url[..scheme + 2], MASK, &rest[at..]].concat().into(),
        None => url.into(),
    }
}

/// Like `redact_userinfo`, for a message that may quote URLs anywhere.
pub fn redact_userinfo_in_text(text: &[u8]) -> Vec<u8> {
    let words = text.split_inclusive(u8::is_ascii_whitespace).flat_map(|word| {
        let start = memchr::memmem::find(word, b"://").map_or(word.len(), |colon| colon.saturating_sub(1));
        [&word[..start], &redact_userinfo(&word[start..])].concat()
    });
    words.collect()
}

/// Does the masking. A URL inside a parameter's value has its delimiters percent-encoded, so those count as delimiters
/// too.
fn mask<'a>(text: &'a [u8], is_query: bool, names: &[String]) -> Cow<'a, [u8]> {
    let (mut masked, mut copied) = (Vec::new(), 0);
    let mut name_start = is_query.then_some(0);
    for at in 0..text.len() {
        let (delimiter, after) = match text[at..] {
            _ if at < copied => continue,
            [delimiter @ (b'?' | b'&' | b';' | b'#' | b'='), ..] => (delimiter, at + 1),
            [b'%', b'3', b'F' | b'f', ..] | [b'%', b'2', b'6' | b'3', ..] => (b'&', at + 3),
            [b'%', b'3', b'D' | b'd', ..] => (b'=', at + 3),
            _ => continue,
        };
        if delimiter != b'=' {
            name_start = Some(after);
        } else if name_start.take().is_some_and(|start| is_listed(&text[start..at], names)) {
            masked.extend_from_slice(&text[copied..after]);
            masked.extend_from_slice(MASK);
            copied = memchr::memchr2(b'&', b' ', &text[at..]).map_or(text.len(), |length| at + length);
        }
    }
    if copied == 0 {
        return text.into();
    }
    masked.extend_from_slice(&text[copied..]);
    masked.into()
}

/// Whether `key` is a spelling of one of `names`. Letter case and the marks between words do not count: PHP reads a
/// space or a dot as `_`, and other apps write `accessToken`. PHP and Rails read `name[…]` and `user[name]` as nested
/// parameters.
fn is_listed(key: &[u8], names: &[String]) -> bool {
    let key = Cow::from(percent_decode(key));
    let nested = memchr::memchr_iter(b'[', &key).map(|at| &key[at + 1..]);
    [&key[..]].into_iter().chain(nested).any(|key| {
        names.iter().any(|name| {
            let mut rest = letters(key);
            letters(name.as_bytes()).all(|letter| rest.next() == Some(letter))
                && matches!(rest.next(), None | Some(b'[' | b']'))
        })
    })
}

fn letters(name: &[u8]) -> impl Iterator<Item = u8> {
    name.iter().filter(|byte| !matches!(byte, b' ' | b'+' | b'.' | b'-' | b'_')).map(u8::to_ascii_lowercase)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_credentials_of_a_url_are_masked() {
        for (url, masked) in [
            ("https://ann:p@ss@a.test/b@c", "https://REDACTED@a.test/b@c"),
            ("HTTP://token@a.test", "HTTP://REDACTED@a.test"),
            ("https://a.test/@ann?b=c@d", "https://a.test/@ann?b=c@d"),
            ("//ann@b", "//ann@b"),
        ] {
            assert_eq!(str::from_utf8(&redact_userinfo(url.as_bytes())), Ok(masked));
        }
    }

    #[test]
    fn credentials_are_masked_wherever_a_message_quotes_a_url() {
        let masked = redact_userinfo_in_text(b"dsn='db://a:b=c@d' http://e by f@g :// \"http://h@i/j@k\"");
        assert_eq!(str::from_utf8(&masked), Ok("dsn='db://REDACTED@d' http://e by f@g :// \"http://REDACTED@i/j@k\""));
    }

    #[test]
    fn a_value_is_masked_under_any_spelling_of_its_name() {
        let names = ["token".to_owned(), "api_key".to_owned()];
        for (text, masked) in [
            ("/a?token=s&b=1&token=s", "/a?token=*&b=1&token=*"),
            ("/?%74oKEN=s;s=s?s&api.key=s&+api%20key=", "/?%74oKEN=*&api.key=*&+api%20key=*"),
            ("/?a=1;token[]=s&token%5Bx%5D=s", "/?a=1;token[]=*&token%5Bx%5D=*"),
            ("/?apiKey=s&_token=s&api_keys=1", "/?apiKey=*&_token=*&api_keys=1"),
            ("/?next=/b?token=s", "/?next=/b?token=*"),
            ("/?next=%2Fb%3Fa%3D1%26token%3ds%26s&b=1", "/?next=%2Fb%3Fa%3D1%26token%3d*&b=1"),
            ("/?user[token]=s&a%5Bapi-key%5D=s&a[tokens]=1", "/?user[token]=*&a%5Bapi-key%5D=*&a[tokens]=1"),
            ("GET http://a/#token=s failed", "GET http://a/#token=* failed"),
            ("/token=1?tokens=1&atoken=1&a=token=1&token", "/token=1?tokens=1&atoken=1&a=token=1&token"),
        ] {
            assert_eq!(str::from_utf8(&redact(text.as_bytes(), false, &names)), Ok(&*masked.replace('*', "REDACTED")));
        }
        assert_eq!(*redact(b"token=s", true, &names), *b"token=REDACTED");
    }
}
