//! HTTP/2 on a socket, towards clients and upstreams alike.
//!
//! One task runs a connection's `Driver`, which moves bytes between the socket and the `Session`. Each stream belongs
//! to a task that holds its `H2Stream`, and reads and writes it through an `H2Source` and an `H2Sink`.

mod codec;
mod driver;
mod session;
mod sink;
mod source;

use crate::message::{Fault, TransferError};

pub use codec::*;
pub use driver::{Disconnect, Driver};
pub use session::{H2Stream, Session};
pub use sink::H2Sink;
pub use source::H2Source;

impl From<StreamError> for TransferError {
    fn from(error: StreamError) -> Self {
        let fault = match error {
            StreamError::Reset(_) => Fault::Other,
            StreamError::Unprocessed => Fault::Unprocessed,
            StreamError::Violation(_) => Fault::Malformed,
            StreamError::Stalled => Fault::TimedOut,
            StreamError::Closed => Fault::Reset,
        };
        Self::new(fault, error)
    }
}
