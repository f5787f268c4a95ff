//! The head of a response, which starts with an HTTP status line or is that of a CGI script.

use crate::{
    message::{Fields, Name, Refusal, Status},
    proto::{
        cgi,
        h1::{Framing, ResponseHead},
    },
};

/// Parses the head at the start of `input`. Returns `None` if more must be read. `to_head` says whether the request's
/// method is HEAD.
pub fn parse_head(input: &[u8], limit: usize, to_head: bool) -> Result<Option<ResponseHead>, &'static str> {
    let input = &input[..input.len().min(limit)];
    let Some((line, start)) = status_line(input) else {
        return if input.len() < limit { Ok(None) } else { Err(Refusal::HEAD_TOO_LONG.reason) };
    };
    if input[start..].starts_with(b"HTTP/") {
        return Err("the head has two status lines");
    }
    let Some((fields, length)) = cgi::parse_fields(&input[start..], limit - start)? else { return Ok(None) };
    let status = cgi::status(&fields, line).filter(|status| status.0 >= Status::CONTINUE);
    let is_chunked = is_chunked(&fields)?;
    let mut response = cgi::response(status.ok_or("the status is not from 100 to 999")?, fields)?;
    let framing = match response.status {
        Status::SWITCHING_PROTOCOLS => Framing::Close,
        status if to_head || !status.allows_body() => Framing::Length(0),
        _ if is_chunked => Framing::Chunked,
        _ => response.length.map_or(Framing::Close, Framing::Length),
    };
    response.is_close_delimited = framing == Framing::Close;
    Ok(Some(ResponseHead { response, framing, keeps_alive: false, idle_seconds: None, length: start + length }))
}

/// Returns what follows the version in the status line, if there is such a line, and where the fields start. Returns
/// `None` if the first line is incomplete.
///
/// Any version passes, because uWSGI repeats the request's SERVER_PROTOCOL, which may be HTTP/2 or HTTP/3.
fn status_line(input: &[u8]) -> Option<(Option<&[u8]>, usize)> {
    let end = input.iter().position(|&byte| byte == b'\n')?;
    let Some(line) = input[..end].strip_prefix(b"HTTP/") else { return Some((None, 0)) };
    let version = line.iter().take_while(|&&byte| byte != b' ').count();
    Some((Some(line[version..].trim_ascii()), end + 1))
}

/// Whether the body is chunked. Fails if its framing is in doubt (RFC 9112 section 6.3).
fn is_chunked(fields: &Fields) -> Result<bool, &'static str> {
    let mut codings = fields.list(Name::TransferEncoding).filter(|coding| !coding.eq_ignore_ascii_case(b"identity"));
    match (codings.next(), codings.next()) {
        (None, _) => Ok(false),
        _ if fields.has(Name::ContentLength) => Err("the head has both Content-Length and Transfer-Encoding"),
        (Some(coding), None) if coding.eq_ignore_ascii_case(b"chunked") => Ok(true),
        _ => Err("the Transfer-Encoding is not just chunked"),
    }
}
