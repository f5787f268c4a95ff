//! Parses request and response heads. Whatever two parsers might frame differently is refused.

use super::{
    Framing, canonical, keeps_alive,
    lenient::{self, Sender},
};
use crate::message::{
    Fields, Method, Name, ReasonPhrase, Refusal, RequestHead, Response, Status, Uri, Version, upgrade,
};

/// The most field lines in a head or in trailers.
pub const MAX_FIELDS: usize = 256;

/// Says when a growing head is worth parsing, so that one that trickles in is not parsed for each byte.
#[derive(Default)]
pub struct HeadScanner {
    scanned: usize,
}

impl HeadScanner {
    /// Whether to parse now: for the first bytes, which are usually a whole head, and then at an empty line or at
    /// `limit`.
    #[inline]
    pub fn should_parse(&mut self, input: &[u8], limit: usize) -> bool {
        let scanned = std::mem::replace(&mut self.scanned, input.len());
        // The second byte may end a head that is only an empty line.
        !input.is_empty() && (scanned < 2 || input.len() >= limit || has_empty_line(&input[scanned - 2..]))
    }
}

#[cold]
fn has_empty_line(bytes: &[u8]) -> bool {
    memchr::memchr_iter(b'\n', bytes).any(|end| matches!(bytes[end + 1..], [b'\n', ..] | [b'\r', b'\n', ..]))
}

/// Parses the request head at the start of `input`. Returns it with its length, or `None` if more must be read.
#[inline]
pub fn parse_request(input: &[u8], limit: usize) -> Result<Option<(RequestHead, usize)>, Refusal> {
    let input = &input[..input.len().min(limit)];
    let Some((line, rest)) = canonical::request_line(input) else { return parse_odd_request(input, limit) };
    let Some((fields, rest)) = canonical::fields(rest) else { return parse_odd_request(input, limit) };
    request(line.method, line.target, line.version, fields, input.len() - rest.len())
}

#[cold]
fn parse_odd_request(input: &[u8], limit: usize) -> Result<Option<(RequestHead, usize)>, Refusal> {
    if input.starts_with(&[0x16, 0x03]) {
        return Err(Refusal::bad_request("a TLS handshake came to a port for plain HTTP"));
    }
    let mut rest = input;
    let incomplete = |refusal| if input.len() < limit { Ok(None) } else { Err(refusal) };
    let Some(line) = lenient::request_line(&mut rest)? else { return incomplete(Refusal::URL_TOO_LONG) };
    let Some(fields) = lenient::fields(&mut rest, Sender::Client)? else { return incomplete(Refusal::HEAD_TOO_LONG) };
    request(Method::of(line.method), line.target, line.version, fields, input.len() - rest.len())
}

#[inline(always)]
fn request(
    method: Method,
    target: &[u8],
    version: Version,
    mut fields: Fields,
    length: usize,
) -> Result<Option<(RequestHead, usize)>, Refusal> {
    if matches!(&method, Method::Other(token) if &**token == "CONNECT") {
        return Err(Refusal::NO_FORWARD_PROXY);
    }
    let uri = match target {
        [b'/' | b'*', ..] => Uri::from_client(target)?,
        _ => absolute_form(&Uri::escape_non_utf8(target), version, &mut fields)?,
    };
    let mut request = RequestHead::new(method, version, uri, fields);
    request.length = match framing(version, &request.fields)? {
        Framing::Length(length) => Some(length),
        Framing::Chunked => None,
        Framing::Close => Some(0),
    };
    request.check()?;
    Ok(Some((request, length)))
}

/// Extracts what the log can show of a head that was refused.
pub fn salvage_request(input: &[u8]) -> RequestHead {
    let line = input[..input.len().min(1024)].split(|byte| b"\r\n".contains(byte)).next().unwrap_or_default();
    let line = String::from_utf8_lossy(line);
    let mut words = line.split(' ').filter(|word| !word.is_empty());
    let mut word = || words.next().unwrap_or("-");
    let (method, uri) = (Method::of(word()), Uri::unreadable(word()));
    let version = if word() == "HTTP/1.0" { Version::Http10 } else { Version::Http11 };
    let mut fields = Fields::default();
    if let Some(host) = salvage_host(input) {
        fields.push(Name::Host, host);
    }
    RequestHead::new(method, version, uri, fields)
}

/// Returns the first `Host` in a refused head, if its line is complete and its value is one word.
fn salvage_host(input: &[u8]) -> Option<&[u8]> {
    let lines = input.split_inclusive(|&byte| byte == b'\n').map_while(|line| line.strip_suffix(b"\n"));
    let mut fields = lines.skip(1).take_while(|line| !line.trim_ascii().is_empty());
    let line = fields.find(|line| line.get(..5).is_some_and(|name| name.eq_ignore_ascii_case(b"host:")))?;
    Some(line[5..].trim_ascii()).filter(|host| host.len() < 300 && host.iter().all(u8::is_ascii_graphic))
}

/// A response head, with what its hop-by-hop fields said.
#[derive(Debug)]
pub struct ResponseHead {
    pub response: Response,
    pub framing: Framing,
    /// Whether the connection may be used again, and for how many idle seconds if the server says.
    pub keeps_alive: bool,
    pub idle_seconds: Option<u64>,
    /// The length of the head in bytes.
    pub length: usize,
}

/// Parses the response head at the start of `input`. Returns `None` if more must be read.
pub fn parse_response(input: &[u8], limit: usize, to_head: bool) -> Result<Option<ResponseHead>, &'static str> {
    let input = &input[..input.len().min(limit)];
    let usual = canonical::status_line(input).and_then(|(version, code, rest)| {
        canonical::fields(rest).map(|(fields, rest)| (version, code, fields, input.len() - rest.len()))
    });
    let parsed = if usual.is_some() { usual } else { parse_odd_response(input)? };
    let Some((version, code, mut fields, length)) = parsed else {
        return if input.len() < limit { Ok(None) } else { Err(Refusal::HEAD_TOO_LONG.reason) };
    };
    let status = if code >= 100 { Status(code) } else { return Err("the status is below 100") };
    let declared = match framing(version, &fields) {
        Ok(declared) => declared,
        Err(_) if is_identity(&fields) => Framing::Close,
        Err(refusal) => return Err(refusal.reason),
    };
    let framing = match status {
        Status::SWITCHING_PROTOCOLS => Framing::Close,
        _ if to_head || !status.allows_body() => Framing::Length(0),
        _ => declared,
    };
    let keeps_alive = framing != Framing::Close && keeps_alive(version, &fields);
    let idle_seconds = if fields.has(Name::KeepAlive) { idle_seconds(&fields) } else { None };
    match fields.has(Name::Upgrade) {
        true => upgrade::remove_other_hop_by_hop(status, &mut fields),
        false => fields.remove_hop_by_hop(),
    }
    let phrase = if input.starts_with(b"HTTP/1.1 200 OK\r\n") { None } else { phrase(status, input) };
    let declared = if let Framing::Length(length) = declared { Some(length) } else { None };
    let response = Response { status, fields, length: declared, phrase, is_close_delimited: framing == Framing::Close };
    Ok(Some(ResponseHead { response, framing, keeps_alive, idle_seconds, length }))
}

fn idle_seconds(fields: &Fields) -> Option<u64> {
    fields.list(Name::KeepAlive).find_map(|option| number(option.strip_prefix(b"timeout=")?))
}

/// Parses a head that `canonical` does not take. Returns the version, the status code, the fields and the length.
#[cold]
fn parse_odd_response(input: &[u8]) -> Result<Option<(Version, u16, Fields, usize)>, &'static str> {
    let mut rest = input;
    let Some((version, code)) = lenient::status_line(&mut rest)? else { return Ok(None) };
    let fields = lenient::fields(&mut rest, Sender::App).map_err(|refusal| refusal.reason)?;
    Ok(fields.map(|fields| (version, code, fields, input.len() - rest.len())))
}

/// Takes the reason phrase from the status line.
fn phrase(status: Status, head: &[u8]) -> Option<ReasonPhrase> {
    let line = head.trim_ascii_start().split(|&byte| byte == b'\n').next()?;
    let from_code = line.get("HTTP/1.1".len()..)?.trim_ascii_start();
    ReasonPhrase::custom(status, from_code.get("200".len()..)?)
}

/// Returns the one length that all Content-Length fields agree on (RFC 9110 section 8.6).
#[inline(always)]
pub fn content_length(fields: &Fields) -> Result<Option<u64>, Refusal> {
    if !fields.has(Name::ContentLength) {
        return Ok(None);
    }
    match fields.only(Name::ContentLength).and_then(number) {
        None => repeated_length(fields),
        length => Ok(length),
    }
}

#[cold]
fn repeated_length(fields: &Fields) -> Result<Option<u64>, Refusal> {
    let members = fields.all(Name::ContentLength).flat_map(|value| value.split(|&byte| byte == b','));
    members.map(|member| number(member.trim_ascii())).try_fold(None, |earlier, length| match length {
        None => Err(Refusal::bad_request("Content-Length is not a number")),
        _ if earlier.is_some() && earlier != length => Err(Refusal::bad_request("the Content-Length fields differ")),
        _ => Ok(length),
    })
}

/// Determines a message's framing (RFC 9112 section 6.3). `Close` stands for a message that declares none.
#[inline(always)]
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
        _ => Err(refuse_codings(fields)),
    }
}

/// Whether the only framing is RFC 2616's `Transfer-Encoding: identity`, which in a response means none.
#[cold]
fn is_identity(fields: &Fields) -> bool {
    let codings: Vec<_> = fields.all(Name::TransferEncoding).collect();
    !fields.has(Name::ContentLength) && matches!(codings[..], [coding] if coding.eq_ignore_ascii_case(b"identity"))
}

/// Picks the refusal for a `Transfer-Encoding`: 501 for an unknown coding (RFC 9112 section 6.1), and 400 for a
/// malformed list or one that has `chunked` before its end (section 6.3).
#[cold]
fn refuse_codings(fields: &Fields) -> Refusal {
    let codings: Vec<_> = fields.list(Name::TransferEncoding).collect();
    let is_unknown = |coding: &&[u8]| lenient::is_token(coding) && !coding.eq_ignore_ascii_case(b"chunked");
    let before_chunked = match &codings[..] {
        [rest @ .., last] if last.eq_ignore_ascii_case(b"chunked") => rest,
        all => all,
    };
    match !before_chunked.is_empty() && before_chunked.iter().all(is_unknown) {
        true => Refusal::new(Status::NOT_IMPLEMENTED, "the Transfer-Encoding has a coding other than chunked"),
        false => Refusal::bad_request("the Transfer-Encoding is not just chunked"),
    }
}

/// Parses a target in absolute form. Its authority replaces `Host`, which must still be present (RFC 9112 section
/// 3.2.2).
fn absolute_form(target: &str, version: Version, fields: &mut Fields) -> Result<Uri, Refusal> {
    let is_http = |(scheme, _): &(&str, &str)| ["http", "https"].iter().any(|known| scheme.eq_ignore_ascii_case(known));
    let Some((_, rest)) = conf::split_scheme(target).filter(is_http) else {
        return Err(Refusal::bad_request("the target is neither a path nor an http URL"));
    };
    let (authority, rest) = conf::split_authority(rest);
    if fields.all(Name::Host).count() == 1 || version == Version::Http10 && !fields.has(Name::Host) {
        fields.set(Name::Host, authority);
    }
    Uri::from_client(format!("/{}", rest.strip_prefix('/').unwrap_or(rest)).as_bytes())
}

/// Parses digits only, where `str::parse` would accept a sign.
fn number(digits: &[u8]) -> Option<u64> {
    let add = |sum: u64, &byte: &u8| match byte.wrapping_sub(b'0') {
        digit @ 0..10 if sum <= i64::MAX as u64 / 10 => Some(sum * 10 + u64::from(digit)),
        _ => None,
    };
    digits.iter().try_fold(0, add).filter(|&sum| sum <= i64::MAX as u64 && !digits.is_empty())
}
