//! What HTTP/2 needs beside the `h2` crate: its heads as ours, by RFC 9113 section 8, and a watch on slow ones.

mod recent;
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

/// The limit to give `h2` for heads of at most `max_head`. It counts 32 more bytes for each field, and refuses with no
/// page and no word of the setting. So it gets some slack, and we do the counting.
pub fn header_list_size(max_head: usize) -> u32 {
    u32::try_from(max_head.saturating_mul(2).saturating_add(32 * super::h1::MAX_FIELDS)).unwrap_or(u32::MAX)
}
