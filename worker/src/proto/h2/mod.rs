//! HTTP/2 on a socket, towards clients and upstreams alike.
//!
//! One task runs a connection's `Driver`, which moves bytes between the socket and the `Session`. Each stream belongs
//! to a task that holds its `H2Stream`, and reads and writes it through an `H2Source` and an `H2Sink`.

mod codec;
mod driver;
mod session;
mod sink;
mod source;

use std::io;

pub use codec::*;
pub use driver::{Disconnect, Driver};
pub use session::{H2Stream, Session};
pub use sink::H2Sink;
pub use source::H2Source;

impl From<StreamError> for io::Error {
    fn from(error: StreamError) -> Self {
        let kind = match error {
            StreamError::Reset(_) => io::ErrorKind::ConnectionAborted,
            StreamError::Unprocessed => io::ErrorKind::ConnectionRefused,
            StreamError::Violation(_) => io::ErrorKind::InvalidData,
            StreamError::Stalled => io::ErrorKind::TimedOut,
            StreamError::Closed => io::ErrorKind::ConnectionReset,
        };
        Self::new(kind, error)
    }
}
