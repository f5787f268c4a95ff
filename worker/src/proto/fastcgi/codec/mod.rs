//! The FastCGI 1.0 wire format, for a responder that gets one request on each connection.

mod head;
mod params;
mod record;
#[cfg(test)]
mod tests;

pub use head::parse_head;
pub use params::Params;
pub use record::{Decoded, Decoder, MAX_CONTENT, stdin_header, write_request};
