//! Files, used so that no disk can hold up the loop.

mod cache;
mod digest;
mod directory;
mod error_pages;
mod extent;
mod file;
mod root;
mod spool;
mod stamp;
mod version;

use std::{io, time::Duration};

pub use cache::{Cache, Entry, Found, is_overload};
pub use directory::{Directory, Item, MAX_ITEMS, Order, Progress, Reading, SortKey};
pub use error_pages::ErrorPages;
pub use extent::{Extent, is_read_error};
pub use file::File;
pub use root::Root;
pub use spool::{Spool, SpoolClaim, SpoolSpace, Stash};
pub use stamp::{Kind, Stamp};
pub use version::{Content, Version};

use crate::runtime::{self, Lane, offload};

/// How long a request waits for a disk that may never answer.
const DISK_TIMEOUT: Duration = Duration::from_secs(60);

/// Runs `job` on a disk thread.
pub async fn on_disk<T: Send + 'static>(job: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    runtime::within(DISK_TIMEOUT, offload(Lane::Disk, job)).await.map_err(|error| match error.kind() {
        io::ErrorKind::TimedOut => {
            io::Error::new(error.kind(), "no disk thread has answered in 60 s (server.offload_threads)")
        }
        _ => error,
    })?
}
