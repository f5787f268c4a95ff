//! The response cache with an outside test suite, a real app, and disks that fail.

mod conformance;
mod disks;
mod wordpress;
