//! File access that never blocks the event loop. Calls that may wait for a disk run in the offload pool.

mod backup;
mod digest;
mod directory;
mod extent;
mod file;
mod hide;
mod host_dirs;
mod listings;
mod meta;
mod private;
mod real_path;
mod root;
mod spool;
mod version;
mod warm;

use std::io;

pub use digest::hashed_length;
pub use directory::{Directory, Item, Order, SortKey};
pub use extent::{Extent, ExtentError};
pub use file::File;
pub use hide::{HideReason, hide_reason, is_php_name};
pub use host_dirs::{HostDirs, MAX_HOST_DIRS};
pub use listings::Listings;
pub use meta::{FileKind, FileMeta};
pub use private::PrivateFiles;
pub use real_path::RealPaths;
pub use root::Root;
pub use spool::{MemoryBuffer, Spool, SpoolClaim, SpoolSpace};
pub use version::{Content, FileVersion, Loaded, load};

use crate::runtime::{JobError, Lane, offload};

/// Runs `job` on a disk thread.
pub async fn on_disk<T: Send + 'static>(job: impl FnOnce() -> io::Result<T> + Send + 'static) -> Result<T, JobError> {
    Ok(offload(Lane::Disk, job).await??)
}
