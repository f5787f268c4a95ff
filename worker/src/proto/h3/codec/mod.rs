//! The server side of HTTP/3 (RFC 9114), with no I/O and no clock: frames, QPACK, and the grammar of each kind of stream.

mod control;
pub mod frame;
pub mod qpack;
mod request;
pub mod response;
mod static_table;
#[cfg(test)]
mod tests;

pub use control::{ControlEvent, ControlStreams};
pub use frame::{ConnectionError, ErrorCode};
pub use request::{RequestDecoder, RequestEvent, RequestStreamError};
