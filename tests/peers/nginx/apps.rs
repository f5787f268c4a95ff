//! An HTTP app and a FastCGI app that record the request that they receive, and send a prepared response.

use std::sync::{Arc, Mutex};

use super::wire::{Head, field_parts, quote, read_bytes};
use crate::harness::{App, Cgi, Conn};

/// The request fields that are not compared. They frame the request or describe the hop, and have tests of their own.
const IGNORED: [&str; 9] = [
    "connection",
    "content-length",
    "transfer-encoding",
    "via",
    "x-forwarded-for",
    "x-forwarded-host",
    "x-forwarded-proto",
    "x-real-ip",
    "x-request-id",
];
/// The CGI variables that are compared, in addition to those made from the request's fields.
const VARIABLES: [&str; 7] =
    ["REQUEST_METHOD", "REQUEST_URI", "QUERY_STRING", "SCRIPT_NAME", "PATH_INFO", "CONTENT_TYPE", "CONTENT_LENGTH"];

pub struct Apps {
    pub http: App,
    pub fastcgi: App,
    exchange: Arc<Mutex<Exchange>>,
}

#[derive(Default)]
struct Exchange {
    answer: Vec<u8>,
    request: Vec<String>,
}

impl Apps {
    pub fn start() -> Self {
        let exchange = Arc::<Mutex<Exchange>>::default();
        let app = |serve: fn(Conn, &Mutex<Exchange>) -> Option<()>| {
            let exchange = exchange.clone();
            App::listen().script(move |conn| serve(conn, &exchange).unwrap_or_default())
        };
        Self { http: app(serve_http), fastcgi: app(serve_fastcgi), exchange }
    }

    /// Sets the next response, in which `//APP` becomes the HTTP app's address.
    pub fn prepare(&self, mut answer: Vec<u8>) {
        if let Some(at) = answer.windows(5).position(|window| window == b"//APP") {
            answer.splice(at + 2..at + 5, self.http.address().bytes());
        }
        *self.exchange.lock().unwrap() = Exchange { answer, request: Vec::new() };
    }

    /// Takes the parts of the request that an app has recorded. The list is empty if no request has arrived.
    pub fn take_request(&self) -> Vec<String> {
        std::mem::take(&mut self.exchange.lock().unwrap().request)
    }
}

fn serve_http(mut conn: Conn, exchange: &Mutex<Exchange>) -> Option<()> {
    let head = Head::read(&mut conn)?;
    let (body, trailers) = head.read_body(&mut conn, false)?;
    let mut request = vec![format!("app gets {}", quote(head.first_line.strip_suffix(b" HTTP/1.1")?))];
    request.extend(field_parts("app gets ", &head.fields, &IGNORED));
    request.push(format!("app gets body {}", quote(&body)));
    request.extend(field_parts("app gets trailer ", &trailers, &[]));
    let answer = record(exchange, request);
    conn.try_send(&answer).ok()?;
    if answer.starts_with(b"HTTP/1.1 101") {
        let message = read_bytes(&mut conn, 4)?;
        conn.try_send(message.to_ascii_uppercase()).ok()?;
    }
    Some(())
}

fn serve_fastcgi(mut conn: Conn, exchange: &Mutex<Exchange>) -> Option<()> {
    let (mut pairs, mut stdin) = (Vec::new(), Vec::new());
    loop {
        let [_, kind, _, _, high, low, padding, _] = read_bytes(&mut conn, 8)?[..] else { return None };
        let content = read_bytes(&mut conn, u16::from_be_bytes([high, low]).into())?;
        read_bytes(&mut conn, padding.into())?;
        match kind {
            4 => pairs.extend(content),
            5 if content.is_empty() => break,
            5 => stdin.extend(content),
            _ => {}
        }
    }
    let (mut pairs, mut request) = (&pairs[..], Vec::new());
    while !pairs.is_empty() {
        let lengths = [(); 2].map(|()| {
            let digits = pairs.split_off(..if pairs[0] < 0x80 { 1 } else { 4 }).unwrap();
            digits.iter().fold(0, |length, &digit| length << 8 | usize::from(digit)) & 0x7fff_ffff
        });
        let [name, value] = lengths.map(|length| pairs.split_off(..length).unwrap());
        if is_compared(&String::from_utf8_lossy(name), value) {
            request.push(format!("app gets {}", quote(&[name, value].join(&b'='))));
        }
    }
    request.sort();
    request.push(format!("app gets body {}", quote(&stdin)));
    let output = record(exchange, request);
    conn.try_send(output.chunks(50_000).flat_map(Cgi::stdout).chain(Cgi::end()).collect::<Vec<_>>()).ok()
}

/// In CGI, an empty variable and a missing one are the same (RFC 3875 section 4.1).
fn is_compared(name: &str, value: &[u8]) -> bool {
    match name.strip_prefix("HTTP_").map(|field| field.to_ascii_lowercase().replace('_', "-")) {
        Some(field) => !IGNORED.contains(&field.as_str()),
        None => VARIABLES.contains(&name) && !value.is_empty(),
    }
}

/// Records the request, and returns the prepared response.
fn record(exchange: &Mutex<Exchange>, request: Vec<String>) -> Vec<u8> {
    let mut exchange = exchange.lock().unwrap();
    exchange.request = request;
    exchange.answer.clone()
}
