//! The FastCGI 1.0 wire format, for a responder that gets one request on each connection.

mod record;
#[cfg(test)]
mod tests;

pub use record::{Decoded, Decoder, MAX_CONTENT, fits, stdin_header, write_request};
