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

/// A request line, and where the next line starts.
pub struct RequestLine<'a> {
    pub method: Method,
    pub target: &'a str,
    pub version: Version,
    pub end: usize,
}

#[inline(always)]
pub fn request_line(input: &[u8]) -> Option<RequestLine<'_>> {
    let (method, start) = match input.starts_with(b"GET ") {
        true => (Method::Get, 4),
        false => other_method(input)?,
    };
    let end = scan::find(input, start, |lanes: Lanes| !scan::is_between(lanes, b'!', b'~'));
    let version = match input.get(end..)?.first_chunk()? {
        b" HTTP/1.1\r\n" => Version::Http11,
        b" HTTP/1.0\r\n" => Version::Http10,
        _ => return None,
    };
    let target = str::from_utf8(input.get(start..end)?).ok().filter(|target| !target.is_empty())?;
    Some(RequestLine { method, target, version, end: end + " HTTP/1.1\r\n".len() })
}

/// Returns the method, and where the target starts.
fn other_method(input: &[u8]) -> Option<(Method, usize)> {
    let length = scan::find(input, 0, scan::ends_plain_name);
    let token = input.get(..length).filter(|token| !token.is_empty() && input.get(length) == Some(&b' '))?;
    Some((Method::of(str::from_utf8(token).ok()?), length + 1))
}

/// Returns the version and the code of a status line, and where the next line starts.
#[inline(always)]
pub fn status_line(input: &[u8]) -> Option<(Version, u16, usize)> {
    let (version, rest) = match input.split_first_chunk()? {
        (b"HTTP/1.1 ", rest) => (Version::Http11, rest),
        (b"HTTP/1.0 ", rest) => (Version::Http10, rest),
        _ => return None,
    };
    let (digits @ [b'0'..=b'9', b'0'..=b'9', b'0'..=b'9'], [b' ' | b'\r', ..]) = rest.split_first_chunk()? else {
        return None;
    };
    let code = digits.iter().fold(0, |code, digit| code * 10 + u16::from(digit - b'0'));
    Some((version, code, line_end(input, "HTTP/1.1 200".len())? + 2))
}

/// Parses the field lines from `start` on. Returns them, and the position after the empty line that ends them.
#[inline(always)]
pub fn fields(input: &[u8], start: usize) -> Option<(Fields, usize)> {
    let mut fields = Fields::default();
    let mut block = FieldsBlock::new(&mut fields, start);
    for _ in 0..=MAX_FIELDS {
        let start = block.end();
        if input.get(start..)?.starts_with(b"\r\n") {
            block.copy_from(input);
            return Some((fields, start + 2));
        }
        let mut colon = scan::find(input, start, scan::ends_plain_name);
        if !input.get(colon..)?.starts_with(b": ") {
            colon = odd_name_end(input, start)?;
        }
        let end = line_end(input, colon + 2)?;
        let value = input.get(colon + 2..end)?;
        if colon == start || value.first() == Some(&b' ') || value.last() == Some(&b' ') {
            return None;
        }
        block.add(input.get(start..colon)?, value.len());
    }
    None
}

/// Returns the position of the colon after a name that has other marks than dashes.
#[cold]
fn odd_name_end(input: &[u8], start: usize) -> Option<usize> {
    let colon = start + memchr::memchr(b':', &input[start..])?;
    (is_token(&input[start..colon]) && input[colon..].starts_with(b": ")).then_some(colon)
}

/// Returns the position of the CRLF that ends a line, if no other control character comes first.
#[inline(always)]
fn line_end(input: &[u8], start: usize) -> Option<usize> {
    let end = scan::find(input, start, scan::is_control);
    input.get(end..)?.starts_with(b"\r\n").then_some(end)
}
