//! Who gets in, and how often.

mod basic_auth;
mod forward_auth;
mod rate_limit;
