//! Properties that hold for any stream of bytes, which the seeded tests and the fuzzer both check. Each returns the
//! number of messages that it held for.

use std::iter;

use fastrand::Rng;

use crate::{
    message::{Fields, Method, Name, RequestHead, Response, date},
    proto::h1::{
        Decoded, Decoder, Framing, HeadScanner, MAX_FIELDS, canonical,
        lenient::{self, Sender},
        parse_request, parse_response, write_chunk_size, write_request, write_response,
    },
};

/// The most that a body's decoder may leave in the buffer while it waits.
const MAX_TRAILERS: usize = 64 << 10;

pub fn requests_do_not_depend_on_splits(wire: &[u8], limit: usize, random: &mut Rng) -> usize {
    let whole = Reader::at_once(wire, limit).requests();
    let split = Reader::split(wire, limit, random).requests();
    let heads = |requests: &[(RequestHead, Body)]| requests.iter().map(|it| format!("{:?}", it.0)).collect::<Vec<_>>();
    assert_eq!(heads(&split), heads(&whole), "{}", wire.escape_ascii());
    assert!(iter::zip(&split, &whole).all(|(split, whole)| split.1 == whole.1), "{}", wire.escape_ascii());
    whole.len()
}

pub fn responses_do_not_depend_on_splits(wire: &[u8], limit: usize, random: &mut Rng) -> usize {
    let whole = Reader::at_once(wire, limit).responses();
    assert_eq!(Reader::split(wire, limit, random).responses(), whole, "{}", wire.escape_ascii());
    whole.len()
}

/// Whatever `canonical` accepts, `lenient` reads in the same way. Returns how many parts of a head were compared.
pub fn parsers_agree(wire: &[u8]) -> usize {
    let (story, mut compared) = (wire.escape_ascii(), 0);
    if let Some((fast, after)) = canonical::request_line(wire) {
        let mut rest = wire;
        let line = lenient::request_line(&mut rest).ok().flatten().unwrap_or_else(|| panic!("{story}"));
        let general = (Method::of(line.method), line.target, line.version, rest);
        assert_eq!((fast.method, fast.target, fast.version, after), general, "{story}");
        compared += 1;
    }
    if let Some((version, code, after)) = canonical::status_line(wire) {
        let mut rest = wire;
        assert_eq!(lenient::status_line(&mut rest), Ok(Some((version, code))), "{story}");
        assert_eq!(rest, after, "{story}");
        compared += 1;
    }
    let start = memchr::memchr(b'\n', wire).map_or(0, |end| end + 1);
    if let Some((fast, after)) = canonical::fields(&wire[start..]) {
        for sender in [Sender::Client, Sender::App] {
            let mut rest = &wire[start..];
            let general = lenient::fields(&mut rest, sender).ok().flatten().unwrap_or_else(|| panic!("{story}"));
            let parts = |fields: &Fields| format!("{:?}", fields.iter().collect::<Vec<_>>());
            assert_eq!((parts(&fast), &fast, after), (parts(&general), &general, rest), "{story}");
            assert!(general.iter().all(|field| fast.has(field.known)), "{story}");
            assert_eq!(fast.has_odd_name(), general.has_odd_name(), "{story}");
        }
        compared += 1;
    }
    compared
}

/// All requests go out on one connection, so that a byte too many or too few would spoil the next.
pub fn forwarded_requests_parse_back(wire: &[u8], limit: usize) -> usize {
    let (mut requests, mut forwarded) = (Reader::at_once(wire, limit).requests(), Vec::new());
    requests.retain(|(request, body)| has_room(&request.fields, body));
    for (request, body) in &mut requests {
        request.fields.remove_hop_by_hop();
        if !request.fields.has(Name::Host) {
            request.fields.push(Name::Host, "default");
        }
        let (start, framing) = (forwarded.len(), Framing::of_request(request.length));
        write_request(&mut forwarded, &request.method, request.uri.as_str(), &request.fields, Some(framing));
        assert_plain_lines(&forwarded[start..]);
        write_body(&mut forwarded, framing, body);
    }

    let story = || format!("{} became {}", wire.escape_ascii(), forwarded.escape_ascii());
    let mut upstream = Reader::at_once(&forwarded, usize::MAX);
    for (request, body) in &requests {
        let (mut again, body_again) = upstream.request().unwrap_or_else(|| panic!("{}", story()));
        let hop_by_hop = again.fields.iter().filter(|field| field.known.is_among(&Name::HOP_BY_HOP));
        assert_eq!(hop_by_hop.count(), 1, "only our own framing may be there: {}", story());
        again.fields.remove_hop_by_hop();
        assert_eq!(
            (&again.method, again.uri.as_sent(), again.uri.decoded(), &again.fields, again.length, &body_again),
            (&request.method, request.uri.as_str(), request.uri.decoded(), &request.fields, request.length, body),
            "{}",
            story()
        );
    }
    assert!(upstream.unread.is_empty(), "{}", story());
    requests.len()
}

pub fn forwarded_responses_parse_back(wire: &[u8], limit: usize) -> usize {
    let (mut answers, mut forwarded) = (Reader::at_once(wire, limit).responses(), Vec::new());
    answers.retain(|answer| has_room(&answer.response.fields, &answer.body));
    for Answer { response, framing, body, .. } in &mut answers {
        let start = forwarded.len();
        let declared =
            if response.status.allows_body() { Some(*framing) } else { response.length.map(Framing::Length) };
        write_response(&mut forwarded, response, &date::at(0), None, declared);
        assert_plain_lines(&forwarded[start..]);
        write_body(&mut forwarded, *framing, body);
        response.fields.remove(Name::Date);
    }

    let story = || format!("{} became {}", wire.escape_ascii(), forwarded.escape_ascii());
    let mut client = Reader::at_once(&forwarded, usize::MAX);
    for answer in &answers {
        let mut again = client.response().unwrap_or_else(|| panic!("{}", story()));
        again.response.fields.remove(Name::Date);
        assert_eq!((&again.response, &again.body), (&answer.response, &answer.body), "{}", story());
    }
    assert!(client.unread.is_empty(), "{}", story());
    answers.len()
}

/// Whether a message stays within our limits after the fields and spaces that we add.
fn has_room(fields: &Fields, body: &Body) -> bool {
    fields.iter().count() + 2 <= MAX_FIELDS && body.trailers.as_lines().len() + 2 <= MAX_TRAILERS
}

/// Asserts that a head has nothing that other parsers read differently: a bare CR or LF, a folded line, or a control
/// character in a field that they act on.
fn assert_plain_lines(head: &[u8]) {
    let is_plain = |line: &[u8]| {
        let name = line.split(|&byte| byte == b':').next().unwrap_or_default();
        let is_acted_on = Name::of(name).is_among(&Name::HOP_BY_HOP) || Name::of(name) == Name::Host;
        let is_harmless = |byte: &u8| !is_acted_on && !b"\r\n\0".contains(byte) && !name.contains(byte);
        let is_text =
            |text: &[u8]| text.iter().all(|byte| *byte == b'\t' || !byte.is_ascii_control() || is_harmless(byte));
        line[0].is_ascii_graphic() && line.strip_suffix(b"\r\n").is_some_and(is_text)
    };
    let lines = head.strip_suffix(b"\r\n").expect("a head ends in an empty line");
    assert!(lines.split_inclusive(|&byte| byte == b'\n').all(is_plain), "{}", head.escape_ascii());
}

/// Writes a body again, with chunks of another size than those that came.
fn write_body(wire: &mut Vec<u8>, framing: Framing, body: &Body) {
    if framing != Framing::Chunked {
        return wire.extend_from_slice(&body.bytes);
    }
    for chunk in body.bytes.chunks(body.bytes.len() / 2 + 1) {
        write_chunk_size(wire, chunk.len() as u64);
        wire.extend([chunk, b"\r\n"].concat());
    }
    let trailers = [body.trailers.as_lines(), b"\r\n"].concat();
    assert_plain_lines(&trailers);
    assert!(!body.trailers.has_any(&Name::HOP_BY_HOP) && !body.trailers.has(Name::Host), "a trailer frames or routes");
    wire.extend([b"0\r\n", &trailers[..]].concat());
}

/// A decoded message body, with its trailers.
#[derive(Debug, PartialEq)]
pub struct Body {
    pub bytes: Vec<u8>,
    pub trailers: Fields,
}

/// A parsed response: its head, its framing, whether the connection may be reused, and its body.
#[derive(Debug, PartialEq)]
struct Answer {
    response: Response,
    framing: Framing,
    reuse: (bool, Option<u64>),
    body: Body,
}

/// A stream that arrives in steps. Its methods return `None` for what is refused or cut off.
pub struct Reader<'a> {
    unread: &'a [u8],
    arrived: usize,
    step: Box<dyn FnMut() -> usize + 'a>,
    /// The limit on a head.
    limit: usize,
}

impl<'a> Reader<'a> {
    pub fn at_once(wire: &'a [u8], limit: usize) -> Self {
        Self { unread: wire, arrived: 0, step: Box::new(|| wire.len()), limit }
    }

    /// Makes a reader that gets the stream byte by byte, or in longer steps that grow with the stream.
    fn split(wire: &'a [u8], limit: usize, random: &'a mut Rng) -> Self {
        let most = (1 + wire.len() / 1024) << random.u8(..7);
        Self { unread: wire, arrived: 0, step: Box::new(move || random.usize(1..=most)), limit }
    }

    pub fn requests(mut self) -> Vec<(RequestHead, Body)> {
        iter::from_fn(|| self.request()).collect()
    }

    fn responses(mut self) -> Vec<Answer> {
        iter::from_fn(|| self.response()).collect()
    }

    fn request(&mut self) -> Option<(RequestHead, Body)> {
        // As the front does, skip empty lines.
        while matches!(self.unread.first()?, b'\r' | b'\n') {
            if self.arrived == 0 {
                self.read(self.limit)?;
            }
            self.take(1);
        }
        let request = self.head(parse_request)?;
        let body = self.body(Framing::of_request(request.length))?;
        Some((request, body))
    }

    fn response(&mut self) -> Option<Answer> {
        let head = self.head(|input, limit| {
            let head = parse_response(input, limit, false)?;
            let length = head.as_ref().map(|head| head.length);
            Ok::<_, &str>(head.zip(length))
        })?;
        let (reuse, body) = ((head.keeps_alive, head.idle_seconds), self.body(head.framing)?);
        Some(Answer { response: head.response, framing: head.framing, reuse, body })
    }

    fn head<T, E>(&mut self, parse: impl Fn(&[u8], usize) -> Result<Option<(T, usize)>, E>) -> Option<T> {
        let mut scanner = HeadScanner::default();
        loop {
            let input = &self.unread[..self.arrived];
            if scanner.should_parse(input, self.limit)
                && let Some((head, length)) = parse(input, self.limit).ok()?
            {
                self.take(length);
                return Some(head);
            }
            self.read(self.limit)?;
        }
    }

    fn body(&mut self, framing: Framing) -> Option<Body> {
        let (mut decoder, mut bytes) = (Decoder::new(framing), Vec::new());
        loop {
            match decoder.decode(&self.unread[..self.arrived]).ok()? {
                Decoded::Data(count) => bytes.extend_from_slice(self.take(count)),
                Decoded::Skip(count) => drop(self.take(count)),
                Decoded::Incomplete if self.read(MAX_TRAILERS).is_some() => {}
                Decoded::Incomplete if !decoder.ends_at_close() => return None,
                _ => return Some(Body { bytes, trailers: decoder.take_trailers().unwrap_or_default() }),
            }
        }
    }

    fn read(&mut self, bound: usize) -> Option<()> {
        assert!(self.arrived < bound, "the parser holds {} bytes and waits for more", self.arrived);
        (self.arrived < self.unread.len()).then(|| self.arrived = self.unread.len().min(self.arrived + (self.step)()))
    }

    fn take(&mut self, count: usize) -> &[u8] {
        assert!(count > 0, "the parser makes no progress");
        self.arrived -= count;
        self.unread.split_off(..count).unwrap()
    }
}
