//! Seeded properties of the whole codec, over streams of sound, doubtful and damaged messages.

use fastrand::Rng;

use super::*;
use crate::http::{Fields, Method, Name, Request};

/// Low, so that some heads pass it.
const LIMIT: usize = 160;
const ROUNDS: usize = 10_000;

const REQUEST_LINES: &[&str] = &[
    "GET / HTTP/1.1",
    "POST /a/../b%2Fc//d?x=/../y HTTP/1.1",
    "PUT /é HTTP/1.1",
    "PURGE http://other:81?q HTTP/1.1",
    "OPTIONS * HTTP/1.1",
    "POST /./ HTTP/1.0",
];
const STATUS_LINES: &[&str] = &["HTTP/1.1 200 OK", "HTTP/1.1 200", "HTTP/1.0 404 ", "HTTP/1.1 103 E", "HTTP/1.1 304 N"];
const FIELDS: &[&str] = &[
    "A: 1",
    "a:2",
    "Empty:",
    "Padded: \t b c \t",
    "Text: é",
    "Connection: close, A",
    "Connection: Host, Content-Length, Transfer-Encoding",
    "Upgrade: websocket",
    "Content-Length: 3",
];
/// What frames a body, and the body.
const BODIES: &[(&str, &str)] = &[
    ("No: body", ""),
    ("Content-Length: 0", ""),
    ("content-length: 03, 3", "abc"),
    ("Content-Length: 27", "GET / HTTP/1.1\r\nHost: b\r\n\r\n"),
    ("Transfer-Encoding: chunked", "0\r\n\r\n"),
    ("transfer-encoding:CHUNKED ", "1;a=b\r\nx\r\n05\r\n0\r\n\r\n\r\n0\r\nSum: 1\r\nContent-Length: 9\r\n\r\n"),
];

/// A few messages, of which some bytes are then changed, added or dropped.
fn stream(random: &mut Rng, first_lines: &[&str]) -> Vec<u8> {
    let mut wire = Vec::new();
    for _ in 0..random.usize(1..4) {
        let &(framing, body) = random.choice(BODIES).unwrap();
        let mut lines = vec![*random.choice(first_lines).unwrap(), "Host: a", framing];
        lines.extend((0..random.usize(..4)).map(|_| *random.choice(FIELDS).unwrap()));
        random.shuffle(&mut lines[1..]);
        let line_end = if random.u8(..8) == 0 { "\n" } else { "\r\n" };
        wire.extend([&lines.join(line_end), line_end, line_end, body].concat().bytes());
    }
    for _ in 0..random.usize(..3) {
        let (at, byte) = (random.usize(..wire.len()), *random.choice(b"\r\n\r\n \t\0:;,%./01f\xff").unwrap());
        match random.u8(..3) {
            0 => wire[at] = byte,
            1 => wire.insert(at, byte),
            _ => drop(wire.remove(at)),
        }
    }
    wire
}

/// A stream that arrives in steps of `step()` bytes. Its methods give `None` for what is refused or cut off.
struct Reader<'a, F> {
    unread: &'a [u8],
    arrived: usize,
    step: F,
}

#[derive(Debug, PartialEq)]
struct Body {
    bytes: Vec<u8>,
    trailers: Fields,
}

impl<F: FnMut() -> usize> Reader<'_, F> {
    fn read(&mut self) -> Option<()> {
        (self.arrived < self.unread.len()).then(|| self.arrived = self.unread.len().min(self.arrived + (self.step)()))
    }

    fn take(&mut self, count: usize) -> &[u8] {
        self.arrived -= count;
        self.unread.split_off(..count).unwrap()
    }

    fn head<T, E>(&mut self, parse: impl Fn(&[u8]) -> Result<Option<(usize, T)>, E>) -> Option<T> {
        let mut scanner = HeadScanner::default();
        loop {
            let input = &self.unread[..self.arrived];
            if scanner.is_due(input, LIMIT)
                && let Some((length, head)) = parse(input).ok()?
            {
                self.take(length);
                return Some(head);
            }
            self.read()?;
        }
    }

    fn body(&mut self, framing: Framing) -> Option<Body> {
        let (mut decoder, mut bytes) = (Decoder::new(framing), Vec::new());
        loop {
            match decoder.decode(&self.unread[..self.arrived]).ok()? {
                Decoded::Data(count) => bytes.extend_from_slice(self.take(count)),
                Decoded::Skip(count) => drop(self.take(count)),
                Decoded::Incomplete if self.read().is_some() => {}
                Decoded::Incomplete if !decoder.ends_at_close() => return None,
                _ => return Some(Body { bytes, trailers: decoder.take_trailers().unwrap_or_default() }),
            }
        }
    }

    fn request(&mut self, limit: usize) -> Option<(Request, Body)> {
        let request =
            self.head(|input| parse_request(input, limit).map(|head| head.map(|(head, length)| (length, head))))?;
        let body = self.body(Framing::of_request(request.length))?;
        Some((request, body))
    }

    /// All of it, as text to compare.
    fn requests(mut self) -> Vec<String> {
        std::iter::from_fn(|| self.request(LIMIT)).map(|request| format!("{request:?}")).collect()
    }

    fn responses(mut self) -> Vec<String> {
        let parse = |input: &[u8]| parse_response(input, LIMIT, false).map(|head| head.map(|head| (head.length, head)));
        let next = || self.head(parse).and_then(|head| Some(format!("{head:?} {:?}", self.body(head.framing)?)));
        std::iter::from_fn(next).collect()
    }
}

fn at_once(wire: &[u8]) -> Reader<'_, impl FnMut() -> usize> {
    Reader { unread: wire, arrived: 0, step: || wire.len() }
}

fn split<'a>(wire: &'a [u8], random: &mut Rng) -> Reader<'a, impl FnMut() -> usize> {
    let most = 1 << random.u8(..7);
    Reader { unread: wire, arrived: 0, step: move || random.usize(1..=most) }
}

#[test]
fn a_stream_gives_the_same_requests_however_it_is_split() {
    let (mut random, mut taken) = (Rng::with_seed(4), 0);
    for _ in 0..ROUNDS {
        let wire = stream(&mut random, REQUEST_LINES);
        let whole = at_once(&wire).requests();
        assert_eq!(split(&wire, &mut random).requests(), whole, "{}", wire.escape_ascii());
        taken += whole.len();
    }
    assert!(taken > ROUNDS / 2, "only {taken} requests were taken");
}

#[test]
fn a_stream_gives_the_same_responses_however_it_is_split() {
    let (mut random, mut taken) = (Rng::with_seed(5), 0);
    for _ in 0..ROUNDS {
        let wire = stream(&mut random, STATUS_LINES);
        let whole = at_once(&wire).responses();
        assert_eq!(split(&wire, &mut random).responses(), whole, "{}", wire.escape_ascii());
        taken += whole.len();
    }
    assert!(taken > ROUNDS / 2, "only {taken} responses were taken");
}

/// What an upstream gets, with chunks of another size than those that came.
fn forward(method: &Method, target: &str, fields: &Fields, framing: Framing, body: &Body) -> Vec<u8> {
    let mut wire = Vec::new();
    write_request(&mut wire, method, target, fields, Some(framing));
    if framing != Framing::Chunked {
        return [&wire[..], &body.bytes].concat();
    }
    for chunk in body.bytes.chunks(4) {
        write_chunk_size(&mut wire, chunk.len() as u64);
        wire.extend([chunk, b"\r\n"].concat());
    }
    [&wire, &b"0\r\n"[..], body.trailers.as_lines(), b"\r\n"].concat()
}

#[test]
fn what_is_forwarded_parses_back_to_the_one_request_that_was_understood() {
    let (mut random, mut taken) = (Rng::with_seed(6), 0);
    for _ in 0..ROUNDS {
        let wire = stream(&mut random, REQUEST_LINES);
        let Some((request, body)) = at_once(&wire).request(LIMIT) else { continue };
        let mut fields = request.fields.clone();
        fields.remove_hop_by_hop();
        if !request.fields.has(Name::Host) {
            fields.push(Name::Host, "default");
        }
        let framing = Framing::of_request(request.length);
        let forwarded = forward(&request.method, request.uri.as_str(), &fields, framing, &body);
        let story = format!("{} became {}", wire.escape_ascii(), forwarded.escape_ascii());

        let mut upstream = at_once(&forwarded);
        let (mut again, body_again) = upstream.request(usize::MAX).expect(&story);
        assert!(upstream.unread.is_empty(), "{story}");
        let hop_by_hop = again.fields.iter().filter(|field| field.known.is_among(&Name::HOP_BY_HOP));
        assert_eq!(hop_by_hop.count(), 1, "only our own framing may be there: {story}");
        again.fields.remove_hop_by_hop();
        assert_eq!(
            (again.method, again.uri.as_sent(), again.uri.decoded(), &again.fields, again.length, body_again),
            (request.method, request.uri.as_str(), request.uri.decoded(), &fields, request.length, body),
            "{story}"
        );
        taken += 1;
    }
    assert!(taken > ROUNDS / 4, "only {taken} requests were taken");
}
