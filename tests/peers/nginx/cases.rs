//! The kinds of test cases. Each changes one part of an ordinary request or response. The inputs are in `cases.txt`.

use std::fmt;

use super::{
    client::{Protocol, Request},
    wire::quote,
};

const OK: &[u8] = b"HTTP/1.1 200 OK\r\n";
const ENDING: &[u8] = b"Content-Length: 2\r\n\r\nok";
const UPGRADE: &[u8] = b"Connection: upgrade\r\nUpgrade: websocket";

#[derive(Debug, Clone, Copy)]
pub struct Case {
    /// The case's heading in `cases.txt`.
    kind: &'static str,
    input: &'static str,
}

/// Parses `cases.txt`, in which each `== kind` line is followed by one input a line. `# ` starts a comment line.
pub fn all() -> Vec<Case> {
    let (mut kind, mut cases) = ("", Vec::new());
    for line in include_str!("cases.txt").lines().filter(|line| !line.is_empty() && !line.starts_with("# ")) {
        match line.strip_prefix("== ") {
            Some(heading) => kind = heading,
            None => cases.push(Case { kind, input: line }),
        }
    }
    cases
}

impl Case {
    pub fn protocols(self) -> &'static [Protocol] {
        match self.kind {
            "request line" | "request" | "raw header" | "chunks" | "upgrade" | "upgrade answer" => &[Protocol::Http1],
            _ => &[Protocol::Http1, Protocol::Http2],
        }
    }

    pub fn request(self) -> Request {
        let target = if self.kind.starts_with("script") { "/index.php" } else { "/" };
        let (lines, body) = Default::default();
        let plain =
            Request { method: "GET".into(), target: target.into(), host: "site.test".into(), lines, body, raw: None };
        let input = self.bytes();
        match self.kind {
            "method" => Request { method: input, ..plain },
            "target" | "script target" => Request { target: input, ..plain },
            "host" => Request { host: input, ..plain },
            "header" | "raw header" | "script header" | "upgrade" => Request { lines: input, ..plain },
            "post" | "script post" => Request { method: "POST".into(), lines: input, body: "body".into(), ..plain },
            "chunks" => {
                Request { method: "POST".into(), lines: "Transfer-Encoding: chunked".into(), body: input, ..plain }
            }
            "request line" => Request { raw: Some([&input[..], b"\r\nHost: site.test\r\n\r\n"].concat()), ..plain },
            "request" => Request { raw: Some(input), ..plain },
            "answer to HEAD" => Request { method: "HEAD".into(), ..plain },
            "upgrade answer" => Request { lines: UPGRADE.into(), ..plain },
            "status line" | "app header" | "app framing" | "app chunks" | "answer" | "script output" => plain,
            other => panic!("no such kind of case: {other}"),
        }
    }

    pub fn answer(self) -> Vec<u8> {
        let input = &self.bytes()[..];
        match self.kind {
            "status line" => [input, b"\r\n", ENDING].concat(),
            "app header" => [OK, input, b"\r\n", ENDING].concat(),
            "app framing" | "answer to HEAD" => [OK, input].concat(),
            "app chunks" => [OK, b"Transfer-Encoding: chunked\r\n\r\n", input].concat(),
            "answer" | "upgrade answer" | "script output" => input.into(),
            kind if kind.starts_with("script") => ENDING.into(),
            _ if self.request().method == b"HEAD" => [OK, b"Content-Length: 2\r\n\r\n"].concat(),
            _ => [OK, ENDING].concat(),
        }
    }

    /// Decodes the input: `⏎` is CRLF, `\n`, `\r`, `\t`, `\\` and `\xNN` are one byte each, and `{N}` is N letters.
    fn bytes(self) -> Vec<u8> {
        let (text, mut bytes) = (self.input.replace('⏎', "\r\n"), Vec::new());
        let mut rest = text.as_bytes();
        let number = |digits: &[u8], radix| usize::from_str_radix(str::from_utf8(digits).ok()?, radix).ok();
        while !rest.is_empty() {
            let count = rest.strip_prefix(b"{").and_then(|rest| rest.split(|&byte| byte == b'}').next());
            let (add, taken) = match rest {
                [b'\\', b'x', high, low, ..] => (vec![number(&[*high, *low], 16).unwrap() as u8], 4),
                [b'\\', b'n', ..] => (vec![b'\n'], 2),
                [b'\\', b'r', ..] => (vec![b'\r'], 2),
                [b'\\', b't', ..] => (vec![b'\t'], 2),
                [b'\\', b'\\', ..] => (vec![b'\\'], 2),
                _ => match count.and_then(|digits| Some((number(digits, 10)?, digits.len()))) {
                    Some((count, digits)) => (vec![b'a'; count], digits + 2),
                    None => (vec![rest[0]], 1),
                },
            };
            bytes.extend(add);
            rest = &rest[taken..];
        }
        bytes
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, quote(&self.bytes()))
    }
}
