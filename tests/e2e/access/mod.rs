//! Access control and rate limits.

mod aliases;
mod basic_auth;
mod defaults;
mod forward_auth;
mod rate_limit;
