//! The client's or the app's end of a connection, with one interface for HTTP/1, HTTP/2 and HTTP/3.

use std::io::Read;

use crate::harness::{
    Conn, Message, chunk,
    h2::{Duplex, Event, H2Conn, code},
    h3::{self, H3Conn},
};

/// The body framing that a head announces.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Body {
    Absent,
    Length(usize),
    Open,
}

pub struct Side {
    wire: Wire,
    sending: Body,
    /// The framing of the body being read. A length counts the bytes that are left.
    receiving: Body,
    trailers: Vec<(String, String)>,
}

enum Wire {
    H1(Conn<Box<dyn Duplex>>),
    /// An HTTP/2 connection and its current stream.
    H2(Box<H2Conn>, u32),
    /// A client's HTTP/3 connection and its current stream.
    H3(H3Conn, h3::StreamId),
}

impl Side {
    pub fn new(stream: Box<dyn Duplex>, h2: Option<impl FnOnce(Box<dyn Duplex>, &[(u16, u32)]) -> H2Conn>) -> Self {
        let wire = match h2 {
            Some(begin) => Wire::H2(Box::new(begin(stream, &[])), 0),
            None => Wire::H1(Conn::over(stream)),
        };
        Self::over(wire)
    }

    pub fn over_h3(conn: H3Conn) -> Self {
        let no_request_yet = conn.control;
        Self::over(Wire::H3(conn, no_request_yet))
    }

    fn over(wire: Wire) -> Self {
        Self { wire, sending: Body::Absent, receiving: Body::Absent, trailers: Vec::new() }
    }

    pub fn send_request(&mut self, line: &str, headers: &[&str], body: Body) {
        let lines = self.framed(headers, body);
        let lines: Vec<_> = lines.iter().map(String::as_str).collect();
        match &mut self.wire {
            Wire::H1(conn) => conn.send_request(line, &lines, ""),
            Wire::H2(conn, stream) => *stream = conn.open(line, &lines, body == Body::Absent),
            Wire::H3(conn, stream) => *stream = conn.open(line, &lines, body == Body::Absent),
        }
    }

    /// Sends a response head. Over HTTP/1, a final head with no body must say so in `headers`, unless its status
    /// implies it.
    pub fn send_status(&mut self, status: u16, headers: &[&str], body: Body) {
        let mut lines = self.framed(headers, body);
        match &mut self.wire {
            Wire::H1(conn) => {
                let fields: String = lines.iter().map(|line| format!("{line}\r\n")).collect();
                conn.send(format!("HTTP/1.1 {status} Scripted\r\n{fields}\r\n"));
            }
            Wire::H2(conn, stream) => {
                lines.insert(0, format!(":status: {status}"));
                conn.send_fields(*stream, &lines, body == Body::Absent && status >= 200);
            }
            Wire::H3(..) => unreachable!("no app speaks HTTP/3"),
        }
    }

    fn framed(&mut self, headers: &[&str], body: Body) -> Vec<String> {
        self.sending = body;
        let framing = match (body, &self.wire) {
            (Body::Length(length), _) => Some(format!("Content-Length: {length}")),
            (Body::Open, Wire::H1(_)) => Some("Transfer-Encoding: chunked".into()),
            _ => None,
        };
        headers.iter().map(|line| line.to_string()).chain(framing).collect()
    }

    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        match &mut self.wire {
            Wire::H1(conn) if self.sending == Body::Open => conn.send(chunk(bytes)),
            Wire::H1(conn) => conn.send(bytes),
            Wire::H2(conn, stream) => conn.send_data(*stream, bytes, false),
            Wire::H3(conn, stream) => conn.send_data(*stream, bytes, false),
        }
    }

    pub fn finish(&mut self, trailers: &[&str]) {
        match &mut self.wire {
            Wire::H1(conn) if self.sending == Body::Open => {
                conn.send(format!(
                    "0\r\n{}\r\n",
                    trailers.iter().map(|line| format!("{line}\r\n")).collect::<String>()
                ));
            }
            Wire::H1(_) => {}
            Wire::H2(conn, stream) if trailers.is_empty() => conn.send_data(*stream, "", true),
            Wire::H2(conn, stream) => conn.send_fields(*stream, trailers, true),
            Wire::H3(conn, stream) if trailers.is_empty() => conn.send(*stream, "", true),
            Wire::H3(conn, stream) => conn.send(*stream, h3::head_frame(trailers), true),
        }
    }

    /// Sends a whole response with status 200.
    pub fn reply(&mut self, headers: &[&str], body: &str) {
        self.send_status(200, headers, Body::Length(body.len()));
        self.send(body);
        self.finish(&[]);
    }

    /// Aborts the exchange. HTTP/2 and HTTP/3 only reset the stream, so the caller must keep the returned connection open.
    #[must_use]
    pub fn abort(mut self) -> Option<Self> {
        match &mut self.wire {
            Wire::H1(_) => return None,
            Wire::H2(conn, stream) => conn.reset(*stream, code::CANCEL),
            Wire::H3(conn, stream) => conn.cancel(*stream),
        }
        Some(self)
    }

    /// Reads the head of the next request. An `:authority` appears as the Host header.
    #[track_caller]
    pub fn accept(&mut self) -> Message {
        if let Wire::H2(conn, stream) = &mut self.wire {
            *stream = conn.try_accept().expect("closed where a request was due");
        }
        let mut request = self.read_head();
        request.headers.iter_mut().filter(|(name, _)| name == ":authority").for_each(|(name, _)| *name = "host".into());
        request
    }

    #[track_caller]
    pub fn read_head(&mut self) -> Message {
        let (head, body) = match &mut self.wire {
            Wire::H1(conn) => {
                let head = conn.read_head();
                let length = head.header("content-length").map(|length| Body::Length(length.parse().unwrap()));
                let body = if head.is_chunked() { Body::Open } else { length.unwrap_or(Body::Absent) };
                (head, body)
            }
            Wire::H2(conn, stream) => {
                let (head, ends) = conn.read_head(*stream);
                (head, if ends { Body::Absent } else { Body::Open })
            }
            Wire::H3(conn, stream) => (conn.read_head(*stream), Body::Open),
        };
        self.receiving = body;
        head
    }

    /// Reads the next piece of the body. Returns `None` at its end.
    #[track_caller]
    pub fn read(&mut self) -> Option<Vec<u8>> {
        let (piece, left) = match (&mut self.wire, self.receiving) {
            (_, Body::Absent | Body::Length(0)) => return None,
            (Wire::H1(conn), Body::Length(left)) => {
                let mut bytes = vec![0; left.min(1 << 16)];
                let count = conn.read(&mut bytes).unwrap();
                assert!(count > 0, "closed with {left} bytes to go");
                (bytes[..count].to_vec(), Body::Length(left - count))
            }
            (Wire::H1(conn), Body::Open) => conn.read_chunk().map_or_else(
                || (self.trailers = conn.read_trailers(), (Vec::new(), Body::Absent)).1,
                |bytes| (bytes, Body::Open),
            ),
            (Wire::H2(conn, stream), _) => match conn.event(*stream) {
                Event::Data(bytes, ends) => (bytes, if ends { Body::Absent } else { Body::Open }),
                Event::Fields(trailers, true) => (self.trailers = trailers, (Vec::new(), Body::Absent)).1,
                other => panic!("read {other:?} in a body"),
            },
            (Wire::H3(conn, stream), _) => match conn.event(*stream) {
                h3::Event::Data(bytes) => (bytes, Body::Open),
                h3::Event::Fields(trailers) => (self.trailers = trailers, (Vec::new(), Body::Open)).1,
                h3::Event::End => (Vec::new(), Body::Absent),
                other => panic!("read {other:?} in a body"),
            },
        };
        self.receiving = left;
        if piece.is_empty() { self.read() } else { Some(piece) }
    }

    /// Reads the rest of the body and its trailers into `message`.
    #[track_caller]
    pub fn read_rest(&mut self, mut message: Message) -> Message {
        message.body = std::iter::from_fn(|| self.read()).collect::<Vec<_>>().concat();
        message.trailers = std::mem::take(&mut self.trailers);
        message
    }

    #[track_caller]
    pub fn read_request(&mut self) -> Message {
        let head = self.accept();
        self.read_rest(head)
    }

    #[track_caller]
    pub fn read_response(&mut self) -> Message {
        let head = self.read_head();
        self.read_rest(head)
    }

    /// Asserts that the exchange is aborted in a way that cannot be mistaken for the end of the body.
    #[track_caller]
    pub fn expect_cut_off(&mut self) {
        match &mut self.wire {
            Wire::H1(conn) => conn.expect_close(),
            Wire::H2(conn, stream) => {
                let event = conn.event(*stream);
                assert!(matches!(event, Event::Reset(code) if code != code::NO_ERROR), "{event:?}");
            }
            Wire::H3(conn, stream) => assert_eq!(conn.event(*stream), h3::Event::Reset(h3::code::INTERNAL_ERROR)),
        }
    }
}
