//! Turnpike's configuration: TOML in, a validated and immutable [`Config`] out.

mod model;

pub use model::*;
