//! What the master and its workers share: the channel between them, its messages, counters and the rate-limit table.

mod channel;
pub mod gcra;
mod message;
pub mod metrics;
#[allow(unsafe_code)]
mod rights;

pub use channel::{Backlog, Channel};
pub use message::*;
pub use rights::MAX_DESCRIPTORS;
