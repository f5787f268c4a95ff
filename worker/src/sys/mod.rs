//! Thin system-call wrappers: the only `unsafe` in the crate.

pub mod file;
pub mod socket;
pub mod whole_file;
