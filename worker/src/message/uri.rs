//! The path and query of a request, in its three spellings: as sent, as forwarded, and as matched.

use std::{borrow::Cow, iter::once, ops::Range};

use percent_encoding::{CONTROLS, percent_decode, percent_decode_str, percent_encode};

use super::{
    Refusal,
    scan::{self, Lanes, STEP},
    spares::Spares,
};

/// The capacity of a target's text, which most fit. One that has not grown is recycled.
const USUAL_BYTES: usize = 250;

thread_local! {
    static SPARE: Spares<String> = const { Spares::new() };
}

/// A request target: a path and an optional query.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Uri {
    /// The client's own bytes, with dot segments resolved.
    text: String,
    path_end: usize,
    /// Present only for a path with escapes, dot segments or repeated slashes.
    other_spellings: Option<Box<Spellings>>,
}

/// A target as it was sent, and its decoded path, for a `Uri` whose `text` cannot stand for both.
#[derive(Debug, Clone, PartialEq, Eq)]
struct Spellings {
    sent: String,
    decoded: Vec<u8>,
}

impl Uri {
    /// Parses a target in origin form, or `*`.
    pub fn parse(target: &str) -> Result<Self, Refusal> {
        Self::plain(target.as_bytes()).map_or_else(|| Self::parse_with_care(target), Ok)
    }

    /// Like `parse`, but tolerates careless clients. A fragment is dropped, so that no app can read it as a part of the
    /// path, and bytes that are not UTF-8 are escaped.
    #[inline(always)]
    pub fn from_client(target: &[u8]) -> Result<Self, Refusal> {
        Self::plain(target).map_or_else(|| Self::from_careless_client(target), Ok)
    }

    /// The fast path: one pass shows that most targets are valid, and that their paths need no normalization.
    #[inline(always)]
    fn plain(target: &[u8]) -> Option<Self> {
        let mut text = SPARE.with(Spares::take).map_or_else(|| Vec::with_capacity(USUAL_BYTES), String::into_bytes);
        text.extend_from_slice(target);
        text.extend_from_slice(&[0; STEP + 1]);
        let path_end = plain_length(&text);
        // `from_utf8` checks whole blocks faster than a remainder, so the text stays padded to a multiple of `STEP`.
        text.truncate(target.len().next_multiple_of(STEP));
        let mut text = String::from_utf8(text).ok()?;
        text.truncate(target.len());
        let is_plain = match target.split_at_checked(path_end)? {
            ([b'/', ..], []) => true,
            ([b'/', ..], [b'?', query @ ..]) => !scan::any(query, is_forbidden),
            _ => false,
        };
        is_plain.then_some(Self { text, path_end, other_spellings: None })
    }

    #[cold]
    fn parse_with_care(target: &str) -> Result<Self, Refusal> {
        match target {
            "*" => Ok(Self { text: target.into(), path_end: 1, other_spellings: None }),
            _ if !target.starts_with('/') => Err(Refusal::bad_request("the path does not start with a slash")),
            _ if scan::any(target.as_bytes(), is_forbidden) => {
                Err(Refusal::bad_request("the URL holds a space, a control character or a #"))
            }
            _ => Self::normalize(target),
        }
    }

    #[cold]
    fn from_careless_client(target: &[u8]) -> Result<Self, Refusal> {
        let target = Self::escape_non_utf8(target);
        Self::parse(&target).or_else(|refusal| match target.split_once('#') {
            Some((before, fragment)) if fragment.bytes().all(|byte| byte > b' ' && byte != 0x7f) => Self::parse(before),
            _ => Err(refusal),
        })
    }

    /// Percent-encodes the bytes of a target that are not UTF-8, such as a query in Latin-1.
    #[inline]
    pub fn escape_non_utf8(target: &[u8]) -> Cow<'_, str> {
        if let Ok(text) = str::from_utf8(target) {
            return text.into();
        }
        let chunks = target.utf8_chunks();
        chunks.flat_map(|it| once(it.valid()).chain(percent_encode(it.invalid(), CONTROLS))).collect::<String>().into()
    }

    fn normalize(target: &str) -> Result<Self, Refusal> {
        let (path, query) = target.split_at(target.find('?').unwrap_or(target.len()));
        if path.contains("%00") {
            return Err(Refusal::bad_request("the path holds a NUL"));
        }
        let path = resolve_dot_segments(path)?;
        let spellings = Spellings { sent: target.into(), decoded: decode(&path)? };
        Ok(Self { path_end: path.len(), text: path + query, other_spellings: Some(Box::new(spellings)) })
    }

    /// Wraps a target that could not be parsed, for the log only.
    pub fn unreadable(target: &str) -> Self {
        Self { text: target.into(), path_end: target.find('?').unwrap_or(target.len()), other_spellings: None }
    }

    pub fn is_asterisk(&self) -> bool {
        self.text == "*"
    }

    /// Returns the path and query exactly as they were sent.
    pub fn as_sent(&self) -> &str {
        self.other_spellings.as_ref().map_or(&self.text, |spellings| &spellings.sent)
    }

    /// Returns the path and query that an upstream gets.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Returns the path that an upstream gets.
    pub fn path(&self) -> &str {
        &self.text[..self.path_end]
    }

    /// Returns the path that routes and files are matched by: decoded once, with no dot segment, repeated slash or NUL.
    pub fn decoded(&self) -> &[u8] {
        self.other_spellings.as_ref().map_or(self.path().as_bytes(), |spellings| &spellings.decoded)
    }

    /// Whether the decoded path starts with these whole segments, given with no final slash.
    pub fn is_under(&self, prefix: &str) -> bool {
        conf::is_under(self.decoded(), prefix)
    }

    /// Returns the query, without its `?`.
    pub fn query(&self) -> Option<&str> {
        self.text.get(self.path_end + 1..)
    }

    /// Drops the whole segments that make up the first `length` bytes of the decoded path. The rest keeps its spelling.
    pub fn strip_prefix(&self, length: usize) -> Result<Self, Refusal> {
        let rest = self.text.get(self.offset_of(length)..).unwrap_or_default();
        let rest = ["/", "%2F", "%2f"].iter().find_map(|slash| rest.strip_prefix(slash)).unwrap_or(rest);
        Self::parse(&format!("/{rest}"))
    }

    /// Returns the client's spelling of this part of the decoded path. A leading `%2F` becomes a plain slash, since it
    /// has to end a segment wherever the part is put.
    pub fn spelling_of(&self, part: Range<usize>) -> Cow<'_, [u8]> {
        let end = if part.end == self.decoded().len() { self.path_end } else { self.offset_of(part.end) };
        let spelling = &self.text.as_bytes()[self.offset_of(part.start)..end];
        match (&self.decoded()[part], spelling) {
            ([], _) => Cow::default(),
            ([b'/', ..], [b'%', _, _, rest @ ..]) => [b"/", rest].concat().into(),
            _ => spelling.into(),
        }
    }

    /// Returns the offset in `text` at which the first `length` bytes of the decoded path end.
    fn offset_of(&self, length: usize) -> usize {
        let (mut offset, mut left, mut last) = (0, length, 0);
        let mut bytes = percent_decode_str(self.path());
        while left > 0
            && let Some(byte) = bytes.next()
        {
            offset += if self.text.as_bytes()[offset] == b'%' { 3 } else { 1 };
            left -= usize::from((last, byte) != (b'/', b'/'));
            last = byte;
        }
        offset
    }
}

impl Drop for Uri {
    #[inline]
    fn drop(&mut self) {
        if self.text.capacity() == USUAL_BYTES {
            self.text.clear();
            SPARE.with(|spare| spare.keep(std::mem::take(&mut self.text)));
        }
    }
}

#[inline(always)]
fn is_forbidden(lanes: Lanes) -> Lanes {
    scan::is_between(lanes, 0, b' ') | scan::is(lanes, b'#') | scan::is(lanes, 0x7f)
}

/// Returns the length of the start of `target` that needs no care. It ends at a query, an escape or a forbidden byte, or
/// at a slash that a dot or another slash follows. `target` must be padded with a step of zeros and one more, since
/// each step looks at the next byte too.
#[inline(always)]
fn plain_length(target: &[u8]) -> usize {
    let step = |position: usize| target.get(position..)?.first_chunk::<STEP>().copied().map(Lanes::from);
    let mut position = 0;
    while let Some((these, next)) = step(position).zip(step(position + 1)) {
        let needs_resolving = scan::is(these, b'/') & scan::is_between(next, b'.', b'/');
        let stops = is_forbidden(these) | scan::is(these, b'%') | scan::is(these, b'?') | needs_resolving;
        position += (stops.to_bitmask() | 1 << STEP).trailing_zeros() as usize;
        if stops.any() {
            break;
        }
    }
    position
}

/// Removes dot segments (RFC 3986 section 5.2.4), where `%2E` is a dot too. Climbing above the root is an error.
fn resolve_dot_segments(path: &str) -> Result<String, Refusal> {
    let mut resolved = String::with_capacity(path.len());
    let mut ends_in_dots = false;
    for segment in path[1..].split('/') {
        let decoded = Cow::from(percent_decode_str(segment));
        ends_in_dots = is_dots(&decoded);
        if *decoded == *b".." {
            resolved.truncate(resolved.rfind('/').ok_or(Refusal::bad_request("the path climbs above the root"))?);
        } else if !ends_in_dots {
            resolved.push('/');
            resolved.push_str(segment);
        }
    }
    if ends_in_dots {
        resolved.push('/');
    }
    Ok(resolved)
}

fn decode(path: &str) -> Result<Vec<u8>, Refusal> {
    let is_escape =
        |rest: &str| rest.as_bytes().first_chunk::<2>().is_some_and(|hex| hex.iter().all(u8::is_ascii_hexdigit));
    if !path.split('%').skip(1).all(is_escape) {
        return Err(Refusal::bad_request("the path holds a % that starts no escape"));
    }
    let decoded = decode_bytes(path.as_bytes());
    if decoded.split(|&byte| byte == b'/').any(is_dots) {
        return Err(Refusal::bad_request("the path hides a dot segment behind %2F"));
    }
    Ok(decoded)
}

fn decode_bytes(path: &[u8]) -> Vec<u8> {
    let mut decoded: Vec<u8> = percent_decode(path).collect();
    decoded.dedup_by(|a, b| (*a, *b) == (b'/', b'/'));
    decoded
}

fn is_dots(segment: &[u8]) -> bool {
    matches!(segment, b"." | b"..")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_upstream_keeps_the_spelling_and_routes_see_one_form() {
        for (target, forwarded, matched) in [
            ("/a/./b/../c?x=/../y", "/a/c?x=/../y", "/a/c"),
            ("//a//%2F/b%20c", "//a//%2F/b%20c", "/a/b c"),
            ("/a/%2e%2E/b/.", "/b/", "/b/"),
            ("/%252e%252e/.x", "/%252e%252e/.x", "/%2e%2e/.x"),
        ] {
            let uri = Uri::parse(target).unwrap();
            assert_eq!((uri.as_sent(), uri.as_str(), uri.decoded()), (target, forwarded, matched.as_bytes()));
        }
    }

    #[test]
    fn doubtful_paths_are_refused() {
        for target in ["/..", "/a/../../b", "/a%2F..%2Fb", "/a/.%2f", "/%00", "/%", "/%4", "/%zz", "/a#b", "a", ""] {
            assert!(Uri::parse(target).is_err(), "{target}");
        }
    }

    #[test]
    fn a_prefix_is_stripped_in_any_spelling() {
        for (target, rest) in [("/mq", "/"), ("/mq?a", "/?a"), ("//%6dq/%2F//b", "/%2F//b"), ("/mq%2fb", "/b")] {
            assert_eq!(Uri::parse(target).unwrap().strip_prefix("/mq".len()).unwrap().as_str(), rest);
        }
    }

    #[test]
    fn what_is_forwarded_matches_as_what_was_sent() {
        let mut random = fastrand::Rng::with_seed(2);
        let pieces = ["/", "/", ".", "..", "%2e", "%2F", "%25", "a", "é", "%", "?"];
        for _ in 0..20_000 {
            let target: String = (0..random.usize(..9)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let Ok(uri) = Uri::parse(&format!("/{target}")) else { continue };
            let forwarded = Uri::parse(uri.as_str()).unwrap();
            assert_eq!((forwarded.as_str(), forwarded.decoded()), (uri.as_str(), uri.decoded()));
            assert!(!uri.decoded().split(|&byte| byte == b'/').any(is_dots), "{target}");
            let cut = random.usize(..=uri.decoded().len());
            let halves = [0..cut, cut..uri.decoded().len()].map(|half| uri.spelling_of(half)).concat();
            assert_eq!(decode_bytes(&halves), uri.decoded(), "{target} at {cut}");
        }
    }
}
