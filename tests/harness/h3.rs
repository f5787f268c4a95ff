//! A blocking HTTP/3 client that works frame by frame, and can send invalid frames. Of the server's HTTP/3 it shares
//! only QPACK's static table.

#[path = "../../worker/src/proto/h3/codec/static_table.rs"]
mod static_table;

use std::{
    collections::HashMap,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};

use httlib_hpack::Decoder;
pub use quinn_proto::StreamId;
use quinn_proto::{ClientConfig, ConnectionError, Dir, ReadError, Side, VarInt, WriteError, coding::Codec};

use super::{
    Message, PATIENCE, TlsClient,
    h2::{message, request_fields},
    quic::{QuicConn, wait_readable},
};

/// The frame types and error codes of RFC 9114.
#[allow(missing_docs)]
pub mod code {
    pub const DATA: u64 = 0;
    pub const HEADERS: u64 = 1;
    pub const SETTINGS: u64 = 4;
    pub const GOAWAY: u64 = 7;
    pub const PRIORITY_UPDATE: u64 = 0xf0700;

    pub const NO_ERROR: u64 = 0x100;
    pub const INTERNAL_ERROR: u64 = 0x102;
    pub const STREAM_CREATION_ERROR: u64 = 0x103;
    pub const CLOSED_CRITICAL_STREAM: u64 = 0x104;
    pub const FRAME_UNEXPECTED: u64 = 0x105;
    pub const FRAME_ERROR: u64 = 0x106;
    pub const EXCESSIVE_LOAD: u64 = 0x107;
    pub const REQUEST_REJECTED: u64 = 0x10b;
    pub const REQUEST_CANCELLED: u64 = 0x10c;
    pub const REQUEST_INCOMPLETE: u64 = 0x10d;
    pub const MESSAGE_ERROR: u64 = 0x10e;
    pub const QPACK_DECOMPRESSION_FAILED: u64 = 0x200;
}
use code::*;

/// The start of a client's control stream: its type, and empty SETTINGS.
pub const CONTROL_START: [u8; 3] = [0, 4, 0];

/// Something that the server has sent on a request stream.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Event {
    /// A head or trailers.
    Fields(Vec<(String, String)>),
    /// One DATA frame.
    Data(Vec<u8>),
    /// The end of the stream.
    End,
    /// RESET_STREAM, with its error code.
    Reset(u64),
}

/// An HTTP/3 connection. A thread keeps QUIC going, but a stream is read, and its window opened, only by `event`.
pub struct H3Conn {
    shared: Arc<(Mutex<QuicConn>, Condvar)>,
    /// What has been read from each stream, short of a whole frame.
    partial: HashMap<StreamId, Vec<u8>>,
    /// Our control stream.
    pub control: StreamId,
}

impl TlsClient {
    /// Connects to `address` over HTTP/3, and makes the handshake for the host `name`.
    #[track_caller]
    pub fn connect_h3(&self, address: &str, name: &str) -> H3Conn {
        H3Conn::connect(&self.quic(|_| {}), address, name).expect("the handshake failed")
    }
}

impl H3Conn {
    /// Makes the handshake, and opens the control stream.
    #[track_caller]
    pub fn connect(config: &ClientConfig, address: &str, name: &str) -> Result<Self, ConnectionError> {
        let shared = Arc::new((Mutex::new(QuicConn::new(config, address, name)), Condvar::new()));
        let weak = Arc::downgrade(&shared);
        thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while let Some(shared) = weak.upgrade() {
                let mut quic = shared.0.lock().unwrap_or_else(PoisonError::into_inner);
                quic.pump(&mut buffer);
                quic.events.clear();
                let (socket, timeout) = (quic.socket(), quic.timeout().min(Duration::from_millis(20)));
                drop(quic);
                shared.1.notify_all();
                wait_readable(&[socket], timeout);
            }
        });
        let mut conn = Self { shared, partial: HashMap::new(), control: StreamId::new(Side::Client, Dir::Uni, 0) };
        conn.wait(|quic| (!quic.connection.is_handshaking() && !quic.connection.is_closed()).then_some(()))?;
        conn.control = conn.wait(|quic| quic.connection.streams().open(Dir::Uni))?;
        conn.send(conn.control, CONTROL_START, false);
        Ok(conn)
    }

    /// Locks the QUIC connection, which does nothing meanwhile.
    pub fn quic(&self) -> MutexGuard<'_, QuicConn> {
        self.shared.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Calls `probe` after each packet until it yields a value, or the connection has ended.
    #[track_caller]
    pub fn wait<T>(&self, mut probe: impl FnMut(&mut QuicConn) -> Option<T>) -> Result<T, ConnectionError> {
        let (mut quic, deadline) = (self.quic(), Instant::now() + PATIENCE);
        loop {
            let value = probe(&mut quic);
            quic.transmit();
            if let Some(result) = value.map(Ok).or_else(|| quic.error.clone().map(Err)) {
                return result;
            }
            assert!(Instant::now() < deadline, "gave up waiting on an HTTP/3 connection");
            quic = self.shared.1.wait(quic).unwrap_or_else(PoisonError::into_inner);
        }
    }

    /// Waits until the server closes the connection, and returns its HTTP/3 error code.
    #[track_caller]
    pub fn close_code(&self) -> u64 {
        match self.wait(|_| None::<()>) {
            Err(ConnectionError::ApplicationClosed(close)) => close.error_code.into(),
            other => panic!("the connection has ended with {other:?}"),
        }
    }

    /// Opens a stream once the server allows one, and sends exactly these bytes on it.
    #[track_caller]
    pub fn open_raw(&mut self, direction: Dir, bytes: impl AsRef<[u8]>) -> StreamId {
        let stream = self.wait(|quic| quic.connection.streams().open(direction)).expect("no stream can be opened");
        self.send(stream, bytes, false);
        stream
    }

    /// Opens a request with a [`request_fields`] head.
    #[track_caller]
    pub fn open(&mut self, line: &str, headers: &[&str], ends: bool) -> StreamId {
        let stream = self.open_raw(Dir::Bi, []);
        self.send(stream, head_frame(&request_fields(line, headers)), ends);
        stream
    }

    /// Sends exactly these bytes, as flow control allows. Errors are ignored, since the next read shows them.
    #[track_caller]
    pub fn send(&mut self, stream: StreamId, bytes: impl AsRef<[u8]>, ends: bool) {
        let mut rest = bytes.as_ref();
        _ = self.wait(|quic| {
            let mut stream = quic.connection.send_stream(stream);
            while !rest.is_empty() {
                match stream.write(&rest[..rest.len().min(1 << 16)]) {
                    Ok(count) => rest = &rest[count..],
                    Err(WriteError::Blocked) => return None,
                    Err(_) => return Some(()),
                }
            }
            Some(_ = ends.then(|| stream.finish()))
        });
    }

    /// Sends one DATA frame.
    #[track_caller]
    pub fn send_data(&mut self, stream: StreamId, bytes: impl AsRef<[u8]>, ends: bool) {
        self.send(stream, frame(DATA, bytes.as_ref()), ends);
    }

    /// Cancels a request in both directions.
    pub fn cancel(&mut self, stream: StreamId) {
        let (mut quic, code) = (self.quic(), VarInt::from_u64(REQUEST_CANCELLED).unwrap());
        _ = (quic.connection.send_stream(stream).reset(code), quic.connection.recv_stream(stream).stop(code));
        quic.transmit();
    }

    /// Waits for the next event on a request stream, and fails the test if the connection ends first.
    #[track_caller]
    pub fn event(&mut self, stream: StreamId) -> Event {
        match self.read_frame(stream, true).expect("the connection has ended").unwrap() {
            Ok((HEADERS, section)) => Event::Fields(decode_section(&section)),
            Ok((DATA, bytes)) => Event::Data(bytes),
            Ok((kind, _)) => panic!("read a frame of type {kind}"),
            Err(end) => end,
        }
    }

    /// Returns the id in the server's next GOAWAY, or `None` if the connection ends or, unless `waits`, none has come.
    #[track_caller]
    pub fn goaway(&mut self, waits: bool) -> Option<u64> {
        loop {
            if let (GOAWAY, payload) = self.read_frame(StreamId::new(Side::Server, Dir::Uni, 0), waits).ok()??.ok()? {
                return Some(VarInt::decode(&mut &payload[..]).unwrap().into());
            }
        }
    }

    /// Reads the next head on a stream.
    #[track_caller]
    pub fn read_head(&mut self, stream: StreamId) -> Message {
        match self.event(stream) {
            Event::Fields(fields) => message(fields),
            other => panic!("expected a head, read {other:?}"),
        }
    }

    /// Reads a whole response, with the interim responses before it.
    #[track_caller]
    pub fn read_response(&mut self, stream: StreamId) -> Message {
        let mut head = self.read_head(stream);
        if head.status < 200 {
            let mut response = self.read_response(stream);
            response.interim.insert(0, head);
            return response;
        }
        loop {
            match self.event(stream) {
                Event::Data(bytes) => head.body.extend(bytes),
                Event::Fields(trailers) => head.trailers = trailers,
                Event::End => return head,
                Event::Reset(code) => panic!("reset with {code:#x} in the body of {head:?}"),
            }
        }
    }

    /// Sends a request and reads its response.
    #[track_caller]
    pub fn ask(&mut self, line: &str, headers: &[&str], body: impl AsRef<[u8]>) -> Message {
        let stream = self.open(line, headers, body.as_ref().is_empty());
        if !body.as_ref().is_empty() {
            self.send_data(stream, body, true);
        }
        self.read_response(stream)
    }

    /// Sends a GET for `target` and reads the response.
    #[track_caller]
    pub fn get(&mut self, target: &str) -> Message {
        self.ask(&format!("GET {target}"), &[], "")
    }

    /// Returns a stream's next frame or its end. Unless `waits`, returns `None` if neither has come.
    #[track_caller]
    fn read_frame(&mut self, stream: StreamId, waits: bool) -> Result<Option<FrameOrEnd>, ConnectionError> {
        let mut bytes = self.partial.remove(&stream).unwrap_or_default();
        // The server's control stream starts with its type.
        let skipped = usize::from(stream.dir() == Dir::Uni);
        let next = self.wait(|quic| {
            let mut stream = quic.connection.recv_stream(stream);
            let mut chunks = stream.read(true).expect("the stream has ended before");
            loop {
                let mut rest = bytes.get(skipped..).unwrap_or_default();
                if let Some((kind, payload)) = split_frame(&mut rest) {
                    let (frame, end) = ((kind, payload.to_vec()), bytes.len() - rest.len());
                    bytes.drain(skipped..end);
                    return Some(Some(Ok(frame)));
                }
                match chunks.next(usize::MAX) {
                    Ok(Some(chunk)) => bytes.extend_from_slice(&chunk.bytes),
                    Ok(None) => {
                        return Some(Some(Err(Event::End)))
                            .inspect(|_| assert!(bytes.is_empty(), "a frame is cut off"));
                    }
                    Err(ReadError::Reset(code)) => return Some(Some(Err(Event::Reset(code.into())))),
                    Err(ReadError::Blocked) => return (!waits).then_some(None),
                }
            }
        });
        self.partial.insert(stream, bytes);
        next
    }
}

/// A frame's type and payload, or the event that has ended its stream.
type FrameOrEnd = Result<(u64, Vec<u8>), Event>;

impl Drop for H3Conn {
    fn drop(&mut self) {
        let mut quic = self.quic();
        quic.connection.close(Instant::now(), VarInt::from_u64(NO_ERROR).unwrap(), Default::default());
        quic.transmit();
    }
}

/// Encodes one frame.
pub fn frame(kind: u64, payload: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    [kind, payload.len() as u64].into_iter().for_each(|value| VarInt::from_u64(value).unwrap().encode(&mut bytes));
    [&bytes, payload].concat()
}

/// Takes the first frame from `input` if it is whole, and returns its type and payload.
pub fn split_frame<'a>(input: &mut &'a [u8]) -> Option<(u64, &'a [u8])> {
    let (kind, length) = (VarInt::decode(input).ok()?, VarInt::decode(input).ok()?);
    Some((kind.into(), input.split_off(..length.into_inner() as usize)?))
}

/// Encodes a head or trailers as a HEADERS frame. Each line is split at its first `": "`, and the name is lower-cased.
pub fn head_frame(lines: &[impl AsRef<str>]) -> Vec<u8> {
    let mut section = vec![0, 0];
    for (name, value) in lines.iter().map(|line| line.as_ref().split_once(": ").unwrap()) {
        write_string(&mut section, 0x20, 3, name.to_ascii_lowercase().as_bytes());
        write_string(&mut section, 0x00, 7, value.as_bytes());
    }
    frame(HEADERS, &section)
}

/// Decodes a field section that does not use the dynamic table.
pub fn decode_section(section: &[u8]) -> Vec<(String, String)> {
    let (mut input, mut fields) =
        (section.strip_prefix(&[0, 0]).expect("the section uses the dynamic table"), Vec::new());
    let input = &mut input;
    while let Some(first) = input.first() {
        let entry = |index: usize| static_table::STATIC[index];
        fields.push(match first {
            0xc0.. => <[&str; 2]>::from(entry(read_integer(input, 6))).map(String::from).into(),
            0x50..0x60 | 0x70..0x80 => (entry(read_integer(input, 4)).0.into(), read_string(input, 7)),
            0x20..0x40 => (read_string(input, 3), read_string(input, 7)),
            _ => panic!("a field uses the dynamic table"),
        });
    }
    fields
}

fn write_string(out: &mut Vec<u8>, pattern: u8, prefix_bits: u32, text: &[u8]) {
    let mask = (1 << prefix_bits) - 1;
    out.push(pattern | text.len().min(mask) as u8);
    let mut rest = text.len().checked_sub(mask);
    while let Some(value) = rest {
        rest = (value >= 0x80).then_some(value >> 7);
        out.push(value as u8 & 0x7f | u8::from(rest.is_some()) << 7);
    }
    out.extend_from_slice(text);
}

fn read_integer(input: &mut &[u8], prefix_bits: u32) -> usize {
    let mask = (1 << prefix_bits) - 1;
    let mut value = usize::from(*input.split_off_first().unwrap()) & mask;
    let (mut continues, mut shift) = (value == mask, 0);
    while continues {
        let byte = *input.split_off_first().unwrap();
        (value, continues, shift) = (value + (usize::from(byte & 0x7f) << shift), byte >= 0x80, shift + 7);
    }
    value
}

/// Reads a string literal, by way of an HPACK field that has it as its value.
fn read_string(input: &mut &[u8], prefix_bits: u32) -> String {
    let huffman_bit = (input[0] >> prefix_bits & 1) << 7;
    let length = read_integer(input, prefix_bits);
    let (mut block, mut fields) = (vec![0x01], Vec::new());
    write_string(&mut block, huffman_bit, 7, input.split_off(..length).unwrap());
    Decoder::default().decode(&mut block, &mut fields).unwrap();
    String::from_utf8(fields.remove(0).1).unwrap()
}
