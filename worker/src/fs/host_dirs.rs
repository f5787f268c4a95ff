//! The directories that a `root` with `{host}` has led to.

use std::{
    cell::RefCell,
    path::{Path, PathBuf},
};

use foldhash::HashSet;

/// The most directories that a worker serves in its life.
pub const MAX_HOST_DIRS: usize = 250_000;

/// Interns the paths, so that a host's directory is a `Root` like one that the config names. They are never freed. Only
/// directories that exist are added, so clients cannot make the set grow.
#[derive(Default)]
pub struct HostDirs(RefCell<HashSet<&'static Path>>);

impl HostDirs {
    pub fn get(&self, dir: &Path) -> Option<&'static Path> {
        self.0.borrow().get(dir).copied()
    }

    /// Adds a directory that the caller has found to exist. Returns `None` if the set is full.
    pub fn add(&self, dir: PathBuf) -> Option<&'static Path> {
        self.get(&dir).or_else(|| {
            let mut dirs = self.0.borrow_mut();
            let dir = (dirs.len() < MAX_HOST_DIRS).then(|| &*Box::leak(dir.into_boxed_path()))?;
            dirs.insert(dir);
            Some(dir)
        })
    }
}
