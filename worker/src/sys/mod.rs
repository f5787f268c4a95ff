//! Thin system-call wrappers: the only `unsafe` in the crate.

pub mod file;
pub mod rights;
pub mod socket;
pub mod whole_file;
