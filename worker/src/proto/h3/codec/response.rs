//! Encodes what a server sends: heads, trailers, and the frames of its control stream.

use super::{
    frame::{kind, write_frame, write_varint},
    qpack,
};
use crate::{
    message::{Field, Fields, Name, Response, date::Date},
    proto::{h1::MAX_FIELDS, mux::CONNECTION_SPECIFIC},
};

/// The largest id of a request stream. A GOAWAY with it refuses no request (RFC 9114 section 5.2).
pub const MAX_REQUEST_ID: u64 = (1 << 62) - 4;

const CONTROL_STREAM: u64 = 0x00;
const MAX_FIELD_SECTION_SIZE: u64 = 0x06;
/// The bytes that each field adds to a section's size, beyond its name and value (section 4.2.2).
const FIELD_OVERHEAD: usize = 32;

/// Writes the start of our control stream. The size that it announces lets every head of `max_head` bytes through.
pub fn write_settings(out: &mut Vec<u8>, max_head: usize) {
    write_varint(out, CONTROL_STREAM);
    write_frame(out, kind::SETTINGS, |out| {
        write_varint(out, MAX_FIELD_SECTION_SIZE);
        write_varint(out, (max_head + MAX_FIELDS * FIELD_OVERHEAD) as u64);
    });
}

/// Writes a GOAWAY. Requests from the stream `first_refused` on will not be processed.
pub fn write_goaway(out: &mut Vec<u8>, first_refused: u64) {
    write_frame(out, kind::GOAWAY, |out| write_varint(out, first_refused));
}

/// Writes an interim or a final head. `date` is added to a final one that has none.
pub fn write_head(out: &mut Vec<u8>, Response { status, fields, length, .. }: &Response, date: &Date) {
    let known = |known: Name, value| Field { known, name: known.as_str().as_bytes(), value };
    let mut digits = itoa::Buffer::new();
    // gRPC reads a trailers-only response as trailers, and would pass `Content-Length` to its caller as metadata.
    let is_trailers_only = *length == Some(0) && fields.named("grpc-status").next().is_some();
    let length = length.filter(|_| status.allows_body() && !is_trailers_only).map(|length| digits.format(length));
    write_frame(out, kind::HEADERS, |out| {
        out.extend_from_slice(&qpack::PREFIX);
        qpack::encode_status(out, status.0);
        encode_fields(out, fields);
        if !fields.has(Name::Date) && !status.is_interim() {
            qpack::encode_field(out, known(Name::Date, &date[..]));
        }
        if let Some(length) = length {
            qpack::encode_field(out, known(Name::ContentLength, length.as_bytes()));
        }
    });
}

pub fn write_trailers(out: &mut Vec<u8>, trailers: &Fields) {
    write_frame(out, kind::HEADERS, |out| {
        out.extend_from_slice(&qpack::PREFIX);
        encode_fields(out, trailers);
    });
}

/// Leaves out the fields that HTTP/3 forbids or carries in another way.
fn encode_fields(out: &mut Vec<u8>, fields: &Fields) {
    for field @ Field { known, value, .. } in fields.iter() {
        if !known.is_among(&CONNECTION_SPECIFIC) && !known.is_among(&[Name::Host, Name::ContentLength]) {
            qpack::encode_field(out, Field { value: value.trim_ascii(), ..field });
        }
    }
}
