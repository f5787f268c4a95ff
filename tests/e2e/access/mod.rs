//! Who gets in, and how often.

mod aliases;
mod basic_auth;
mod defaults;
mod forward_auth;
mod rate_limit;
