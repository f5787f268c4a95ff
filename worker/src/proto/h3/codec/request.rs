//! Decodes a request stream: a head, any DATA frames, and optional trailers (RFC 9114 section 4.1).

use std::mem;

use super::{
    ConnectionError, ErrorCode,
    frame::{FrameHeader, HeaderReader, kind, take_payload},
    qpack,
};
use crate::{
    message::{Fields, Refusal},
    proto::mux::HeadBuilder,
};

const UNEXPECTED: ConnectionError = ErrorCode::FRAME_UNEXPECTED.because("a frame is out of place on a request stream");
const TRUNCATED: ConnectionError = ErrorCode::FRAME_ERROR.because("a stream ends within a frame");
const UNDECODABLE: ConnectionError =
    ErrorCode::QPACK_DECOMPRESSION_FAILED.because("a field section is not valid QPACK");
const WRONG_LENGTH: RequestStreamError = RequestStreamError::Malformed("the body does not match its Content-Length");

/// The next thing that a request stream has carried.
pub enum RequestEvent<'a> {
    Head(HeadBuilder),
    /// A non-empty part of the body.
    Data(&'a [u8]),
    Trailers(Fields),
    /// A frame that does no work: an empty DATA frame, or one of an unknown type.
    Overhead,
}

/// Why a request stream cannot be read on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RequestStreamError {
    /// The request is malformed (section 4.1.2), which concerns only its stream.
    Malformed(&'static str),
    Connection(ConnectionError),
}

impl From<ConnectionError> for RequestStreamError {
    fn from(error: ConnectionError) -> Self {
        Self::Connection(error)
    }
}

/// The part of a request that comes next.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Expecting {
    Head,
    Body,
    End,
}

/// The state of one request stream. It gives the same result however the stream is split into inputs.
pub struct RequestDecoder {
    max_head: usize,
    expecting: Expecting,
    header: HeaderReader,
    /// The frame whose payload is being read, with the length that is left of it.
    frame: Option<FrameHeader>,
    /// The start of a field section that is split over inputs.
    section: Vec<u8>,
    /// How much of the declared length has not been announced by a DATA frame yet.
    body_left: Option<u64>,
}

impl RequestDecoder {
    pub fn new(max_head: usize) -> Self {
        let (header, section) = Default::default();
        Self { max_head, expecting: Expecting::Head, header, frame: None, section, body_left: None }
    }

    /// Sets the length that the head has declared, which the body must then have.
    pub fn expect_length(&mut self, length: Option<u64>) {
        self.body_left = length;
    }

    /// Returns how many bytes the decoder holds.
    pub fn buffered(&self) -> usize {
        self.section.capacity()
    }

    /// Consumes `input` up to the next event. Returns `None` once it is used up.
    #[inline]
    pub fn decode<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<RequestEvent<'a>>, RequestStreamError> {
        loop {
            let Some(frame) = &mut self.frame else {
                let Some(header) = self.header.read(input) else { return Ok(None) };
                match self.begin_frame(header)? {
                    None => continue,
                    event => return Ok(event),
                }
            };
            let payload = take_payload(input, &mut frame.length);
            let (kind, is_complete) = (frame.kind, frame.length == 0);
            if is_complete {
                self.frame = None;
            }
            match kind {
                kind::HEADERS if is_complete => return self.end_section(payload).map(Some),
                kind::HEADERS => self.section.extend_from_slice(payload),
                kind::DATA if !payload.is_empty() => return Ok(Some(RequestEvent::Data(payload))),
                _ => {}
            }
            if !is_complete {
                return Ok(None);
            }
        }
    }

    /// Checks that the stream may end after the input so far.
    pub fn finish(&self) -> Result<(), RequestStreamError> {
        match self.body_left {
            _ if self.frame.is_some() || self.header.has_begun() => Err(TRUNCATED.into()),
            Some(1..) => Err(WRONG_LENGTH),
            _ => Ok(()),
        }
    }

    fn begin_frame(&mut self, header: FrameHeader) -> Result<Option<RequestEvent<'static>>, RequestStreamError> {
        self.frame = Some(header);
        match (header.kind, self.expecting) {
            (kind::HEADERS, Expecting::Body) if self.body_left.is_some_and(|left| left > 0) => Err(WRONG_LENGTH),
            (kind::HEADERS, Expecting::Head | Expecting::Body) if header.length > 2 * self.max_head as u64 => {
                self.skip_section().map(Some)
            }
            (kind::HEADERS, Expecting::Head | Expecting::Body) => Ok(None),
            (kind::DATA, Expecting::Body) if header.length > 0 => {
                self.body_left =
                    self.body_left.map(|left| left.checked_sub(header.length).ok_or(WRONG_LENGTH)).transpose()?;
                Ok(None)
            }
            (kind, expecting) if !kind::is_known(kind) || (kind, expecting) == (kind::DATA, Expecting::Body) => {
                self.frame.take_if(|frame| frame.length == 0);
                Ok(Some(RequestEvent::Overhead))
            }
            _ => Err(UNEXPECTED.into()),
        }
    }

    /// Refuses a section that is far past the limit, without reading it. QPACK has no state that this could upset.
    #[cold]
    fn skip_section(&mut self) -> Result<RequestEvent<'static>, RequestStreamError> {
        const IGNORED_KIND: u64 = 0x21;
        self.frame = self.frame.map(|frame| FrameHeader { kind: IGNORED_KIND, ..frame });
        let mut head = HeadBuilder::new(self.max_head);
        head.refuse(Refusal::HEAD_TOO_LONG);
        self.section_event(head)
    }

    fn end_section(&mut self, last_part: &[u8]) -> Result<RequestEvent<'static>, RequestStreamError> {
        let mut joined = mem::take(&mut self.section);
        let section = if joined.is_empty() {
            last_part
        } else {
            joined.extend_from_slice(last_part);
            &joined
        };
        let mut head = HeadBuilder::new(self.max_head);
        qpack::decode(section, |header| head.push(header)).ok_or(UNDECODABLE)?;
        self.section_event(head)
    }

    #[inline]
    fn section_event(&mut self, head: HeadBuilder) -> Result<RequestEvent<'static>, RequestStreamError> {
        if self.expecting == Expecting::Head {
            self.expecting = Expecting::Body;
            return Ok(RequestEvent::Head(head));
        }
        self.expecting = Expecting::End;
        head.into_trailers().map(RequestEvent::Trailers).map_err(RequestStreamError::Malformed)
    }
}
