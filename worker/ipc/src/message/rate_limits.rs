//! The messages by which workers lease rate-limit tokens from the master.

use serde::{Deserialize, Serialize};

/// The usage of one key under one rate limit, as the time that it adds to the key's GCRA debt.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// A hash of the limit's id and the key.
    pub key: u64,
    /// Requests let through, times the limit's interval, in microseconds.
    pub micros: u64,
}

/// The parameters of one rate limit.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Rate {
    /// The time in which a key earns one request, in microseconds.
    pub interval_us: u64,
    /// How many requests may come at once.
    pub burst: u32,
}

/// A worker's report and request for one key. A token is the right to pass one request.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct LeaseRequest {
    /// The key, hashed as in [`Usage`].
    pub key: u64,
    /// The limit that the key falls under.
    pub rate: Rate,
    /// Requests that have passed without a token.
    pub used: u32,
    /// When the first of those requests passed, in microseconds of CLOCK_MONOTONIC.
    pub used_at_us: u64,
    /// Tokens of earlier leases that were not needed.
    pub returned: u32,
    /// Requests that wait for a token.
    pub wanted: u32,
    /// Whether the worker would like further tokens in advance.
    pub prefetch: bool,
}

/// The master's answer for one key.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    /// The key, hashed as in [`Usage`].
    pub key: u64,
    /// The tokens that are granted.
    pub tokens: u32,
    /// When the key will have paid its debt, these tokens included, in microseconds of CLOCK_MONOTONIC.
    pub paid_at_us: u64,
}
