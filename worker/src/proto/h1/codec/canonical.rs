//! The fast parser for a whole head that is spelled the usual way: CRLF after each line, one space between the words of
//! the first, and `Name: value` in the others. Its field lines are then what `Fields` stores, so one copy takes them all.
//!
//! Each function returns `None` for any other input, valid or not, and `lenient` then decides. So this parser refuses
//! nothing, and must accept nothing that `lenient` would read differently.

use super::{MAX_FIELDS, lenient::is_token};
use crate::message::{
    Fields, FieldsBlock, Method, Version,
    scan::{self, Lanes},
};

/// A request line, whose target is ASCII.
pub struct RequestLine<'a> {
    pub method: Method,
    pub target: &'a [u8],
    pub version: Version,
}

/// Returns the request line, and what follows it.
#[inline(always)]
pub fn request_line(input: &[u8]) -> Option<(RequestLine<'_>, &[u8])> {
    let (method, rest) = match input.strip_prefix(b"GET ") {
        Some(rest) => (Method::Get, rest),
        None => other_method(input)?,
    };
    let (target, rest) = scan::split(rest, |lanes: Lanes| !scan::is_between(lanes, b'!', b'~'));
    #[expect(clippy::redundant_guards, reason = "`==` compares whole words, and a pattern one byte at a time")]
    let (version, rest) = match rest.split_first_chunk()? {
        _ if target.is_empty() => return None,
        (end, rest) if end == b" HTTP/1.1\r\n" => (Version::Http11, rest),
        (end, rest) if end == b" HTTP/1.0\r\n" => (Version::Http10, rest),
        _ => return None,
    };
    Some((RequestLine { method, target, version }, rest))
}

/// Returns the method, and what follows its space.
fn other_method(input: &[u8]) -> Option<(Method, &[u8])> {
    let (token @ [_, ..], [b' ', rest @ ..]) = scan::split(input, scan::ends_plain_name) else { return None };
    Some((Method::of(str::from_utf8(token).ok()?), rest))
}

/// Returns the version and the code of a status line, and what follows the line.
#[inline(always)]
pub fn status_line(input: &[u8]) -> Option<(Version, u16, &[u8])> {
    if let Some(rest) = input.strip_prefix(b"HTTP/1.1 200 OK\r\n") {
        return Some((Version::Http11, 200, rest));
    }
    let (version, rest) = match input.split_first_chunk()? {
        (b"HTTP/1.1 ", rest) => (Version::Http11, rest),
        (b"HTTP/1.0 ", rest) => (Version::Http10, rest),
        _ => return None,
    };
    let (digits @ [b'0'..=b'9', b'0'..=b'9', b'0'..=b'9'], rest @ [b' ' | b'\r', ..]) = rest.split_first_chunk()?
    else {
        return None;
    };
    let code = digits.iter().fold(0, |code, digit| code * 10 + u16::from(digit - b'0'));
    Some((version, code, line(rest)?.1))
}

/// Parses field lines. Returns them, and what follows the empty line that ends them.
#[inline(always)]
pub fn fields(input: &[u8]) -> Option<(Fields, &[u8])> {
    let mut fields = Fields::default();
    let (mut block, mut rest) = (FieldsBlock::new(&mut fields), input);
    while block.count() <= MAX_FIELDS {
        if let Some(body) = rest.strip_prefix(b"\r\n") {
            block.copy_from(input);
            return Some((fields, body));
        }
        let (name, after_name) = scan::split(rest, scan::ends_plain_name);
        let (name, from_value) = match after_name.strip_prefix(b": ") {
            Some(from_value) => (name, from_value),
            None => {
                block.has_odd_name = true;
                odd_name(rest)?
            }
        };
        let (value, next_line) = line(from_value)?;
        if name.is_empty() || matches!(value, [b' ', ..] | [.., b' ']) {
            return None;
        }
        block.add(name, value.len());
        rest = next_line;
    }
    None
}

/// Returns a name with punctuation other than dashes, and what follows its colon and space.
#[cold]
fn odd_name(input: &[u8]) -> Option<(&[u8], &[u8])> {
    let (name, rest) = input.split_at(memchr::memchr(b':', input)?);
    is_token(name).then_some(name).zip(rest.strip_prefix(b": "))
}

/// Returns what precedes the next CRLF and what follows it, if no other control character comes first.
#[inline(always)]
fn line(input: &[u8]) -> Option<(&[u8], &[u8])> {
    let (line, rest) = scan::split(input, scan::is_control);
    Some((line, rest.strip_prefix(b"\r\n")?))
}
