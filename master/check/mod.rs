//! Checks of a config against this machine, run at every load and by `turnpike check`. They change nothing.

mod cache;
mod certificates;
mod paths;
mod permissions;

pub use self::{cache::cache_dir, certificates::certificates, paths::paths, permissions::permissions};
