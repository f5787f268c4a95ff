//! Turnpike's worker: event loop, HTTP, files and upstreams.

pub mod channel;
pub mod metrics;
#[allow(unsafe_code)]
mod sys;
