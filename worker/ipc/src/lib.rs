//! What the master and its workers share: the channel between them, its messages, counters and the rate-limit table.

mod bytes;
pub mod cache;
mod channel;
pub mod gcra;
pub mod log;
mod message;
pub mod metrics;
mod permits;
mod purge;
pub mod quic;
mod stream;
pub mod syslog;
mod time;
mod watched;

pub use bytes::Bytes;
pub use channel::{Channel, MAX_DESCRIPTORS, PendingBytes};
pub use message::*;
pub use permits::*;
pub use stream::*;
pub use time::Time;
pub use watched::*;
