//! Decides whether a request may pass: guards, passwords, `forward_auth` and limits.

pub mod basic_auth;
pub mod concurrency_limit;
pub mod forward_auth;
pub mod guard;
mod hash_slots;
pub mod limit_key;
mod limiter;
pub mod rate_limit;

pub use limiter::Limiter;
