//! A blocking HTTP/2 connection that works frame by frame, from the client's side or the app's. It shares no code with
//! the server's HTTP/2, and can send invalid frames.

use std::{
    collections::{HashMap, VecDeque},
    io::{Read, Write},
};

use httlib_hpack::{Decoder, Encoder};

use super::{Conn, Message};

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const MAX_FRAME: usize = 16_384;
const FIRST_WINDOW: i64 = 65_535;

/// The frame types, flags, settings and error codes of RFC 9113 sections 6 and 7.
#[allow(missing_docs)]
pub mod code {
    pub const DATA: u8 = 0;
    pub const HEADERS: u8 = 1;
    pub const PRIORITY: u8 = 2;
    pub const RST_STREAM: u8 = 3;
    pub const SETTINGS: u8 = 4;
    pub const PUSH_PROMISE: u8 = 5;
    pub const PING: u8 = 6;
    pub const GOAWAY: u8 = 7;
    pub const WINDOW_UPDATE: u8 = 8;
    pub const CONTINUATION: u8 = 9;
    pub const PRIORITY_UPDATE: u8 = 16;

    pub const END_STREAM: u8 = 1;
    pub const ACK: u8 = 1;
    pub const END_HEADERS: u8 = 4;

    pub const MAX_CONCURRENT_STREAMS: u16 = 3;
    pub const INITIAL_WINDOW_SIZE: u16 = 4;
    pub const MAX_HEADER_LIST_SIZE: u16 = 6;
    pub const ENABLE_CONNECT_PROTOCOL: u16 = 8;

    pub const NO_ERROR: u32 = 0;
    pub const PROTOCOL_ERROR: u32 = 1;
    pub const INTERNAL_ERROR: u32 = 2;
    pub const FLOW_CONTROL_ERROR: u32 = 3;
    pub const REFUSED_STREAM: u32 = 7;
    pub const CANCEL: u32 = 8;
    pub const ENHANCE_YOUR_CALM: u32 = 11;
}
use code::*;

/// A socket, or TLS on top of one.
pub trait Duplex: Read + Write + Send {}
impl<S: Read + Write + Send> Duplex for S {}

/// Something that the peer has sent on a stream. A GOAWAY is reported on stream 0.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Event {
    /// A head or trailers, and whether they end the stream.
    Fields(Vec<(String, String)>, bool),
    /// One DATA frame, and whether it ends the stream.
    Data(Vec<u8>, bool),
    /// RST_STREAM, with its error code.
    Reset(u32),
    /// GOAWAY, with its last stream id and its error code.
    GoAway(u32, u32),
}

/// An HTTP/2 connection. It acknowledges SETTINGS and PING frames whenever it reads.
pub struct H2Conn {
    conn: Conn<Box<dyn Duplex>>,
    decoder: Decoder<'static>,
    events: VecDeque<(u32, Event)>,
    next_stream: u32,
    /// For each stream, the sum of the peer's WINDOW_UPDATE increments minus the DATA bytes sent.
    credit: HashMap<u32, i64>,
    pongs: usize,
    /// The peer's SETTINGS.
    pub settings: HashMap<u16, u32>,
    /// Whether to send WINDOW_UPDATE frames for the DATA that is read.
    pub grants: bool,
    /// Whether to acknowledge PING frames.
    pub answers_pings: bool,
}

impl H2Conn {
    /// Sends the preface with these settings.
    pub fn client(stream: impl Duplex + 'static, settings: &[(u16, u32)]) -> Self {
        let mut conn = Conn::over(Box::new(stream) as Box<dyn Duplex>);
        conn.send(PREFACE);
        Self::new(conn, settings)
    }

    /// Reads the preface, and sends these settings.
    pub fn app(stream: impl Duplex + 'static, settings: &[(u16, u32)]) -> Self {
        let mut conn = Conn::over(Box::new(stream) as Box<dyn Duplex>);
        conn.expect(PREFACE);
        Self::new(conn, settings)
    }

    fn new(conn: Conn<Box<dyn Duplex>>, settings: &[(u16, u32)]) -> Self {
        let (decoder, events, credit, theirs) = Default::default();
        let mut h2 = Self {
            conn,
            decoder,
            events,
            next_stream: 1,
            credit,
            pongs: 0,
            settings: theirs,
            grants: true,
            answers_pings: true,
        };
        let pairs = settings.iter().flat_map(|(name, value)| [&name.to_be_bytes()[..], &value.to_be_bytes()].concat());
        h2.send(frame(SETTINGS, 0, 0, &pairs.collect::<Vec<_>>()));
        h2
    }

    /// Sends exactly these bytes. Errors are ignored, since the next read shows that the peer has closed.
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        let _ = self.conn.try_send(bytes);
    }

    /// Allocates the next client stream id.
    pub fn new_stream(&mut self) -> u32 {
        self.next_stream += 2;
        self.next_stream - 2
    }

    /// Opens a stream with a [`request_fields`] head.
    pub fn open(&mut self, line: &str, headers: &[&str], ends: bool) -> u32 {
        let stream = self.new_stream();
        self.send(head_frames(stream, &request_fields(line, headers), ends));
        stream
    }

    /// Sends a head or trailers, given as lines such as `":status: 200"`.
    pub fn send_fields(&mut self, stream: u32, lines: &[impl AsRef<str>], ends: bool) {
        self.send(head_frames(stream, lines, ends));
    }

    /// Sends a whole response of status 200.
    pub fn reply(&mut self, stream: u32, body: &str) {
        self.send_fields(stream, &[":status: 200"], false);
        self.send_data(stream, body, true);
    }

    /// Sends DATA within the flow-control windows, and reads frames while they are closed. Returns early if the stream
    /// is reset.
    #[track_caller]
    pub fn send_data(&mut self, stream: u32, bytes: impl AsRef<[u8]>, ends: bool) {
        let mut rest = bytes.as_ref();
        loop {
            while self.window(stream) == 0 && !rest.is_empty() {
                if self.events.iter().any(|event| matches!(event, (id, Event::Reset(_)) if *id == stream)) {
                    return;
                }
                assert!(self.read_frame(), "closed while data was waiting");
            }
            let front = rest.split_off(..rest.len().min(self.window(stream)).min(MAX_FRAME)).unwrap();
            [0, stream].into_iter().for_each(|id| *self.credit.entry(id).or_default() -= front.len() as i64);
            self.send(frame(DATA, if ends && rest.is_empty() { END_STREAM } else { 0 }, stream, front));
            if rest.is_empty() {
                return;
            }
        }
    }

    /// The number of bytes that flow control allows on a stream, going by the frames read so far.
    pub fn window(&self, stream: u32) -> usize {
        let first = self.settings.get(&INITIAL_WINDOW_SIZE).map_or(FIRST_WINDOW, |&size| size.into());
        let credit = |id| self.credit.get(&id).unwrap_or(&0);
        (first + credit(stream)).min(FIRST_WINDOW + credit(0)).max(0) as usize
    }

    /// Sends a WINDOW_UPDATE for a stream, or for the connection if `stream` is 0.
    pub fn grant(&mut self, stream: u32, bytes: usize) {
        self.send(frame(WINDOW_UPDATE, 0, stream, &(bytes as u32).to_be_bytes()));
    }

    /// Resets a stream.
    pub fn reset(&mut self, stream: u32, code: u32) {
        self.send(frame(RST_STREAM, 0, stream, &code.to_be_bytes()));
    }

    /// Opens `count` streams and resets them: in the same write if `at_once`, or else after the peer has read their
    /// heads. Returns false if the peer closes.
    pub fn open_and_reset(&mut self, count: usize, at_once: bool) -> bool {
        self.open_and_reset_with(count, &[], at_once)
    }

    /// Like [`H2Conn::open_and_reset`], with more fields in each head.
    pub fn open_and_reset_with(&mut self, count: usize, fields: &[&str], at_once: bool) -> bool {
        let streams: Vec<_> = (0..count).map(|_| self.new_stream()).collect();
        let head = |&stream: &u32| head_frames(stream, &request_fields("POST /", fields), false);
        let reset = |&stream: &u32| frame(RST_STREAM, 0, stream, &CANCEL.to_be_bytes());
        if at_once {
            self.send(streams.iter().flat_map(|stream| [head(stream), reset(stream)].concat()).collect::<Vec<_>>());
        } else {
            self.send(streams.iter().flat_map(head).collect::<Vec<_>>());
            self.ping();
            self.send(streams.iter().flat_map(reset).collect::<Vec<_>>());
        }
        self.ping()
    }

    /// Sends a GOAWAY whose last stream id is `last`.
    pub fn go_away(&mut self, last: u32) {
        self.send(frame(GOAWAY, 0, 0, &[last.to_be_bytes(), NO_ERROR.to_be_bytes()].concat()));
    }

    /// Sends a PING and waits for its ACK, which shows that the peer has read all earlier frames. Returns false if the
    /// peer closes first.
    pub fn ping(&mut self) -> bool {
        let pongs = self.pongs;
        self.send(frame(PING, 0, 0, &[0; 8]));
        while self.pongs == pongs && self.read_frame() {}
        self.pongs > pongs
    }

    /// The events that have been read but not taken.
    pub fn unread(&self) -> &VecDeque<(u32, Event)> {
        &self.events
    }

    /// The next event, on whichever stream it comes.
    #[track_caller]
    pub fn any_event(&mut self) -> (u32, Event) {
        while self.events.is_empty() {
            assert!(self.read_frame(), "closed where an event was due");
        }
        self.events.pop_front().unwrap()
    }

    /// The next event on a stream, or `None` once the connection has closed.
    pub fn try_event(&mut self, stream: u32) -> Option<Event> {
        loop {
            if let Some(index) = self.events.iter().position(|(id, _)| *id == stream) {
                return self.events.remove(index).map(|(_, event)| event);
            }
            self.read_frame().then_some(())?;
        }
    }

    /// Waits for the next event on a stream, and fails the test if the connection closes first.
    #[track_caller]
    pub fn event(&mut self, stream: u32) -> Event {
        self.try_event(stream).unwrap_or_else(|| panic!("closed with {:?} unread", self.events))
    }

    /// Waits for the peer to open a stream, and leaves its head unread. Returns `None` once the connection has closed.
    pub fn try_accept(&mut self) -> Option<u32> {
        loop {
            // The peer skips the id of a stream that it cancelled before sending the head.
            if let Some(&(stream, _)) = self.events.iter().find(|(id, _)| *id >= self.next_stream) {
                self.next_stream = stream + 2;
                return Some(stream);
            }
            self.read_frame().then_some(())?;
        }
    }

    /// Reads the next whole request, and returns it with its stream id.
    #[track_caller]
    pub fn read_request(&mut self) -> (u32, Message) {
        let stream = self.try_accept().expect("closed where a request was due");
        (stream, self.read_message(stream))
    }

    /// Reads the next head on a stream, and returns it with its END_STREAM flag.
    #[track_caller]
    pub fn read_head(&mut self, stream: u32) -> (Message, bool) {
        match self.event(stream) {
            Event::Fields(fields, ends) => (message(fields), ends),
            other => panic!("expected a head, read {other:?}"),
        }
    }

    /// Reads a whole request or response, with the interim responses before it.
    #[track_caller]
    pub fn read_message(&mut self, stream: u32) -> Message {
        let (mut message, mut ended) = self.read_head(stream);
        if (100..200).contains(&message.status) {
            let mut response = self.read_message(stream);
            response.interim.insert(0, message);
            return response;
        }
        while !ended {
            ended = match self.event(stream) {
                Event::Data(bytes, ends) => (message.body.extend(bytes), ends).1,
                Event::Fields(trailers, true) => (message.trailers = trailers, true).1,
                other => panic!("read {other:?} in the body of {message:?}"),
            };
        }
        message
    }

    /// Sends a request and reads its response.
    #[track_caller]
    pub fn ask(&mut self, line: &str, headers: &[&str], body: impl AsRef<[u8]>) -> Message {
        let stream = self.open(line, headers, body.as_ref().is_empty());
        if !body.as_ref().is_empty() {
            self.send_data(stream, body, true);
        }
        self.read_message(stream)
    }

    /// Sends a GET for `target` and reads the response.
    #[track_caller]
    pub fn get(&mut self, target: &str) -> Message {
        self.ask(&format!("GET {target}"), &[], "")
    }

    /// Reads until the peer closes, and returns the last stream id and the error code of its last GOAWAY.
    pub fn read_to_close(&mut self) -> Option<(u32, u32)> {
        let events = std::iter::from_fn(|| self.try_event(0));
        events.last().and_then(|event| if let Event::GoAway(last, code) = event { Some((last, code)) } else { None })
    }

    /// Reads and handles one frame. Returns false if the connection has closed.
    pub fn read_frame(&mut self) -> bool {
        let Some((kind, flags, stream, mut payload)) = self.read_raw() else { return false };
        let word = |at: usize| u32::from_be_bytes(payload[at..at + 4].try_into().unwrap());
        match (kind, flags & ACK != 0) {
            (DATA, ends) => {
                if self.grants && !payload.is_empty() {
                    [0, stream].into_iter().for_each(|id| self.grant(id, payload.len()));
                }
                self.events.push_back((stream, Event::Data(payload, ends)));
            }
            (HEADERS, ends) => {
                let (mut flags, mut fields) = (flags, Vec::new());
                while flags & END_HEADERS == 0 {
                    let (_, more_flags, _, more) = self.read_raw().expect("closed within a head");
                    (flags, _) = (more_flags, payload.extend(more));
                }
                self.decoder.decode(&mut payload, &mut fields).expect("not HPACK");
                let text = |bytes| String::from_utf8(bytes).unwrap();
                let fields = fields.into_iter().map(|(name, value, _)| (text(name), text(value))).collect();
                self.events.push_back((stream, Event::Fields(fields, ends)));
            }
            (RST_STREAM, _) => self.events.push_back((stream, Event::Reset(word(0)))),
            (GOAWAY, _) => self.events.push_back((0, Event::GoAway(word(0), word(4)))),
            (WINDOW_UPDATE, _) => *self.credit.entry(stream).or_default() += i64::from(word(0)),
            (SETTINGS, false) => {
                let setting = |at| (u16::from_be_bytes([payload[at], payload[at + 1]]), word(at + 2));
                self.settings.extend((0..payload.len()).step_by(6).map(setting));
                self.send(frame(SETTINGS, ACK, 0, &[]));
            }
            (PING, false) if self.answers_pings => self.send(frame(PING, ACK, 0, &payload)),
            (PING, true) => self.pongs += 1,
            (SETTINGS, true) | (PING, false) => {}
            _ => panic!("read a frame of type {kind}"),
        }
        true
    }

    fn read_raw(&mut self) -> Option<(u8, u8, u32, Vec<u8>)> {
        if !self.conn.has_more() {
            // `has_more` is also false after a read timeout, which must fail the test.
            self.conn.expect_close();
            return None;
        }
        let [high, middle, low, kind, flags, stream @ ..]: [u8; 9] = self.conn.read_bytes(9).try_into().unwrap();
        let payload = self.conn.read_bytes(u32::from_be_bytes([0, high, middle, low]) as usize);
        Some((kind, flags, u32::from_be_bytes(stream), payload))
    }
}

/// Encodes one frame.
pub fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// Encodes a head as HEADERS and CONTINUATION frames. Each line is split at its first `": "`, and the name is
/// lower-cased.
pub fn head_frames(stream: u32, lines: &[impl AsRef<str>], ends: bool) -> Vec<u8> {
    let mut block = Vec::new();
    for (name, value) in lines.iter().map(|line| line.as_ref().split_once(": ").unwrap()) {
        let field = (name.to_ascii_lowercase().into_bytes(), value.as_bytes().to_vec(), 0);
        Encoder::default().encode(field, &mut block).unwrap();
    }
    let last = (block.len() - 1) / MAX_FRAME;
    let frames = block.chunks(MAX_FRAME).enumerate().map(|(index, part)| {
        let (kind, flags) = if index == 0 { (HEADERS, if ends { END_STREAM } else { 0 }) } else { (CONTINUATION, 0) };
        frame(kind, flags | if index == last { END_HEADERS } else { 0 }, stream, part)
    });
    frames.flatten().collect()
}

/// Builds the field lines of a request such as `"GET /a"`, with the authority `localhost`.
pub fn request_fields(line: &str, headers: &[&str]) -> Vec<String> {
    let (method, path) = line.split_once(' ').unwrap();
    let start = [format!(":method: {method}"), format!(":path: {path}")];
    let rest = [":scheme: http", ":authority: localhost"].iter().chain(headers);
    start.into_iter().chain(rest.map(|line| line.to_string())).collect()
}

/// Builds a message from decoded fields. The pseudo-fields also stay in `headers`.
pub(super) fn message(headers: Vec<(String, String)>) -> Message {
    let head = headers.iter().map(|(name, value)| format!("{name}: {value}\n")).collect();
    let message = Message { head, headers, ..Message::default() };
    let [method, target, status] =
        [":method", ":path", ":status"].map(|name| message.header(name).unwrap_or("").to_owned());
    Message { method, target, status: status.parse().unwrap_or(0), ..message }
}
