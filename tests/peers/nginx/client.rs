//! Sends one request over HTTP/1 or HTTP/2, and splits the response into parts to compare.

use httlib_hpack::Encoder;

use super::{
    Outcome,
    wire::{Head, Lines, field_parts, quote, read_bytes, split_field},
};
use crate::harness::{
    Conn,
    h2::{Event, H2Conn, code, frame},
};

/// The response fields that are not compared, because they frame the response or are specific to each proxy.
const IGNORED: [&str; 6] = [":status", "connection", "content-length", "date", "server", "transfer-encoding"];

#[derive(Debug, Clone, Copy)]
pub enum Protocol {
    Http1,
    Http2,
}

pub struct Request {
    pub method: Vec<u8>,
    pub target: Vec<u8>,
    pub host: Vec<u8>,
    /// Extra field lines, with CRLF between them.
    pub lines: Vec<u8>,
    /// The body, with its HTTP/1 framing.
    pub body: Vec<u8>,
    /// Raw bytes to send in place of the request that the other fields describe.
    pub raw: Option<Vec<u8>>,
}

pub fn send(address: &str, protocol: Protocol, request: &Request) -> Outcome {
    let mut outcome = Outcome::default();
    let ended = match protocol {
        Protocol::Http1 => over_http1(Conn::open(address), request, &mut outcome),
        Protocol::Http2 => over_http2(H2Conn::client(Conn::open(address).into_stream(), &[]), request, &mut outcome),
    };
    // How much of a broken response comes before the break depends on timing.
    if ended.is_none() {
        let status = match protocol {
            Protocol::Http1 => "cut off",
            Protocol::Http2 => "reset",
        };
        return Outcome { status: status.into(), parts: Vec::new() };
    }
    outcome
}

fn over_http1(mut conn: Conn, request: &Request, outcome: &mut Outcome) -> Option<()> {
    let Request { method, target, host, lines, body, raw } = request;
    let end: &[u8] = if lines.is_empty() { b"\r\n" } else { b"\r\n\r\n" };
    let built = [method, &b" "[..], target, b" HTTP/1.1\r\nHost: ", host, b"\r\n", lines, end, body].concat();
    // A proxy may refuse a long head before it is all sent.
    let _ = conn.try_send(raw.as_ref().unwrap_or(&built));
    let (head, status) = loop {
        let head = Head::read(&mut conn)?;
        let status = String::from_utf8_lossy(head.first_line.get(9..12)?).into_owned();
        if !status.starts_with('1') || status == "101" {
            break (head, status);
        }
        outcome.parts.push(format!("interim {status}"));
    };
    outcome.parts.push(format!("phrase {}", quote(head.first_line[12..].trim_ascii())));
    outcome.parts.extend(field_parts("", &head.fields, &IGNORED));
    let (body, trailers) = match status.as_str() {
        "101" => {
            conn.try_send("ping").ok()?;
            (read_bytes(&mut conn, 4)?, Vec::new())
        }
        "204" | "304" => Default::default(),
        _ if method == b"HEAD" => (head.get("content-length").unwrap_or_default().into(), Vec::new()),
        _ => head.read_body(&mut conn, true)?,
    };
    finish(outcome, status, &body, &trailers);
    Some(())
}

fn over_http2(mut h2: H2Conn, request: &Request, outcome: &mut Outcome) -> Option<()> {
    let Request { method, target, host, lines, body, .. } = request;
    let pseudo = [(":method", method), (":scheme", &b"http".into()), (":authority", host), (":path", target)];
    let lines = lines.split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
    let fields = lines.map(|line| split_field(line.strip_suffix(b"\r").unwrap_or(line)));
    let mut block = Vec::new();
    for (name, value) in pseudo.map(|(name, value)| (name.to_owned(), value.clone())).into_iter().chain(fields) {
        Encoder::default().encode((name.into_bytes(), value, 0), &mut block).unwrap();
    }
    let stream = h2.new_stream();
    h2.send(frame(
        code::HEADERS,
        code::END_HEADERS | if body.is_empty() { code::END_STREAM } else { 0 },
        stream,
        &block,
    ));
    if !body.is_empty() {
        h2.send(frame(code::DATA, code::END_STREAM, stream, body));
    }
    let (mut status, mut body, mut trailers) = (None, Vec::new(), Lines::new());
    loop {
        let ends = match h2.try_event(stream)? {
            Event::Fields(fields, ends) => {
                let fields: Lines = fields.into_iter().map(|(name, value)| (name, value.into())).collect();
                match fields.iter().find(|field| field.0 == ":status").map(|it| String::from_utf8_lossy(&it.1)) {
                    Some(interim) if interim.starts_with('1') => outcome.parts.push(format!("interim {interim}")),
                    Some(last) => {
                        status = Some(last.into_owned());
                        outcome.parts.extend(field_parts("", &fields, &IGNORED));
                    }
                    None => trailers = fields,
                }
                ends
            }
            Event::Data(bytes, ends) => (body.extend(bytes), ends).1,
            Event::Reset(_) | Event::GoAway(..) => return None,
        };
        if ends {
            finish(outcome, status?, &body, &trailers);
            return Some(());
        }
    }
}

fn finish(outcome: &mut Outcome, status: String, body: &[u8], trailers: &Lines) {
    outcome.status = status;
    outcome.parts.push(format!("body {}", quote(body)));
    outcome.parts.extend(field_parts("trailer ", trailers, &[]));
}
