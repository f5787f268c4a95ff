//! Writes heads and chunk lines.

use std::io::Write;

use super::Framing;
use crate::message::{Fields, Method, Name, ReasonPhrase, Response, Status, date::Date};

/// The bytes that every response starts with.
pub const STATUS_LINE_START: &[u8] = b"HTTP/1.1 ";

/// Writes a request head. `fields` must hold no framing fields. `framing` is `None` for a request that declares no
/// body.
pub fn write_request(out: &mut Vec<u8>, method: &Method, target: &str, fields: &Fields, framing: Option<Framing>) {
    out.extend_from_slice(method.as_str().as_bytes());
    out.push(b' ');
    out.extend_from_slice(target.as_bytes());
    out.extend_from_slice(b" HTTP/1.1\r\n");
    out.extend_from_slice(fields.as_lines());
    end_head(out, framing);
}

/// Writes a response head. `connection` is the value for `Connection`, to which `upgrade` is added if the response has
/// `Upgrade`.
#[inline]
pub fn write_response(
    out: &mut Vec<u8>,
    response: &Response,
    date: &Date,
    connection: Option<&str>,
    framing: Option<Framing>,
) {
    match (response.status, &response.phrase) {
        (Status::OK, None) => out.extend_from_slice(b"HTTP/1.1 200 OK\r\n"),
        (status, phrase) => {
            out.extend_from_slice(STATUS_LINE_START);
            out.extend_from_slice(itoa::Buffer::new().format(status.0).as_bytes());
            write_line(out, b" ", phrase.as_ref().map_or_else(|| status.reason().as_bytes(), ReasonPhrase::as_bytes));
        }
    }
    if !response.fields.has(Name::Date) && !response.status.is_interim() {
        let mut line = *b"Date: Thu, 01 Jan 1970 00:00:00 GMT\r\n";
        line["Date: ".len()..][..date.len()].copy_from_slice(date);
        out.extend_from_slice(&line);
    }
    out.extend_from_slice(response.fields.as_lines());
    match (connection, response.fields.has(Name::Upgrade)) {
        (None, false) => {}
        (Some(option), false) => write_line(out, b"Connection: ", option.as_bytes()),
        (None | Some("upgrade"), true) => write_line(out, b"Connection: ", b"upgrade"),
        (Some(option), true) => write_line(out, b"Connection: upgrade, ", option.as_bytes()),
    }
    end_head(out, framing);
}

pub fn write_chunk_size(out: &mut Vec<u8>, size: u64) {
    write!(out, "{size:x}\r\n").expect("memory takes every write");
}

#[inline(always)]
fn end_head(out: &mut Vec<u8>, framing: Option<Framing>) {
    match framing {
        Some(Framing::Length(length)) => {
            write_line(out, b"Content-Length: ", itoa::Buffer::new().format(length).as_bytes())
        }
        Some(Framing::Chunked) => out.extend_from_slice(b"Transfer-Encoding: chunked\r\n"),
        Some(Framing::Close) | None => {}
    }
    out.extend_from_slice(b"\r\n");
}

#[inline(always)]
fn write_line(out: &mut Vec<u8>, start: &[u8], value: &[u8]) {
    out.extend_from_slice(start);
    out.extend_from_slice(value);
    out.extend_from_slice(b"\r\n");
}
