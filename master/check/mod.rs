//! Checks of a config against this machine, run at every load and by `turnpike check`. They change nothing.

mod certificates;
mod paths;
mod permissions;

pub use self::{certificates::certificates, paths::paths, permissions::permissions};
