//! The general parser, for trailers and for any head that `canonical` does not take. It tolerates the unambiguous
//! mistakes of real clients and apps, but never one in a field that frames the message.
//!
//! Each function parses whole lines only, and returns `None` if more must be read.

use std::borrow::Cow;

use super::MAX_FIELDS;
use crate::message::{Field, Fields, Name, Refusal, Status, Version, scan};

const BAD_FIRST_LINE: Refusal = Refusal::bad_request("the first line is not valid");
pub const NOT_HTTP_1: &str = "the answer is not HTTP/1";
const BAD_NAME: Refusal = Refusal::bad_request("a field name is not valid");
const BAD_VALUE: Refusal = Refusal::bad_request("a field value holds a control character");
const UNCLEAR_FRAMING: Refusal = Refusal::bad_request("a Content-Length or Transfer-Encoding line is malformed");
const OTHER_VERSION: Refusal = Refusal::new(Status::VERSION_NOT_SUPPORTED, "the version is not HTTP/1");

/// Who wrote a head. RFC 9112 sections 5.1 and 5.2 have a proxy repair some lines of a response, which it must refuse
/// in a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sender {
    Client,
    App,
}

/// The method, target and version from a request's first line.
pub struct RequestLine<'a> {
    pub method: &'a str,
    pub target: &'a [u8],
    pub version: Version,
}

/// Takes the request line off `input`. Its words may have several spaces between and after them.
pub fn request_line<'a>(input: &mut &'a [u8]) -> Result<Option<RequestLine<'a>>, Refusal> {
    let Some(line) = first_line(input) else {
        // A client of another protocol may never end its line, so a first word that is no method is refused at once.
        let may_be_method = |word: &[u8]| matches!(word, b"" | b"\r") || is_token(word);
        let first_word = input.split(|&byte| byte == b' ').next().unwrap_or_default();
        return if may_be_method(first_word) && !input.starts_with(b" ") { Ok(None) } else { Err(BAD_FIRST_LINE) };
    };
    let words: Vec<_> = line.split(|&byte| byte == b' ').filter(|word| !word.is_empty()).take(4).collect();
    let [method, target, version] = words[..] else { return Err(BAD_FIRST_LINE) };
    if !line.starts_with(method) || !is_token(method) || target.iter().any(u8::is_ascii_control) {
        return Err(BAD_FIRST_LINE);
    }
    let method = str::from_utf8(method).map_err(|_| BAD_FIRST_LINE)?;
    Ok(Some(RequestLine { method, target, version: parse_version(version)? }))
}

/// Takes the status line off `input`, and returns its version and code.
pub fn status_line(input: &mut &[u8]) -> Result<Option<(Version, u16)>, &'static str> {
    if !input.trim_ascii_start().iter().zip(b"HTTP/1.").all(|(byte, wanted)| byte == wanted) {
        return Err(NOT_HTTP_1);
    }
    let Some(line) = first_line(input) else { return Ok(None) };
    let (version, rest) = line.split_at_checked("HTTP/1.1".len()).ok_or(NOT_HTTP_1)?;
    let version = parse_version(version).map_err(|_| NOT_HTTP_1)?;
    let rest = rest.strip_prefix(b" ").ok_or(NOT_HTTP_1)?;
    // A parser that ends lines at a bare CR would find a field in the phrase.
    if rest.trim_ascii_end().iter().any(|byte| b"\r\0".contains(byte)) {
        return Err(NOT_HTTP_1);
    }
    Ok(Some((version, status_code(rest.trim_ascii_start()).ok_or(NOT_HTTP_1)?)))
}

/// Parses the three digits that `text` starts with. Any phrase may follow, even with no space, as in IIS's `404.1`.
pub fn status_code(text: &[u8]) -> Option<u16> {
    let digits = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    str::from_utf8(&text[..digits]).ok().filter(|_| digits == 3)?.parse().ok()
}

/// Takes field lines off `input`, with the empty line that ends them.
pub fn fields(input: &mut &[u8], sender: Sender) -> Result<Option<Fields>, Refusal> {
    let mut lines: Vec<(&[u8], Cow<'_, [u8]>)> = Vec::new();
    while let Some(mut line) = next_line(input) {
        if line.is_empty() {
            let mut fields = Fields::default();
            for (name, value) in &lines {
                if check_field(name, value)? {
                    fields.push_field(Field::new(name, trim_blanks(value)));
                }
            }
            return Ok(Some(fields));
        }
        // An app that builds a value from a line of text leaves that line's CR in it.
        while let (Sender::App, [rest @ .., b'\r']) = (sender, line) {
            line = rest;
        }
        let (name, value) = split_field(line);
        let is_exact = value.is_some() && trim_blanks(name) == name;
        if !is_exact && resembles_framing(name) {
            return Err(UNCLEAR_FRAMING);
        }
        match (sender, line, lines.last_mut()) {
            (Sender::Client, ..) if !is_exact => return Err(BAD_NAME),
            (_, [b' ' | b'\t', ..], None) => return Err(BAD_NAME),
            (_, [b' ' | b'\t', ..], Some((name, _))) if resembles_framing(name) => return Err(UNCLEAR_FRAMING),
            (_, [b' ' | b'\t', ..], Some((_, value))) => {
                value.to_mut().push(b' ');
                value.to_mut().extend_from_slice(trim_blanks(line));
            }
            // A single word is a field with no value. Other text with no colon is most likely a body.
            _ if value.is_none() && !is_token(name) => return Err(BAD_NAME),
            _ => lines.push((trim_blanks(name), trim_blanks(value.unwrap_or_default()).into())),
        }
        if lines.len() > MAX_FIELDS {
            return Err(Refusal::TOO_MANY_FIELDS);
        }
    }
    Ok(None)
}

/// Decides on a field that may break the grammar of RFC 9110 section 5: `true` keeps it, and `false` drops it.
///
/// A name with a mark that no token has is dropped, since the next parser might refuse the whole message for it. A
/// control character stays where it cannot end a line and Turnpike does not act on the value (section 5.5).
pub fn check_field(name: &[u8], value: &[u8]) -> Result<bool, Refusal> {
    if name.is_empty() || name.iter().any(|&byte| matches!(byte, 0..=b' ' | b':' | 0x7f)) {
        return Err(BAD_NAME);
    }
    let is_opaque =
        matches!(Name::of(name), Name::Other | Name::Cookie | Name::SetCookie | Name::UserAgent | Name::Referer);
    let is_refused = |&byte: &u8| b"\r\n\0".contains(&byte) || !is_opaque && byte != b'\t' && byte.is_ascii_control();
    if scan::split(value, scan::is_control).1.iter().any(is_refused) {
        return Err(BAD_VALUE);
    }
    if !is_token(name) && resembles_framing(name) {
        return Err(UNCLEAR_FRAMING);
    }
    Ok(is_token(name))
}

/// Whether `text` is a token (RFC 9110 section 5.6.2).
pub fn is_token(text: &[u8]) -> bool {
    !text.is_empty() && text.iter().all(|byte| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(byte))
}

/// Parses an HTTP version. A higher minor version is read as 1.1 (RFC 9110 section 2.5).
fn parse_version(text: &[u8]) -> Result<Version, Refusal> {
    match text.strip_prefix(b"HTTP/") {
        Some(b"1.0") => Ok(Version::Http10),
        Some([b'1', b'.', b'1'..=b'9']) => Ok(Version::Http11),
        Some([b'0'..=b'9', b'.', b'0'..=b'9']) => Err(OTHER_VERSION),
        _ => Err(BAD_FIRST_LINE),
    }
}

/// Whether a parser that skips odd bytes in a name would take this for `Content-Length` or `Transfer-Encoding`.
fn resembles_framing(name: &[u8]) -> bool {
    let letters = || name.iter().filter(|byte| byte.is_ascii_alphanumeric()).map(u8::to_ascii_lowercase);
    letters().eq(*b"contentlength") || letters().eq(*b"transferencoding")
}

fn split_field(line: &[u8]) -> (&[u8], Option<&[u8]>) {
    memchr::memchr(b':', line).map_or((line, None), |colon| (&line[..colon], Some(&line[colon + 1..])))
}

fn first_line<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    std::iter::from_fn(|| next_line(input)).find(|line| !line.is_empty())
}

/// Takes one line off `input`, and drops its CRLF or LF.
fn next_line<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let end = memchr::memchr(b'\n', input)?;
    let line = &input[..end];
    *input = &input[end + 1..];
    Some(line.strip_suffix(b"\r").unwrap_or(line))
}

/// Trims spaces and tabs. Unlike `trim_ascii`, this leaves a CR or a form feed for `check_field` to see.
fn trim_blanks(mut text: &[u8]) -> &[u8] {
    while let [b' ' | b'\t', rest @ ..] | [rest @ .., b' ' | b'\t'] = text {
        text = rest;
    }
    text
}
