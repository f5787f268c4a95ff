//! Decides whether a request may pass: guards, passwords, `forward_auth` and rate limits.

pub mod basic_auth;
pub mod forward_auth;
pub mod guard;
mod hash_slots;
mod limiter;
pub mod rate_limit;

pub use limiter::Limiter;
