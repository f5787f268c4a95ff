//! Content codings, and which of them a client takes (RFC 9110 section 12.5.3).

use super::{Fields, Name};
use crate::mime::COMPRESSED_SUFFIXES;

/// A compression format, as named in `Content-Encoding`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Coding {
    Zstd,
    Brotli,
    Gzip,
}

impl Coding {
    /// The order of preference for bytes that are compressed once and sent often: the smallest output first.
    pub const BY_SIZE: [Self; 3] = [Self::Brotli, Self::Zstd, Self::Gzip];
    /// The order of preference for bytes that are compressed on the fly: the fastest first.
    pub const BY_SPEED: [Self; 3] = [Self::Zstd, Self::Brotli, Self::Gzip];

    pub fn token(self) -> &'static str {
        ["zstd", "br", "gzip"][self as usize]
    }

    /// Returns the extension of a file in this coding.
    pub fn suffix(self) -> &'static str {
        COMPRESSED_SUFFIXES[self as usize]
    }
}

/// The q-value that `Accept-Encoding` gives each coding, in thousandths.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct AcceptedCodings([u16; 3]);

impl AcceptedCodings {
    /// Parses `Accept-Encoding`. No coding is accepted if the field is absent, or if `identity` has a higher q-value.
    pub fn of(fields: &Fields) -> Self {
        let (mut named, mut others, mut identity) = ([None; 3], 0, 0);
        for (token, weight) in fields.list(Name::AcceptEncoding).map(weighted) {
            let is = |name: &str| token.eq_ignore_ascii_case(name.as_bytes());
            match Coding::BY_SPEED.into_iter().find(|coding| is(coding.token())) {
                Some(coding) => named[coding as usize] = Some(weight),
                None if is("x-gzip") => named[Coding::Gzip as usize] = Some(weight),
                None if is("identity") => identity = weight,
                None if is("*") => others = weight,
                None => {}
            }
        }
        Self(named.map(|weight| Some(weight.unwrap_or(others)).filter(|&weight| weight >= identity).unwrap_or(0)))
    }

    /// Returns the coding among `offered` with the highest q-value, and of equals the first.
    pub fn best(self, offered: impl IntoIterator<Item = Coding>) -> Option<Coding> {
        let weight = |coding: &Coding| self.0[*coding as usize];
        offered.into_iter().filter(|coding| weight(coding) > 0).min_by_key(|coding| std::cmp::Reverse(weight(coding)))
    }
}

/// Splits a member such as `gzip;q=0.5` into its name and its weight. A weight that cannot be read is zero.
pub fn weighted(member: &[u8]) -> (&[u8], u16) {
    let mut parts = member.split(|&byte| byte == b';').map(<[u8]>::trim_ascii);
    let name = parts.next().unwrap_or_default();
    let weight = parts.find_map(|part| match part {
        [b'q' | b'Q', rest @ ..] => rest.trim_ascii().strip_prefix(b"="),
        _ => None,
    });
    let thousandths = |text: &[u8]| {
        let weight: f32 = str::from_utf8(text.trim_ascii()).ok()?.parse().ok()?;
        Some((weight.clamp(0.0, 1.0) * 1000.0).round() as u16)
    };
    (name, weight.map_or(1000, |text| thousandths(text).unwrap_or(0)))
}

#[cfg(test)]
mod tests {
    use super::{Coding::*, *};

    #[test]
    fn the_clients_weights_come_before_our_order() {
        for (value, best) in [
            ("gzip, deflate, br, zstd", Some(Brotli)),
            ("GZip", Some(Gzip)),
            ("x-gzip", Some(Gzip)),
            ("br;q=0.5, gzip ; Q=0.501", Some(Gzip)),
            ("*, br;q=0", Some(Zstd)),
            ("gzip, identity", Some(Gzip)),
            ("gzip;q=0.5, identity", None),
            ("gzip;q=0.000", None),
            ("gzip;q=much", None),
            ("*;q=0", None),
            ("gzipped, deflate", None),
            ("", None),
        ] {
            let mut fields = Fields::default();
            fields.push(Name::AcceptEncoding, value);
            assert_eq!(AcceptedCodings::of(&fields).best(Coding::BY_SIZE), best, "{value}");
        }
    }
}
