//! Thin system-call wrappers: the only `unsafe` in the crate.

pub mod rights;
pub mod socket;
