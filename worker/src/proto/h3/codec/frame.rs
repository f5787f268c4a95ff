//! Variable-length integers (RFC 9000 section 16), frames (RFC 9114 section 7) and error codes (section 8.1).

/// The frame types.
pub mod kind {
    pub const DATA: u64 = 0x00;
    pub const HEADERS: u64 = 0x01;
    pub const CANCEL_PUSH: u64 = 0x03;
    pub const SETTINGS: u64 = 0x04;
    pub const PUSH_PROMISE: u64 = 0x05;
    pub const GOAWAY: u64 = 0x07;
    pub const MAX_PUSH_ID: u64 = 0x0d;
    /// PRIORITY_UPDATE for a request, and for a push (RFC 9218 section 7.2).
    pub const PRIORITY_UPDATE: u64 = 0xf0700;
    pub const PUSH_PRIORITY_UPDATE: u64 = 0xf0701;

    /// Whether a type has a meaning, or is reserved because it has one in HTTP/2. All others must be ignored.
    pub fn is_known(kind: u64) -> bool {
        matches!(kind, 0x00..=0x09 | MAX_PUSH_ID | PRIORITY_UPDATE | PUSH_PRIORITY_UPDATE)
    }
}

/// The reason for a reset stream or a closed connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ErrorCode(pub u32);

impl ErrorCode {
    pub const NO_ERROR: Self = Self(0x100);
    pub const INTERNAL_ERROR: Self = Self(0x102);
    pub const STREAM_CREATION_ERROR: Self = Self(0x103);
    pub const CLOSED_CRITICAL_STREAM: Self = Self(0x104);
    pub const FRAME_UNEXPECTED: Self = Self(0x105);
    pub const FRAME_ERROR: Self = Self(0x106);
    pub const EXCESSIVE_LOAD: Self = Self(0x107);
    pub const ID_ERROR: Self = Self(0x108);
    pub const SETTINGS_ERROR: Self = Self(0x109);
    pub const MISSING_SETTINGS: Self = Self(0x10a);
    pub const REQUEST_REJECTED: Self = Self(0x10b);
    pub const REQUEST_CANCELLED: Self = Self(0x10c);
    pub const REQUEST_INCOMPLETE: Self = Self(0x10d);
    pub const MESSAGE_ERROR: Self = Self(0x10e);
    pub const QPACK_DECOMPRESSION_FAILED: Self = Self(0x200);
    pub const QPACK_ENCODER_STREAM_ERROR: Self = Self(0x201);
    pub const QPACK_DECODER_STREAM_ERROR: Self = Self(0x202);

    pub const fn because(self, reason: &'static str) -> ConnectionError {
        ConnectionError { code: self, reason }
    }
}

/// A violation that ends the whole connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ConnectionError {
    pub code: ErrorCode,
    /// The text for the log and for the CONNECTION_CLOSE frame.
    pub reason: &'static str,
}

/// Reads a variable-length integer. Consumes nothing if `input` ends within it.
#[inline]
pub fn read_varint(input: &mut &[u8]) -> Option<u64> {
    let (first, rest) = input.split_off(..1 << (input.first()? >> 6))?.split_first()?;
    Some(rest.iter().fold(u64::from(first & 0x3f), |value, &byte| value << 8 | u64::from(byte)))
}

/// Writes a value below 2^62 in its shortest form.
#[inline]
pub fn write_varint(out: &mut Vec<u8>, value: u64) {
    match value {
        ..0x40 => out.push(value as u8),
        0x40..0x4000 => out.extend_from_slice(&(0x4000 | value as u16).to_be_bytes()),
        0x4000..0x4000_0000 => out.extend_from_slice(&(0x8000_0000 | value as u32).to_be_bytes()),
        _ => out.extend_from_slice(&(0xc0 << 56 | value).to_be_bytes()),
    }
}

/// The length of the header that `write_frame` gives a DATA frame.
pub const DATA_HEADER: usize = 5;

/// Writes a frame whose payload `write` appends, which must stay below 1 GiB. The length always takes four bytes, so
/// that it can be filled in afterwards.
#[inline]
pub fn write_frame<T>(out: &mut Vec<u8>, kind: u64, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    write_varint(out, kind);
    out.extend_from_slice(&[0; 4]);
    let start = out.len();
    let result = write(out);
    let length = 0x8000_0000 | (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&length.to_be_bytes());
    result
}

/// Reads one variable-length integer, which may be split over any number of inputs.
#[derive(Default)]
pub struct VarintReader {
    value: u64,
    /// How many of the integer's bytes are missing. It is zero between two integers.
    missing: u8,
}

impl VarintReader {
    #[inline]
    pub fn read(&mut self, input: &mut &[u8]) -> Option<u64> {
        loop {
            let byte = *input.split_off_first()?;
            (self.value, self.missing) = match self.missing {
                0 => (u64::from(byte & 0x3f), (1 << (byte >> 6)) - 1),
                missing => (self.value << 8 | u64::from(byte), missing - 1),
            };
            if self.missing == 0 {
                return Some(self.value);
            }
        }
    }
}

/// The type and the payload's length of a frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FrameHeader {
    pub kind: u64,
    pub length: u64,
}

/// Reads frame headers, which may be split over any number of inputs.
#[derive(Default)]
pub struct HeaderReader {
    integer: VarintReader,
    kind: Option<u64>,
}

impl HeaderReader {
    #[inline]
    pub fn read(&mut self, input: &mut &[u8]) -> Option<FrameHeader> {
        if self.kind.is_none() {
            self.kind = Some(self.integer.read(input)?);
        }
        let length = self.integer.read(input)?;
        Some(FrameHeader { kind: self.kind.take()?, length })
    }

    /// Whether a part of a header has been read.
    pub fn has_begun(&self) -> bool {
        self.kind.is_some() || self.integer.missing > 0
    }
}

/// Takes as much of a frame's payload from `input` as it has, and counts that off `left`.
#[inline]
pub fn take_payload<'a>(input: &mut &'a [u8], left: &mut u64) -> &'a [u8] {
    let (payload, rest) = input.split_at((*left).min(input.len() as u64) as usize);
    (*input, *left) = (rest, *left - payload.len() as u64);
    payload
}
