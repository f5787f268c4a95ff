//! Decodes a client's unidirectional streams: its control stream (RFC 9114 section 6.2.1), and the two of QPACK (RFC
//! 9204 section 4.2).

use std::mem;

use super::{
    ConnectionError, ErrorCode,
    frame::{FrameHeader, HeaderReader, VarintReader, kind, read_varint, take_payload},
};
use crate::proto::mux::Priority;

/// The longest payload of a control frame that is not ignored.
const MAX_PAYLOAD: u64 = 1 << 10;

const MALFORMED: ConnectionError = ErrorCode::FRAME_ERROR.because("a control frame is malformed");
const NO_PUSH: ConnectionError = ErrorCode::ID_ERROR.because("a frame names a push that was not promised");

/// What the caller must act on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ControlEvent {
    /// The request on the stream with this id has a new priority.
    Priority(u64, Priority),
    /// A frame or an instruction that changes nothing.
    Overhead,
    /// The stream has an unknown type. The caller must stop reading it, and `close` it.
    UnknownStream,
}

/// The state of one unidirectional stream.
enum Stream {
    /// The stream's type has not been read yet.
    New(VarintReader),
    Control,
    QpackEncoder,
    /// Holds whether the stream is within the integer of an instruction.
    QpackDecoder(bool),
}

/// The state of all unidirectional streams of one connection. QUIC's limit on streams bounds their number.
#[derive(Default)]
pub struct ControlStreams {
    streams: Vec<(u64, Stream)>,
    control: ControlFrames,
}

/// The state of the control stream.
#[derive(Default)]
struct ControlFrames {
    header: HeaderReader,
    /// The frame whose payload is being read, with the length that is left of it.
    frame: Option<FrameHeader>,
    payload: Vec<u8>,
    has_settings: bool,
    max_push_id: u64,
    goaway_id: Option<u64>,
}

impl ControlStreams {
    /// Consumes the input of the stream `id` up to the next event. Returns `None` once it is used up.
    pub fn decode(&mut self, id: u64, input: &mut &[u8]) -> Result<Option<ControlEvent>, ConnectionError> {
        let index = self.streams.iter().position(|(other, _)| *other == id).unwrap_or_else(|| {
            self.streams.push((id, Stream::New(VarintReader::default())));
            self.streams.len() - 1
        });
        match &mut self.streams[index].1 {
            Stream::New(reader) => {
                let stream = match reader.read(input) {
                    None => return Ok(None),
                    Some(0x00) => Stream::Control,
                    Some(0x01) => {
                        return Err(ErrorCode::STREAM_CREATION_ERROR.because("a client has opened a push stream"));
                    }
                    Some(0x02) => Stream::QpackEncoder,
                    Some(0x03) => Stream::QpackDecoder(false),
                    Some(_) => return Ok(Some(ControlEvent::UnknownStream)),
                };
                if self.streams.iter().any(|(_, other)| mem::discriminant(other) == mem::discriminant(&stream)) {
                    return Err(ErrorCode::STREAM_CREATION_ERROR.because("a control or QPACK stream comes twice"));
                }
                self.streams[index].1 = stream;
                self.decode(id, input)
            }
            Stream::Control => self.control.decode(input),
            // With no dynamic table, the only valid instruction sets its capacity to zero.
            Stream::QpackEncoder => match input.split_off_first() {
                None => Ok(None),
                Some(0x20) => Ok(Some(ControlEvent::Overhead)),
                Some(_) => Err(ErrorCode::QPACK_ENCODER_STREAM_ERROR.because("the client uses a dynamic QPACK table")),
            },
            // We insert nothing, so the only valid instruction is Stream Cancellation.
            Stream::QpackDecoder(continues) => {
                *continues = match input.split_off_first() {
                    None => return Ok(None),
                    Some(&byte) if *continues => byte >= 0x80,
                    Some(&byte @ 0x40..0x80) => byte == 0x7f,
                    Some(_) => {
                        return Err(
                            ErrorCode::QPACK_DECODER_STREAM_ERROR.because("the client acknowledges no QPACK insert")
                        );
                    }
                };
                Ok(Some(ControlEvent::Overhead))
            }
        }
    }

    /// Forgets a stream that has ended or been reset. That is an error for a stream of a known type.
    pub fn close(&mut self, id: u64) -> Result<(), ConnectionError> {
        match self.streams.extract_if(.., |(other, _)| *other == id).next() {
            None | Some((_, Stream::New(_))) => Ok(()),
            Some(_) => Err(ErrorCode::CLOSED_CRITICAL_STREAM.because("a control or QPACK stream has been closed")),
        }
    }
}

impl ControlFrames {
    fn decode(&mut self, input: &mut &[u8]) -> Result<Option<ControlEvent>, ConnectionError> {
        let mut frame = match self.frame.take() {
            Some(frame) => frame,
            None => match self.header.read(input) {
                Some(header) => self.check(header)?,
                None => return Ok(None),
            },
        };
        let part = take_payload(input, &mut frame.length);
        if kind::is_known(frame.kind) {
            self.payload.extend_from_slice(part);
        }
        if frame.length > 0 {
            self.frame = Some(frame);
            return Ok(None);
        }
        let payload = mem::take(&mut self.payload);
        self.apply(frame.kind, &payload).map(Some)
    }

    fn check(&self, header: FrameHeader) -> Result<FrameHeader, ConnectionError> {
        const UNEXPECTED: ConnectionError =
            ErrorCode::FRAME_UNEXPECTED.because("a frame is out of place on the control stream");
        match header.kind {
            kind::SETTINGS if self.has_settings => Err(UNEXPECTED),
            other if other != kind::SETTINGS && !self.has_settings => {
                Err(ErrorCode::MISSING_SETTINGS.because("the control stream does not begin with SETTINGS"))
            }
            other if !kind::is_known(other) => Ok(header),
            kind::DATA | kind::HEADERS | kind::PUSH_PROMISE | 0x02 | 0x06 | 0x08 | 0x09 => Err(UNEXPECTED),
            _ if header.length > MAX_PAYLOAD => Err(ErrorCode::EXCESSIVE_LOAD.because("a control frame is over 1 KiB")),
            _ => Ok(header),
        }
    }

    fn apply(&mut self, kind: u64, mut payload: &[u8]) -> Result<ControlEvent, ConnectionError> {
        let only_integer =
            |mut payload: &[u8]| read_varint(&mut payload).filter(|_| payload.is_empty()).ok_or(MALFORMED);
        match kind {
            kind::SETTINGS => self.has_settings = check_settings(payload).map(|()| true)?,
            kind::CANCEL_PUSH => return only_integer(payload).and(Err(NO_PUSH)),
            kind::PUSH_PRIORITY_UPDATE => return Err(NO_PUSH),
            kind::GOAWAY => {
                let id = only_integer(payload)?;
                if self.goaway_id.replace(id).is_some_and(|earlier| earlier < id) {
                    return Err(ErrorCode::ID_ERROR.because("a GOAWAY has a larger id than the last"));
                }
            }
            kind::MAX_PUSH_ID => {
                let id = only_integer(payload)?;
                if mem::replace(&mut self.max_push_id, id) > id {
                    return Err(ErrorCode::ID_ERROR.because("a MAX_PUSH_ID is smaller than the last"));
                }
            }
            kind::PRIORITY_UPDATE => {
                return match read_varint(&mut payload).ok_or(MALFORMED)? {
                    id if id.is_multiple_of(4) => Ok(ControlEvent::Priority(id, Priority::parse(payload))),
                    _ => Err(ErrorCode::ID_ERROR.because("a PRIORITY_UPDATE names no request stream")),
                };
            }
            _ => {}
        }
        Ok(ControlEvent::Overhead)
    }
}

/// Validates the client's SETTINGS (section 7.2.4). None of them changes what we send.
fn check_settings(mut payload: &[u8]) -> Result<(), ConnectionError> {
    let mut seen = Vec::new();
    while !payload.is_empty() {
        let (id, _value) = read_varint(&mut payload).zip(read_varint(&mut payload)).ok_or(MALFORMED)?;
        if matches!(id, 0x00 | 0x02..=0x05) || seen.contains(&id) {
            return Err(ErrorCode::SETTINGS_ERROR.because("a setting comes twice, or is one of HTTP/2"));
        }
        seen.push(id);
    }
    Ok(())
}
