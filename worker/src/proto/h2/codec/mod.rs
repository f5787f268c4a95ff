//! HTTP/2 (RFC 9113) for both roles, with no I/O and no clock: frames, HPACK, heads, and the state of a connection.

mod connection;
pub mod frame;
pub mod hpack;
#[cfg(test)]
mod tests;

pub use connection::{Body, Connection, Incoming, OutgoingHead, Owner, Pause, Role, StreamError, Wait};
pub use frame::{ConnectionError, ErrorCode, StreamId};

/// The client connection preface (section 3.4).
pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

/// The most streams that are open at once on a connection, in either role.
pub const MAX_STREAMS: usize = 128;

/// Whether the first bytes of a connection are the preface, as far as they go.
pub fn may_be_preface(input: &[u8]) -> bool {
    input.starts_with(PREFACE) || PREFACE.starts_with(input)
}
