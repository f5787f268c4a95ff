//! What the master and its workers share: the channel between them, its messages, counters and the rate-limit table.

mod channel;
pub mod gcra;
mod message;
pub mod metrics;

pub use channel::{Backlog, Channel, MAX_DESCRIPTORS};
pub use message::*;
