//! HTTP/1 messages: a type for parsed ones, and builders for well-formed ones to send.

use std::fmt::{self, Write};

use base64::{Engine, prelude::BASE64_STANDARD};

/// A request or a response, as it was read.
#[derive(Clone, Default)]
pub struct Message {
    /// The raw head, with its final empty line.
    pub head: String,
    /// The request's method. Empty in a response.
    pub method: String,
    /// The request's target. Empty in a response.
    pub target: String,
    /// The response's status. 0 in a request.
    pub status: u16,
    /// The fields in order, with the letter case of their names kept.
    pub headers: Vec<(String, String)>,
    /// The body, without chunk framing.
    pub body: Vec<u8>,
    /// The fields after the last chunk.
    pub trailers: Vec<(String, String)>,
    /// The 1xx responses that came before this one.
    pub interim: Vec<Message>,
}

impl Message {
    #[track_caller]
    pub(super) fn parse(head: String) -> Self {
        let mut lines = head.trim_end_matches("\r\n").split("\r\n");
        let start: Vec<_> = lines.next().unwrap().splitn(3, ' ').collect();
        let (method, target, status) = match start[..] {
            ["HTTP/1.1" | "HTTP/1.0", status, _] => ("", "", status.parse().unwrap()),
            [method, target, "HTTP/1.1" | "HTTP/1.0"] => (method, target, 0),
            _ => panic!("not an HTTP/1 head: {head:?}"),
        };
        let (method, target, headers) = (method.into(), target.into(), lines.map(parse_field).collect());
        Self { head, method, target, status, headers, ..Self::default() }
    }

    /// The value of a header. Fails the test if the header is repeated.
    #[track_caller]
    pub fn header(&self, name: &str) -> Option<&str> {
        let values = self.all(name);
        assert!(values.len() <= 1, "{name} stands more than once in {self:?}");
        values.first().copied()
    }

    /// The value of each line of a header.
    pub fn all(&self, name: &str) -> Vec<&str> {
        values(&self.headers, name).collect()
    }

    /// The value of a trailer.
    pub fn trailer(&self, name: &str) -> Option<&str> {
        values(&self.trailers, name).next()
    }

    /// The body as text.
    #[track_caller]
    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).expect("the body is not UTF-8")
    }

    /// Whether the body has chunked framing.
    pub fn is_chunked(&self) -> bool {
        self.header("transfer-encoding").is_some_and(|coding| coding.eq_ignore_ascii_case("chunked"))
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{}{}", self.head, self.body[..self.body.len().min(300)].escape_ascii())
    }
}

fn values<'a>(fields: &'a [(String, String)], name: &str) -> impl Iterator<Item = &'a str> {
    fields.iter().filter(move |field| field.0.eq_ignore_ascii_case(name)).map(|field| field.1.as_str())
}

pub(super) fn parse_field(line: &str) -> (String, String) {
    let field = line.split_once(':').filter(|_| !line.contains(['\r', '\n', '\0']));
    let (name, value) = field.unwrap_or_else(|| panic!("not a field line: {line:?}"));
    (name.to_owned(), value.trim_matches([' ', '\t']).to_owned())
}

/// Builds an HTTP/1.1 request such as `"GET /a"`. Adds `Host: localhost` and a body's `Content-Length`, unless
/// `headers` override them.
pub fn request(line: &str, headers: &[&str], body: impl AsRef<[u8]>) -> Vec<u8> {
    let host = if has(headers, "host") { "" } else { "Host: localhost\r\n" };
    let body = body.as_ref();
    assemble(format!("{line} HTTP/1.1\r\n{host}"), headers, body, !body.is_empty())
}

/// Builds an HTTP/1.1 response. Adds `Content-Length`, unless `headers` frame the body or the status allows none.
pub fn reply(status: u16, headers: &[&str], body: impl AsRef<[u8]>) -> Vec<u8> {
    assemble(format!("HTTP/1.1 {status} Scripted\r\n"), headers, body.as_ref(), allows_body(status))
}

/// Builds the `Authorization: Basic` line for a user and password.
pub fn basic(user: &str, password: &str) -> String {
    format!("Authorization: Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
}

/// Encodes one chunk of a body. Empty data gives the last chunk, with no trailers.
pub fn chunk(data: impl AsRef<[u8]>) -> Vec<u8> {
    let data = data.as_ref();
    [format!("{:x}\r\n", data.len()).as_bytes(), data, b"\r\n"].concat()
}

pub(super) fn allows_body(status: u16) -> bool {
    !matches!(status, 100..200 | 204 | 304)
}

fn has(headers: &[&str], name: &str) -> bool {
    headers.iter().any(|line| line.split(':').next().is_some_and(|found| found.eq_ignore_ascii_case(name)))
}

fn assemble(mut head: String, headers: &[&str], body: &[u8], needs_framing: bool) -> Vec<u8> {
    for line in headers {
        write!(head, "{line}\r\n").unwrap();
    }
    if needs_framing && !has(headers, "content-length") && !has(headers, "transfer-encoding") {
        write!(head, "Content-Length: {}\r\n", body.len()).unwrap();
    }
    [head.as_bytes(), b"\r\n", body].concat()
}
