//! The parameters of a query.

use std::iter::once;

use super::Uri;

impl Uri {
    /// Returns the decoded values of a query parameter.
    pub fn parameter(&self, name: &str) -> impl Iterator<Item = Vec<u8>> {
        values(self.pairs(), move |own| decode_form(own).eq(name.bytes()))
    }

    /// Returns each value that some app may take for the parameter's. Apps differ on whether `;` is a separator, and on
    /// which names are the same.
    pub fn loose_parameter(&self, name: &str) -> impl Iterator<Item = Vec<u8>> {
        let with_parts = self.pairs().flat_map(|pair| {
            let parts = pair.contains(&b';').then(|| pair.split(|&byte| byte == b';'));
            once(pair).chain(parts.into_iter().flatten())
        });
        values(with_parts, move |own| is_like(own, name))
    }

    fn pairs(&self) -> impl Iterator<Item = &[u8]> {
        self.query().unwrap_or_default().as_bytes().split(|&byte| byte == b'&')
    }
}

/// Returns the decoded value of each pair whose encoded name passes `is_named`.
fn values<'a>(
    pairs: impl Iterator<Item = &'a [u8]>,
    is_named: impl Fn(&[u8]) -> bool,
) -> impl Iterator<Item = Vec<u8>> {
    pairs.filter_map(move |pair| {
        let mut halves = pair.splitn(2, |&byte| byte == b'=');
        is_named(halves.next()?).then(|| decode_form(halves.next().unwrap_or_default()).collect())
    })
}

/// Whether an app may take an encoded name for `name`. ASP.NET ignores letter case. PHP drops leading spaces, ends a
/// name at a NUL or an index, and turns a space, a dot or an unmatched `[` into `_`.
fn is_like(encoded: &[u8], name: &str) -> bool {
    let fold = |byte: u8| if b" .[".contains(&byte) { b'_' } else { byte.to_ascii_lowercase() };
    let mut own = decode_form(encoded).skip_while(|&byte| byte == b' ');
    name.trim_start_matches(' ').bytes().all(|byte| own.next().map(fold) == Some(fold(byte)))
        && matches!(own.next(), None | Some(0 | b'['))
}

/// Decodes a name or value of a query, in which `+` is a space.
fn decode_form(mut text: &[u8]) -> impl Iterator<Item = u8> {
    let digit = |byte: u8| char::from(byte).to_digit(16);
    std::iter::from_fn(move || match (*text.split_off_first()?, text) {
        (b'+', _) => Some(b' '),
        (b'%', &[high, low, ref rest @ ..]) if let Some((high, low)) = digit(high).zip(digit(low)) => {
            text = rest;
            Some((high << 4 | low) as u8)
        }
        (byte, _) => Some(byte),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parameter_is_found_in_any_spelling() {
        let uri = Uri::parse("/?a+b=1+2&a%20%62=%2B%3d=&a+b&a%2Bb=no&a+bc=no&a=no&&a+b=%4%zz%").unwrap();
        assert_eq!(uri.parameter("a b").collect::<Vec<_>>(), [&b"1 2"[..], b"+==", b"", b"%4%zz%"]);
    }

    #[test]
    fn a_loose_parameter_has_the_values_of_all_names_that_apps_take_for_it() {
        let values = |query: &str, name| {
            Uri::parse(&format!("/?{query}")).unwrap().loose_parameter(name).collect::<Vec<_>>().join(&b' ')
        };
        assert_eq!(values("a_b=1&A_B=2&a.b=3&a+b=4&a[b=5&+a_b=6&a_b%00c=7&a_b[]=8", "a_b"), b"1 2 3 4 5 6 7 8");
        assert_eq!(values("a-b=1&a_bc=2&a_=3&a[b]=4&ca_b=5", "a_b"), b"");
        assert_eq!(values("f[name]=1&f[age]=2&f=3", "f[name]"), b"1");
        assert_eq!(values("a=1;2&b;a=3", "a"), b"1;2 1 3");
        assert_eq!(values("a=1&b=2;3", "a"), b"1");
    }
}
