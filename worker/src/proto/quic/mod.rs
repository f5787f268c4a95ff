//! QUIC (RFC 9000) as a server, on `quinn-proto`. It knows nothing of HTTP.
//!
//! One task polls an `Endpoint`, which passes each datagram to its `Connection`. Each connection has a task of its own,
//! which handles its events and timers, and sends its packets.

mod amplification;
mod attempt;
mod config;
mod congestion;
mod connection;
mod endpoint;
mod ids;
mod send_memory;

pub use attempt::Attempt;
pub use config::{Limits, MAX_STREAMS};
pub use connection::Connection;
pub use endpoint::Endpoint;
pub use send_memory::{CHUNK, Chunk, SendMemory};
