//! Sends a request to an upstream: connection pools, retries, and the exchange in each protocol.

mod alpn;
pub mod background;
mod exchange;
mod fastcgi;
mod fetch;
mod h1;
pub mod h2;
mod link;
mod pinned;
pub mod pool;
pub mod probe;

pub use exchange::{Attempt, AttemptError, Exchange, UpstreamError};
pub use fetch::Fetch;
pub use link::{Head, MAX_INTERIM, UpstreamResponse, too_many_interim};
