//! Encodes outgoing heads and trailers (RFC 9113 section 8).

use std::borrow::Cow;

use percent_encoding::{AsciiSet, utf8_percent_encode};

use super::{Connection, Expecting, Owner, Role, StreamError};
use crate::{
    message::{Field, Fields, Method, Name, Response, date::Date},
    proto::h2::{
        StreamId,
        frame::{self, MAX_U31, flag},
        hpack::{Encoder, FIELD_OVERHEAD, Indexing},
    },
    proto::mux::{CONNECTION_SPECIFIC, Priority},
};

/// The bytes that clients may send raw in a target, but that strict HTTP/2 servers accept only percent-encoded.
const ESCAPED: &[u8] = b"\"<>`";
const ESCAPED_SET: &AsciiSet = &AsciiSet::EMPTY.add(b'"').add(b'<').add(b'>').add(b'`');

/// A request as it goes to an upstream.
pub struct OutgoingHead<'a> {
    pub method: &'a Method,
    pub https: bool,
    pub target: &'a str,
    /// The header fields, including `Host`.
    pub fields: &'a Fields,
    /// The length to declare, if any.
    pub length: Option<u64>,
    pub has_body: bool,
}

impl<O: Owner> Connection<O> {
    /// Whether the head is within the server's SETTINGS_MAX_HEADER_LIST_SIZE. A server may end the whole connection
    /// for one that is not, and with it the requests of other clients.
    pub fn can_carry(&self, head: &OutgoingHead<'_>) -> bool {
        const PSEUDO_AND_ADDED: usize = 5 * (FIELD_OVERHEAD + 16);
        let fields = head.fields.iter().map(|field| field.name.len() + field.value.len() + FIELD_OVERHEAD);
        fields.sum::<usize>() + escape(head.target).len() + PSEUDO_AND_ADDED <= self.peer_max_header_list as usize
    }

    /// Opens a stream and sends its head. The caller becomes the stream's owner, and must respect `stream_limit`.
    pub fn send_request(&mut self, head: &OutgoingHead<'_>, out: &mut Vec<u8>) -> Result<StreamId, StreamError> {
        if self.takes_no_streams {
            return Err(StreamError::Unprocessed);
        }
        let id = (self.last_id + 1) | 1;
        (self.last_id, self.takes_no_streams) = (id, id == MAX_U31);
        let expecting = Expecting::Response { to_head: *head.method == Method::Head, interim: 0 };
        self.add_stream(id, expecting, Priority::UNSIGNALLED, 0);
        self.send_block(id, !head.has_body, out, |encoder, out| {
            encoder.pseudo_field(out, ":method", head.method.as_str());
            encoder.pseudo_field(out, ":scheme", if head.https { "https" } else { "http" });
            if let Some(value) = head.fields.get(Name::Host).filter(|host| !host.is_empty()) {
                encoder.field(out, Field { known: Name::Other, name: b":authority", value }, Indexing::Incremental);
            }
            encoder.pseudo_field(out, ":path", &escape(head.target));
            encode_fields(encoder, out, head.fields, Role::Client);
            // Without `TE: trailers`, gRPC servers assume that a proxy would drop their trailers.
            encode_known(encoder, out, Name::Te, b"trailers", Indexing::Incremental);
            encode_length(encoder, out, head.length, Role::Client);
        })?;
        Ok(id)
    }

    /// Sends an interim or a final head. `date` is added to a final one that has none.
    pub fn send_response(
        &mut self,
        id: StreamId,
        Response { status, fields, length, .. }: &Response,
        date: &Date,
        ends_stream: bool,
        out: &mut Vec<u8>,
    ) -> Result<(), StreamError> {
        // gRPC reads a trailers-only response as trailers, and would pass `Content-Length` to its caller as metadata.
        let is_trailers_only = *length == Some(0) && fields.named("grpc-status").next().is_some();
        self.send_block(id, ends_stream, out, |encoder, out| {
            encoder.status(out, status.0);
            encode_fields(encoder, out, fields, Role::Server);
            if !fields.has(Name::Date) && !status.is_interim() {
                encode_known(encoder, out, Name::Date, date, Indexing::Incremental);
            }
            encode_length(encoder, out, length.filter(|_| status.allows_body() && !is_trailers_only), Role::Server);
        })
    }

    pub fn send_trailers(&mut self, id: StreamId, trailers: &Fields, out: &mut Vec<u8>) -> Result<(), StreamError> {
        let role = self.role;
        self.send_block(id, true, out, |encoder, out| encode_fields(encoder, out, trailers, role))
    }

    #[inline]
    fn send_block(
        &mut self,
        id: StreamId,
        ends_stream: bool,
        out: &mut Vec<u8>,
        encode: impl FnOnce(&mut Encoder, &mut Vec<u8>),
    ) -> Result<(), StreamError> {
        let stream = self.stream(id);
        stream.error.map_or(Ok(()), Err)?;
        stream.has_sent_end = ends_stream;
        frame::write_block(out, id, if ends_stream { flag::END_STREAM } else { 0 }, |out| {
            self.encoder.begin_block(out);
            encode(&mut self.encoder, out);
        });
        self.earn_overhead_frames(0);
        Ok(())
    }
}

fn escape(target: &str) -> Cow<'_, str> {
    match target.bytes().any(|byte| ESCAPED.contains(&byte)) {
        true => utf8_percent_encode(target, ESCAPED_SET).into(),
        false => target.into(),
    }
}

/// Leaves out the fields that HTTP/2 forbids or carries in another way.
fn encode_fields(encoder: &mut Encoder, out: &mut Vec<u8>, fields: &Fields, role: Role) {
    for field @ Field { known, value, .. } in fields.iter() {
        if !known.is_among(&CONNECTION_SPECIFIC) && !known.is_among(&[Name::Host, Name::ContentLength]) {
            encoder.field(out, Field { value: value.trim_ascii(), ..field }, indexing(known, role));
        }
    }
}

fn encode_length(encoder: &mut Encoder, out: &mut Vec<u8>, length: Option<u64>, role: Role) {
    if let Some(length) = length {
        encode_known(
            encoder,
            out,
            Name::ContentLength,
            itoa::Buffer::new().format(length).as_bytes(),
            indexing(Name::ContentLength, role),
        );
    }
}

fn encode_known(encoder: &mut Encoder, out: &mut Vec<u8>, known: Name, value: &[u8], indexing: Indexing) {
    encoder.field(out, Field { known, name: known.as_str().as_bytes(), value }, indexing);
}

/// Decides whether a field may enter the HPACK dynamic table. Many clients share an upstream connection and its table,
/// so one could probe for another's secrets (RFC 7541 section 7.1). Request fields are therefore indexed only if they
/// are known to hold no secret.
fn indexing(name: Name, role: Role) -> Indexing {
    use Name::*;
    match (name, role) {
        (Authorization | Cookie | SetCookie, _) => Indexing::Never,
        (Accept | AcceptEncoding | UserAgent | Via | XForwardedHost | XForwardedProto, _) => Indexing::Incremental,
        (_, Role::Client) | (ContentRange | Location | XRequestId, _) => Indexing::Without,
        (_, Role::Server) => Indexing::Incremental,
    }
}
