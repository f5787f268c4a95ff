//! Checks of a config against this machine, run at every load and by `turnpike check`. They change nothing.

mod paths;
mod permissions;

pub use self::{paths::paths, permissions::permissions};
