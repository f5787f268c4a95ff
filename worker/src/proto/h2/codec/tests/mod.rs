//! Seeded properties of the protocol's core, and single cases that need a clock or an exact order of events.

mod connection;
mod hpack;
mod properties;
