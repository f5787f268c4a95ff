//! HTTP/3 towards clients, on a QUIC connection.
//!
//! One task runs a connection's `Driver`, which handles QUIC's events and the control streams. Each request belongs to
//! a task that holds its `H3Stream`, and reads and writes it through an `H3Source` and an `H3Sink`.

mod codec;
mod control_sender;
mod driver;
mod file_frames;
mod scheduler;
mod session;
mod sink;
mod source;

use quinn_proto::VarInt;

pub use codec::*;
pub use driver::{Disconnect, Driver};
pub use session::{H3Stream, Session};
pub use sink::H3Sink;
pub use source::{H3Source, Incoming};

impl From<ErrorCode> for VarInt {
    fn from(code: ErrorCode) -> Self {
        code.0.into()
    }
}
