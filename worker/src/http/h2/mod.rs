//! What HTTP/2 needs beside the `h2` crate: its heads as ours, by RFC 9113 section 8, and a watch on slow ones.

mod translate;
mod watch;

pub use translate::{Flaw, header_map, read_request, read_response, read_trailers, write_request, write_response};
pub use watch::HeadWatch;

/// What a client starts with (RFC 9113 section 3.4).
const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

/// Whether the first bytes of a connection are the preface, as far as they go.
pub fn may_be_preface(input: &[u8]) -> bool {
    input.starts_with(PREFACE) || PREFACE.starts_with(input)
}
