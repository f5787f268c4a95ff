//! The HTTP/1 wire format, by RFC 9112.

pub(crate) mod canonical;
mod decoder;
pub(crate) mod lenient;
mod parse;
use crate::message::{Fields, Name, Version};
#[cfg(test)]
mod tests;
mod write;

pub use decoder::{Decoded, Decoder};
pub(crate) use lenient::{check_field, is_token};
pub use parse::{
    HeadScanner, MAX_FIELDS, ResponseHead, content_length, parse_request, parse_response, salvage_request,
};
pub use write::{STATUS_LINE_START, write_chunk_size, write_request, write_response};

/// How the end of a body is found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Framing {
    /// By `Content-Length`.
    Length(u64),
    /// By the last chunk of `Transfer-Encoding: chunked`.
    Chunked,
    /// By the close of the connection.
    Close,
}

impl Framing {
    /// Returns the framing of a request body, whose end is never a close.
    pub fn of_request(length: Option<u64>) -> Self {
        length.map_or(Self::Chunked, Self::Length)
    }
}

/// Whether a connection stays open after a message with these fields (RFC 9112 section 9.3).
#[inline]
pub fn keeps_alive(version: Version, fields: &Fields) -> bool {
    if version != Version::Http10 && fields.only_keeps_alive() {
        return true;
    }
    let says = |option| fields.lists(Name::Connection, option);
    !says("close") && (version != Version::Http10 || says("keep-alive"))
}
