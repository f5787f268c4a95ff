//! Access control and rate limits.

mod aliases;
mod basic_auth;
mod cdn;
mod client_limits;
mod defaults;
mod fields;
mod forward_auth;
mod lists;
mod maintenance;
mod rate_limit;
