//! The frames of RFC 9113 section 6 and RFC 9218 section 7.1, and the checks on them that need no state.

use std::fmt;

pub type StreamId = u32;

pub const HEADER_LEN: usize = 9;
/// The default of SETTINGS_MAX_FRAME_SIZE. We neither ask for longer frames nor send them.
pub const MAX_PAYLOAD: usize = 16_384;
/// The highest stream id, and the largest window.
pub const MAX_U31: u32 = i32::MAX as u32;
/// The offset of the flags in a frame header.
pub const FLAGS_OFFSET: usize = 4;

pub mod kind {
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
}

pub mod flag {
    pub const END_STREAM: u8 = 1;
    pub const ACK: u8 = 1;
    pub const END_HEADERS: u8 = 4;
    pub const PADDED: u8 = 8;
    pub const PRIORITY: u8 = 32;
}

pub mod setting {
    pub const HEADER_TABLE_SIZE: u16 = 1;
    pub const ENABLE_PUSH: u16 = 2;
    pub const MAX_CONCURRENT_STREAMS: u16 = 3;
    pub const INITIAL_WINDOW_SIZE: u16 = 4;
    pub const MAX_FRAME_SIZE: u16 = 5;
    pub const MAX_HEADER_LIST_SIZE: u16 = 6;
    pub const NO_RFC7540_PRIORITIES: u16 = 9;
}

/// The error code of a RST_STREAM or GOAWAY frame (section 7).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ErrorCode(pub u32);

impl ErrorCode {
    pub const NO_ERROR: Self = Self(0);
    pub const PROTOCOL_ERROR: Self = Self(1);
    pub const INTERNAL_ERROR: Self = Self(2);
    pub const FLOW_CONTROL_ERROR: Self = Self(3);
    pub const STREAM_CLOSED: Self = Self(5);
    pub const FRAME_SIZE_ERROR: Self = Self(6);
    pub const REFUSED_STREAM: Self = Self(7);
    pub const CANCEL: Self = Self(8);
    pub const COMPRESSION_ERROR: Self = Self(9);
    pub const ENHANCE_YOUR_CALM: Self = Self(11);
}

impl fmt::Display for ErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const NAMES: &str = "NO_ERROR PROTOCOL_ERROR INTERNAL_ERROR FLOW_CONTROL_ERROR SETTINGS_TIMEOUT STREAM_CLOSED \
            FRAME_SIZE_ERROR REFUSED_STREAM CANCEL COMPRESSION_ERROR CONNECT_ERROR ENHANCE_YOUR_CALM \
            INADEQUATE_SECURITY HTTP_1_1_REQUIRED";
        match NAMES.split(' ').nth(self.0 as usize) {
            Some(name) => f.write_str(name),
            None => write!(f, "error code {}", self.0),
        }
    }
}

/// An error by the peer that ends the whole connection (section 5.4.1).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ConnectionError {
    pub code: ErrorCode,
    /// A clause for the log, in which "it" is the peer.
    pub reason: &'static str,
}

impl ConnectionError {
    pub const fn new(code: ErrorCode, reason: &'static str) -> Self {
        Self { code, reason }
    }

    pub const fn protocol(reason: &'static str) -> Self {
        Self::new(ErrorCode::PROTOCOL_ERROR, reason)
    }

    /// Creates the error for a peer that exceeds one of our limits without violating the protocol.
    pub const fn excess(reason: &'static str) -> Self {
        Self::new(ErrorCode::ENHANCE_YOUR_CALM, reason)
    }
}

const WRONG_LENGTH: ConnectionError =
    ConnectionError::new(ErrorCode::FRAME_SIZE_ERROR, "an HTTP/2 frame has the wrong length for its type");

/// One parsed frame, whose payload is borrowed from the input.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Frame<'a> {
    /// `flow_len` is the length that counts for flow control, which includes the padding.
    Data {
        stream: StreamId,
        bytes: &'a [u8],
        flow_len: u32,
        ends_stream: bool,
    },
    Headers {
        stream: StreamId,
        fragment: &'a [u8],
        ends_stream: bool,
        ends_block: bool,
    },
    Continuation {
        stream: StreamId,
        fragment: &'a [u8],
        ends_block: bool,
    },
    Reset {
        stream: StreamId,
        code: ErrorCode,
    },
    Settings(&'a [[u8; 6]]),
    Ping {
        payload: [u8; 8],
        is_ack: bool,
    },
    GoAway {
        last_stream: StreamId,
        code: ErrorCode,
    },
    WindowUpdate {
        stream: StreamId,
        increment: u32,
    },
    PriorityUpdate {
        stream: StreamId,
        value: &'a [u8],
    },
    /// An acknowledgement of SETTINGS, a PRIORITY frame, or a frame of an unknown type.
    Ignored,
}

/// Returns the frame at the start of `input` and its length, or `None` if more must be read.
#[inline]
pub fn parse(input: &[u8]) -> Result<Option<(Frame<'_>, usize)>, ConnectionError> {
    let Some((&[high, middle, low, kind, flags, stream @ ..], rest)) = input.split_first_chunk::<HEADER_LEN>() else {
        return Ok(None);
    };
    let length = u32::from_be_bytes([0, high, middle, low]) as usize;
    if length > MAX_PAYLOAD {
        return Err(ConnectionError::new(ErrorCode::FRAME_SIZE_ERROR, "an HTTP/2 frame is longer than 16 KiB"));
    }
    let Some(payload) = rest.get(..length) else { return Ok(None) };
    Ok(Some((parse_payload(kind, flags, u31(stream), payload)?, HEADER_LEN + length)))
}

#[inline]
fn parse_payload(kind: u8, flags: u8, stream: StreamId, payload: &[u8]) -> Result<Frame<'_>, ConnectionError> {
    use kind::*;
    let is_misplaced = match kind {
        DATA | HEADERS | PRIORITY | RST_STREAM | CONTINUATION => stream == 0,
        SETTINGS | PING | GOAWAY | PRIORITY_UPDATE => stream != 0,
        _ => false,
    };
    if is_misplaced {
        return Err(ConnectionError::protocol("an HTTP/2 frame has the wrong stream for its type"));
    }
    let has = |flag| flags & flag != 0;
    let (ends_stream, ends_block) = (has(flag::END_STREAM), has(flag::END_HEADERS));
    Ok(match kind {
        DATA => Frame::Data { stream, bytes: unpad(flags, payload)?, flow_len: payload.len() as u32, ends_stream },
        HEADERS => {
            let content = unpad(flags, payload)?;
            let fragment = if has(flag::PRIORITY) { skip_priority(stream, content)? } else { content };
            Frame::Headers { stream, fragment, ends_stream, ends_block }
        }
        CONTINUATION => Frame::Continuation { stream, fragment: payload, ends_block },
        PRIORITY => skip_priority(stream, &exactly::<5>(payload)?).map(|_| Frame::Ignored)?,
        RST_STREAM => Frame::Reset { stream, code: ErrorCode(u32::from_be_bytes(exactly(payload)?)) },
        SETTINGS => match payload.as_chunks() {
            ([], []) if has(flag::ACK) => Frame::Ignored,
            (settings, []) if !has(flag::ACK) => Frame::Settings(settings),
            _ => return Err(WRONG_LENGTH),
        },
        PUSH_PROMISE => return Err(ConnectionError::protocol("it sent an HTTP/2 PUSH_PROMISE")),
        PING => Frame::Ping { payload: exactly(payload)?, is_ack: has(flag::ACK) },
        GOAWAY => match *payload.as_chunks().0 {
            [last, code, ..] => Frame::GoAway { last_stream: u31(last), code: ErrorCode(u32::from_be_bytes(code)) },
            _ => return Err(WRONG_LENGTH),
        },
        WINDOW_UPDATE => Frame::WindowUpdate { stream, increment: u31(exactly(payload)?) },
        PRIORITY_UPDATE => {
            let (stream, value) = payload.split_first_chunk().ok_or(WRONG_LENGTH)?;
            Frame::PriorityUpdate { stream: u31(*stream), value }
        }
        _ => Frame::Ignored,
    })
}

fn unpad(flags: u8, payload: &[u8]) -> Result<&[u8], ConnectionError> {
    if flags & flag::PADDED == 0 {
        return Ok(payload);
    }
    let (&padding, rest) = payload.split_first().ok_or(WRONG_LENGTH)?;
    let length = rest.len().checked_sub(padding.into());
    Ok(&rest[..length.ok_or(ConnectionError::protocol("an HTTP/2 frame has more padding than payload"))?])
}

/// Checks and skips the dependency and weight of RFC 7540, whose scheme RFC 9218 replaces.
fn skip_priority(stream: StreamId, payload: &[u8]) -> Result<&[u8], ConnectionError> {
    match payload.split_first_chunk::<5>().ok_or(WRONG_LENGTH)? {
        (&[dependency @ .., _], _) if u31(dependency) == stream => {
            Err(ConnectionError::protocol("an HTTP/2 stream depends on itself"))
        }
        (_, rest) => Ok(rest),
    }
}

fn exactly<const N: usize>(payload: &[u8]) -> Result<[u8; N], ConnectionError> {
    payload.try_into().map_err(|_| WRONG_LENGTH)
}

fn u31(bytes: [u8; 4]) -> u32 {
    u32::from_be_bytes(bytes) & MAX_U31
}

pub fn header(kind: u8, flags: u8, stream: StreamId, length: usize) -> [u8; HEADER_LEN] {
    let ([_, high, middle, low], [a, b, c, d]) = ((length as u32).to_be_bytes(), stream.to_be_bytes());
    [high, middle, low, kind, flags, a, b, c, d]
}

pub fn write(out: &mut Vec<u8>, kind: u8, flags: u8, stream: StreamId, payload: &[u8]) {
    out.extend_from_slice(&header(kind, flags, stream, payload.len()));
    out.extend_from_slice(payload);
}

/// Writes the header block that `encode` appends, as one HEADERS frame and as many CONTINUATION frames as it takes.
#[inline]
pub fn write_block(out: &mut Vec<u8>, stream: StreamId, flags: u8, encode: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend_from_slice(&[0; HEADER_LEN]);
    encode(out);
    let length = out.len() - start - HEADER_LEN;
    let flags = flags | if length <= MAX_PAYLOAD { flag::END_HEADERS } else { 0 };
    out[start..][..HEADER_LEN].copy_from_slice(&header(kind::HEADERS, flags, stream, length.min(MAX_PAYLOAD)));
    if length > MAX_PAYLOAD {
        let rest = out.split_off(start + HEADER_LEN + MAX_PAYLOAD);
        let last = (rest.len() - 1) / MAX_PAYLOAD;
        for (index, fragment) in rest.chunks(MAX_PAYLOAD).enumerate() {
            write(out, kind::CONTINUATION, if index == last { flag::END_HEADERS } else { 0 }, stream, fragment);
        }
    }
}
