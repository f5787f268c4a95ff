//! What the multiplexed protocols, HTTP/2 and HTTP/3, share. None of it does I/O.

mod budget;
mod head;
mod header;
pub mod huffman;
pub mod prefixed;
mod priority;
#[cfg(not(feature = "codecs-only"))]
mod send_progress;

pub use budget::Budget;
pub use head::{CONNECTION_SPECIFIC, HeadBuilder, RequestDefect};
pub use header::{Header, NameClass, ValueClass};
pub use priority::Priority;
#[cfg(not(feature = "codecs-only"))]
pub use send_progress::SendProgress;

/// The most 1xx heads that a client gets for one request. Further ones are dropped, because HTTP/2's flow control does
/// not limit heads.
pub const MAX_INTERIM_SENT: u8 = 32;
