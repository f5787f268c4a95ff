//! Parses `Cache-Control` (RFC 9111 section 5.2) and `CDN-Cache-Control` (RFC 9213).

use sfv::{BareItem, Dictionary, ListEntry, Parser};

use crate::message::{Fields, Name};

/// The value that a larger count of seconds stands for (RFC 9111 section 1.2.2).
const MAX_SECONDS: u64 = 1 << 31;

/// The directives of a request or a response. Spans are in milliseconds, and a malformed one is zero.
#[derive(Debug, Default)]
pub struct Directives {
    pub max_age: Option<u64>,
    pub s_maxage: Option<u64>,
    pub stale_while_revalidate: Option<u64>,
    pub stale_if_error: Option<u64>,
    pub max_stale: Option<u64>,
    pub min_fresh: Option<u64>,
    pub no_store: bool,
    /// `no-cache` and `private` with no field names.
    pub no_cache: bool,
    pub private: bool,
    pub public: bool,
    pub must_revalidate: bool,
    pub proxy_revalidate: bool,
    pub must_understand: bool,
    pub only_if_cached: bool,
    /// The field names that `no-cache` and `private` list.
    pub withheld: Vec<Vec<u8>>,
    /// Whether these are from `CDN-Cache-Control`, which also overrides `Expires`.
    pub is_targeted: bool,
}

impl Directives {
    pub fn of_request(fields: &Fields) -> Self {
        let mut directives = Self::default();
        for line in fields.all(Name::CacheControl) {
            for member in members(line) {
                let (name, argument) = match member.iter().position(|&byte| byte == b'=') {
                    Some(equals) => (&member[..equals], Some(unquote(&member[equals + 1..]))),
                    None => (member, None),
                };
                directives.add(&name.trim_ascii().to_ascii_lowercase(), argument);
            }
        }
        directives
    }

    /// Reads a valid `CDN-Cache-Control`, and else `Cache-Control` with nginx's `X-Accel-Expires`.
    pub fn of_response(fields: &Fields) -> Self {
        Self::targeted(fields).unwrap_or_else(|| {
            let mut directives = Self::of_request(fields);
            match fields.get(Name::XAccelExpires).and_then(seconds) {
                Some(0) => directives.no_store = true,
                Some(lifetime) => (directives.max_age, directives.s_maxage) = (Some(lifetime), None),
                None => {}
            }
            directives
        })
    }

    fn targeted(fields: &Fields) -> Option<Self> {
        let text = fields.named("CDN-Cache-Control").collect::<Vec<_>>().join(&b", "[..]);
        let members = Parser::new(&text).parse::<Dictionary>().ok().filter(|members| !members.is_empty())?;
        let mut directives = Self { is_targeted: true, ..Self::default() };
        for (name, member) in &members {
            let name = name.as_str().as_bytes();
            match member {
                ListEntry::Item(item) => match &item.bare_item {
                    BareItem::Boolean(false) => {}
                    BareItem::Integer(count) => directives.add(name, Some(i64::from(*count).to_string().as_bytes())),
                    // A span of another type is malformed, and a list of field names counts for all fields.
                    _ => directives.add(name, None),
                },
                ListEntry::InnerList(_) => directives.add(name, None),
            }
        }
        Some(directives)
    }

    /// Of repeated spans the shortest counts.
    fn add(&mut self, name: &[u8], argument: Option<&[u8]>) {
        let span = argument.and_then(seconds).unwrap_or(0);
        let shorten = |slot: &mut Option<u64>| *slot = Some(slot.map_or(span, |earlier| earlier.min(span)));
        let names = argument.into_iter().flat_map(members).map(Vec::from);
        match name {
            b"max-age" => shorten(&mut self.max_age),
            b"s-maxage" => shorten(&mut self.s_maxage),
            b"stale-while-revalidate" => shorten(&mut self.stale_while_revalidate),
            b"stale-if-error" => shorten(&mut self.stale_if_error),
            b"min-fresh" => shorten(&mut self.min_fresh),
            b"max-stale" if argument.is_none() => self.max_stale = Some(u64::MAX),
            b"max-stale" => shorten(&mut self.max_stale),
            b"no-cache" | b"private" if names.clone().next().is_some() => self.withheld.extend(names),
            b"no-cache" => self.no_cache = true,
            b"private" => self.private = true,
            b"no-store" => self.no_store = true,
            b"public" => self.public = true,
            b"must-revalidate" => self.must_revalidate = true,
            b"proxy-revalidate" => self.proxy_revalidate = true,
            b"must-understand" => self.must_understand = true,
            b"only-if-cached" => self.only_if_cached = true,
            _ => {}
        }
    }
}

/// Parses delta-seconds into milliseconds.
pub fn seconds(digits: &[u8]) -> Option<u64> {
    let add =
        |sum: u64, digit: &u8| digit.is_ascii_digit().then(|| (sum * 10 + u64::from(digit - b'0')).min(MAX_SECONDS));
    Some(digits.iter().try_fold(0, add).filter(|_| !digits.is_empty())? * 1000)
}

/// Splits a list outside of quoted strings. A semicolon separates too, since `private; max-age=60` is a common slip
/// whose first word must not be lost.
fn members(line: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let members = line.split(move |&byte| {
        is_quoted ^= byte == b'"' && !is_escaped;
        is_escaped = is_quoted && byte == b'\\' && !is_escaped;
        matches!(byte, b',' | b';') && !is_quoted
    });
    members.map(<[u8]>::trim_ascii).filter(|member| !member.is_empty())
}

fn unquote(argument: &[u8]) -> &[u8] {
    argument.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\"")).unwrap_or(argument)
}
