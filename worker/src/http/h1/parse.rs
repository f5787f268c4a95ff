//! Reads heads. Whatever two parsers might frame differently is refused.

use std::mem::MaybeUninit;

use httparse::Status::{Complete, Partial};

use super::{Framing, keeps_alive};
use crate::http::{Field, Fields, Method, Name, Phrase, Refusal, Request, Response, Status, Uri, Version};

/// The most field lines in a head or in trailers.
pub const MAX_FIELDS: usize = 256;

/// Says when a growing head is worth parsing, so that one that trickles in is not parsed for each byte.
#[derive(Default)]
pub struct HeadScanner {
    scanned: usize,
}

impl HeadScanner {
    /// True for the first bytes, which mostly are a whole head, and after that once an empty line or `limit` is reached.
    pub fn is_due(&mut self, input: &[u8], limit: usize) -> bool {
        // The second byte may end a head that is only an empty line.
        let (first, unseen) = (self.scanned < 2, &input[self.scanned.saturating_sub(2)..]);
        self.scanned = input.len();
        let ends_head = |line_end: usize| matches!(unseen[line_end + 1..], [b'\n', ..] | [b'\r', b'\n', ..]);
        !input.is_empty() && (first || input.len() >= limit || memchr::memchr_iter(b'\n', unseen).any(ends_head))
    }
}

/// The request at the start of `input` and the length of its head, or `None` if more must be read.
pub fn parse_request(input: &[u8], limit: usize) -> Result<Option<(Request, usize)>, Refusal> {
    let input = &input[..input.len().min(limit)];
    let mut lines = [const { MaybeUninit::uninit() }; MAX_FIELDS];
    let mut head = httparse::Request::new(&mut []);
    let length = match head.parse_with_uninit_headers(input, &mut lines) {
        Ok(Complete(length)) => length,
        Ok(Partial) if input.len() < limit => return Ok(None),
        Ok(Partial) if head.version.is_some() => return Err(Refusal::HEAD_TOO_LONG),
        Ok(Partial) => return Err(Refusal::URL_TOO_LONG),
        Err(error) => return Err(refusal(error, input)),
    };
    let (method, version) = (Method::of(head.method.unwrap_or_default()), version(head.version));
    if method.as_str() == "CONNECT" {
        return Err(Refusal::NO_FORWARD_PROXY);
    }
    let mut fields = fields(head.headers);
    let uri = match head.path.unwrap_or_default() {
        target if target.starts_with(['/', '*']) => Uri::parse(target)?,
        target => absolute_form(target, version, &mut fields)?,
    };
    let mut request = Request::new(method, version, uri, fields);
    request.length = match framing(version, &request.fields)? {
        Framing::Length(length) => Some(length),
        Framing::Chunked => None,
        Framing::Close => Some(0),
    };
    request.check()?;
    Ok(Some((request, length)))
}

/// What the log can show of a head that was refused.
pub fn salvage_request(input: &[u8]) -> Request {
    let line = input[..input.len().min(1024)].split(|byte| b"\r\n".contains(byte)).next().unwrap_or_default();
    let line = String::from_utf8_lossy(line);
    let mut words = line.split(' ').filter(|word| !word.is_empty());
    let mut word = || words.next().unwrap_or("-");
    let (method, uri) = (Method::of(word()), Uri::unreadable(word()));
    let version = if word() == "HTTP/1.0" { Version::Http10 } else { Version::Http11 };
    Request::new(method, version, uri, Fields::default())
}

/// A response head, with what its hop-by-hop fields said.
#[derive(Debug)]
pub struct ResponseHead {
    pub response: Response,
    pub framing: Framing,
    /// Whether the connection may be used again, and for how many idle seconds if the server says.
    pub keeps_alive: bool,
    pub idle_seconds: Option<u64>,
    /// The bytes that the head took.
    pub length: usize,
}

/// The response at the start of `input`, or `None` if more must be read.
pub fn parse_response(input: &[u8], limit: usize, to_head: bool) -> Result<Option<ResponseHead>, &'static str> {
    let input = &input[..input.len().min(limit)];
    let mut lines = [const { MaybeUninit::uninit() }; MAX_FIELDS];
    let mut head = httparse::Response::new(&mut []);
    let parser = httparse::ParserConfig::default();
    let length = match parser.parse_response_with_uninit_headers(&mut head, input, &mut lines) {
        Ok(Complete(length)) => length,
        Ok(Partial) if input.len() < limit => return Ok(None),
        Ok(Partial) => return Err(Refusal::HEAD_TOO_LONG.reason),
        Err(httparse::Error::Version | httparse::Error::Status) => return Err("the answer is not HTTP/1"),
        Err(error) => return Err(refusal(error, &[]).reason),
    };
    let status = head.code.filter(|&code| code >= 100).map(Status).ok_or("the status is below 100")?;
    let (version, mut fields) = (version(head.version), fields(head.headers));
    let declared = framing(version, &fields).map_err(|refusal| refusal.reason)?;
    let framing = match status {
        Status::SWITCHING_PROTOCOLS => Framing::Close,
        _ if to_head || !status.allows_body() => Framing::Length(0),
        _ => declared,
    };
    let keeps_alive = framing != Framing::Close && keeps_alive(version, &fields);
    let idle_seconds = fields.list(Name::KeepAlive).find_map(|option| number(option.strip_prefix(b"timeout=")?));
    let upgrade = fields.get(Name::Upgrade).map(<[u8]>::to_vec);
    fields.remove_hop_by_hop();
    if let (Status::SWITCHING_PROTOCOLS, Some(protocol)) = (status, upgrade) {
        fields.push(Name::Upgrade, protocol);
    }
    let phrase = if status == Status::OK && head.reason == Some("OK") { None } else { phrase(status, input) };
    let declared = if let Framing::Length(length) = declared { Some(length) } else { None };
    let response = Response { status, fields, length: declared, phrase };
    Ok(Some(ResponseHead { response, framing, keeps_alive, idle_seconds, length }))
}

/// Takes the phrase from the status line itself, because httparse drops one that is not ASCII.
fn phrase(status: Status, head: &[u8]) -> Option<Phrase> {
    let line = head.trim_ascii_start().split(|&byte| byte == b'\n').next()?;
    let from_code = line.get("HTTP/1.1".len()..)?.trim_ascii_start();
    Phrase::custom(status, from_code.get("200".len()..)?)
}

/// The one length that all Content-Length fields agree on (RFC 9110 section 8.6).
pub fn content_length(fields: &Fields) -> Result<Option<u64>, Refusal> {
    if !fields.has(Name::ContentLength) {
        return Ok(None);
    }
    let members = fields.all(Name::ContentLength).flat_map(|value| value.split(|&byte| byte == b','));
    members.map(|member| number(member.trim_ascii())).try_fold(None, |earlier, length| match length {
        None => Err(Refusal::bad_request("Content-Length is not a number")),
        _ if earlier.is_some() && earlier != length => Err(Refusal::bad_request("the Content-Length fields differ")),
        _ => Ok(length),
    })
}

/// RFC 9112 section 6.3. `Close` stands for a message that declares nothing.
fn framing(version: Version, fields: &Fields) -> Result<Framing, Refusal> {
    if !fields.has(Name::TransferEncoding) {
        return Ok(content_length(fields)?.map_or(Framing::Close, Framing::Length));
    }
    if fields.has(Name::ContentLength) {
        return Err(Refusal::bad_request("the head has both Content-Length and Transfer-Encoding"));
    }
    if version == Version::Http10 {
        return Err(Refusal::bad_request("HTTP/1.0 has no Transfer-Encoding"));
    }
    let mut codings = fields.all(Name::TransferEncoding);
    match (codings.next(), codings.next()) {
        (Some(coding), None) if coding.eq_ignore_ascii_case(b"chunked") => Ok(Framing::Chunked),
        _ => Err(Refusal::bad_request("the Transfer-Encoding is not just chunked")),
    }
}

/// RFC 9112 section 3.2.2: the URL's authority takes the place of a Host, which must be there all the same.
fn absolute_form(target: &str, version: Version, fields: &mut Fields) -> Result<Uri, Refusal> {
    let is_http = |(scheme, _): &(&str, &str)| ["http", "https"].iter().any(|known| scheme.eq_ignore_ascii_case(known));
    let Some((_, rest)) = target.split_once("://").filter(is_http) else {
        return Err(Refusal::bad_request("the target is neither a path nor an http URL"));
    };
    let (authority, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    if fields.all(Name::Host).count() == 1 || version == Version::Http10 && !fields.has(Name::Host) {
        fields.set(Name::Host, authority);
    }
    Uri::parse(&format!("/{}", rest.strip_prefix('/').unwrap_or(rest)))
}

pub fn fields(lines: &[httparse::Header<'_>]) -> Fields {
    lines.iter().map(|line| Field::new(line.name.as_bytes(), line.value)).collect()
}

fn version(minor: Option<u8>) -> Version {
    if minor == Some(0) { Version::Http10 } else { Version::Http11 }
}

/// Digits only: `str::parse` would take a sign.
fn number(digits: &[u8]) -> Option<u64> {
    let add = |sum: u64, &digit: &u8| sum.checked_mul(10)?.checked_add(char::from(digit).to_digit(10)?.into());
    digits.iter().try_fold(0, add).filter(|&number| !digits.is_empty() && i64::try_from(number).is_ok())
}

fn refusal(error: httparse::Error, input: &[u8]) -> Refusal {
    use httparse::Error;
    let line = input.split(|byte| b"\r\n".contains(byte)).next().unwrap_or_default();
    match (error, line) {
        (Error::TooManyHeaders, _) => Refusal::TOO_MANY_FIELDS,
        (Error::HeaderName, _) => Refusal::bad_request("a field name is not valid"),
        (Error::HeaderValue, _) => Refusal::bad_request("a field value holds a control character"),
        (Error::Version, [.., b' ', b'H', b'T', b'T', b'P', b'/', b'0'..=b'9', b'.', b'0'..=b'9'])
            if line.iter().filter(|&&byte| byte == b' ').count() == 2 =>
        {
            Refusal::new(Status::VERSION_NOT_SUPPORTED, "the version is not HTTP/1.0 or HTTP/1.1")
        }
        (_, [0x16, 0x03, ..]) => Refusal::bad_request("a TLS handshake came to a port for plain HTTP"),
        _ => Refusal::bad_request("the first line is not valid"),
    }
}
