//! What the master and its workers share: the channel between them, its messages, counters and the rate-limit table.

mod channel;
pub mod gcra;
pub mod log;
mod message;
pub mod metrics;
mod permits;
pub mod syslog;
mod time;
mod watched;

pub use channel::{Channel, MAX_DESCRIPTORS, PendingBytes};
pub use message::*;
pub use permits::*;
pub use time::Time;
pub use watched::*;
