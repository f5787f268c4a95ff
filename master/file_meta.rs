//! The metadata by which the master detects a change to a file that it polls.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::Path,
    time::{Duration, SystemTime},
};

/// The coarsest file timestamp resolution. Within this time, a file may change again and keep its metadata.
pub const TIMESTAMP_STEP: Duration = Duration::from_secs(2);

/// What changes when a file is written or replaced, also through a symbolic link.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FileMeta {
    /// The device and the inode.
    pub identity: (u64, u64),
    length: u64,
    changed: SystemTime,
}

impl FileMeta {
    pub fn of(path: &Path) -> Option<Self> {
        let meta = fs::metadata(path).ok()?;
        let changed = Duration::new(meta.ctime().try_into().ok()?, meta.ctime_nsec().try_into().ok()?);
        Some(Self { identity: (meta.dev(), meta.ino()), length: meta.len(), changed: SystemTime::UNIX_EPOCH + changed })
    }

    pub fn is_younger_than(&self, age: Duration) -> bool {
        self.changed.elapsed().unwrap_or_else(|ahead| ahead.duration()) < age
    }
}
