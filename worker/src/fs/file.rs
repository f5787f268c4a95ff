//! An open file that the event loop and the offload pool share. It tracks changes to the file, and which of its bytes
//! are in the page cache.

use std::{
    cmp::Ordering,
    io,
    ops::Range,
    os::{fd::AsFd, unix::fs::MetadataExt},
    path::PathBuf,
    sync::{
        Arc, Mutex, MutexGuard, OnceLock, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use nix::sys::statfs::fstatfs;

use super::{
    FileMeta,
    digest::{Digest, hash_ends},
    warm::WarmRange,
};
use crate::runtime::{self, Lane, Time};

/// The file systems that never block for data in the page cache, by their numbers in statfs(2): ext2 to ext4, XFS,
/// Btrfs, F2FS, bcachefs, ZFS, tmpfs, ramfs, overlayfs, SquashFS and EROFS. Others may ask a server first.
const LOCAL: [u32; 11] = [
    0xef53, 0x58465342, 0x9123683e, 0xf2f52010, 0xca451a4e, 0x2fc12fc1, 0x01021994, 0x858458f6, 0x794c7630, 0x73717368,
    0xe0f5e1e2,
];

/// An open file whose clones share one descriptor. The offload pool closes it, since a close may wait for a disk or a
/// server.
#[derive(Debug, Clone)]
pub struct File {
    shared: Arc<Shared>,
    /// The last bytes of the response that this handle sends. They are copied and not passed to `sendfile`, and the
    /// file is verified once more after they have been read. The range may be empty, and still marks the end.
    pub(super) tail: Range<u64>,
}

/// The descriptor and state that all clones of a `File` share.
#[derive(Debug)]
struct Shared {
    /// `None` only during `drop`.
    file: Option<std::fs::File>,
    is_local: OnceLock<bool>,
    warm: Mutex<WarmRange>,
    expected: Option<ExpectedVersion>,
    /// The threads that read and close the file.
    lane: Lane,
}

/// The version of the file that its readers expect.
#[derive(Debug)]
struct ExpectedVersion {
    /// A number that no other version in this process has.
    serial: u64,
    /// Where the file was opened.
    path: PathBuf,
    meta: FileMeta,
    /// Whether any later write is sure to change the metadata.
    is_settled: bool,
    digest: Digest,
    /// The latest metadata under which the expected bytes were found.
    verified: Mutex<FileMeta>,
    /// The turn of the loop in which the file was last found unchanged.
    seen: AtomicU64,
    /// Until when another write is likely.
    recently_written_until: OnceLock<Time>,
}

impl File {
    /// Wraps a file that other processes may write to, so that reads can detect a change.
    pub(super) fn with_expected_version(
        file: std::fs::File,
        path: PathBuf,
        is_local: bool,
        meta: FileMeta,
        is_settled: bool,
        digest: Digest,
    ) -> Self {
        static OPENED: AtomicU64 = AtomicU64::new(0);
        let expected = Some(ExpectedVersion {
            serial: OPENED.fetch_add(1, Relaxed),
            path,
            meta,
            is_settled,
            digest,
            verified: Mutex::new(meta),
            seen: AtomicU64::new(0),
            recently_written_until: OnceLock::new(),
        });
        let (is_local, warm) = (is_local.into(), Mutex::default());
        Self::new(Shared { file: Some(file), is_local, warm, expected, lane: Lane::Disk })
    }

    /// Wraps a file that the threads of `lane` read and close, so that a stall of its disk holds up no other lane.
    pub fn in_lane(file: impl Into<std::fs::File>, lane: Lane) -> Self {
        let (is_local, warm) = Default::default();
        Self::new(Shared { file: Some(file.into()), is_local, warm, expected: None, lane })
    }

    pub(super) fn lane(&self) -> Lane {
        self.shared.lane
    }

    fn new(shared: Shared) -> Self {
        Self { shared: Arc::new(shared), tail: 0..0 }
    }

    /// Returns a handle for a response that ends with the bytes in `tail`.
    pub fn with_tail(&self, tail: Range<u64>) -> Self {
        Self { shared: Arc::clone(&self.shared), tail }
    }

    /// Whether the file's metadata is unchanged. Asks the kernel at most once in a turn of the loop.
    pub fn is_unchanged(&self) -> bool {
        let turn = runtime::now().as_micros();
        let Some(expected) = self.shared.expected.as_ref().filter(|expected| expected.seen.load(Relaxed) != turn)
        else {
            return true;
        };
        let is_unchanged = FileMeta::cached(self.as_std()).is_ok_and(|meta| meta == expected.meta);
        if is_unchanged {
            expected.seen.store(turn, Relaxed);
        }
        is_unchanged
    }

    /// Returns a number for the file's contents, if nothing has changed them since it was opened. Bytes that were read
    /// under the same number may stand in for a read, except for a response's last, whose read checks the file once more.
    pub fn content_id(&self) -> Option<u64> {
        let expected = self.shared.expected.as_ref()?;
        (expected.is_settled && !self.is_recently_written() && self.is_unchanged()).then_some(expected.serial)
    }

    pub fn expect_writes(&self, until: Time) {
        if let Some(expected) = &self.shared.expected {
            expected.recently_written_until.get_or_init(|| until);
        }
    }

    /// Whether the file was written lately. Its bytes must then be copied and verified, since `sendfile` would let a
    /// writer change them in flight.
    pub(super) fn is_recently_written(&self) -> bool {
        self.shared
            .expected
            .as_ref()
            .and_then(|expected| expected.recently_written_until.get())
            .is_some_and(|&until| runtime::now() < until)
    }

    /// Whether the file is known to hold the expected bytes, even if its metadata has changed.
    pub(super) fn is_verified(&self) -> bool {
        let has_meta_of = |expected: &ExpectedVersion| {
            FileMeta::cached(self.as_std()).is_ok_and(|it| it == *lock(&expected.verified))
        };
        self.is_unchanged() || self.shared.expected.as_ref().is_some_and(has_meta_of)
    }

    /// Whether the metadata proves that nothing has been written since the file was opened. Always asks the kernel.
    pub(super) fn is_untouched(&self) -> bool {
        let has_meta_of =
            |expected: &ExpectedVersion| FileMeta::cached(self.as_std()).is_ok_and(|meta| meta == expected.meta);
        self.shared.expected.as_ref().is_none_or(|expected| expected.is_settled && has_meta_of(expected))
    }

    /// Fails unless the expected bytes are still there. The check with `is_last` decides whether a response is
    /// completed, and takes none of the shortcuts of the earlier ones. Blocks, so it is for the offload pool.
    pub(super) fn verify(&self, is_last: bool) -> io::Result<()> {
        let Some(expected) = &self.shared.expected else { return Ok(()) };
        let (file, expected_meta) = (self.as_std(), &expected.meta);
        let (meta, verified) = (FileMeta::of(file)?, *lock(&expected.verified));
        let must_hash = is_last && (!expected.is_settled || meta.length > expected_meta.length);
        if meta == verified && !must_hash {
            return Ok(());
        }
        let has_digest = || Digest::of(file, expected_meta, self.is_local()).map(|digest| digest == expected.digest);
        let is_there = match meta.length.cmp(&expected_meta.length) {
            Ordering::Less => return Err(shrunk()),
            Ordering::Equal if meta.modified != expected_meta.modified => false,
            // A rename, a `chmod` and an overwrite by `cp -p` all move just the change time. Where no hash can tell
            // them apart, the change counts as an overwrite unless something else explains it.
            Ordering::Equal => {
                let is_explained = || meta == verified || meta.metadata != verified.metadata || expected.is_moved();
                (expected.digest.is_whole() || is_explained()) && has_digest()?
            }
            Ordering::Greater if is_last => has_digest()?,
            // A log grows all the time, so its check must be cheap.
            Ordering::Greater => hash_ends(file, expected_meta.length)? == expected.digest.ends,
        };
        if !is_there {
            return Err(io::Error::other("the file has been overwritten"));
        }
        *lock(&expected.verified) = meta;
        Ok(())
    }

    /// Returns the metadata that the kernel has cached. It does not block.
    pub fn meta(&self) -> io::Result<FileMeta> {
        FileMeta::cached(self.as_std())
    }

    /// Returns the underlying file, for jobs in the offload pool.
    pub fn as_std(&self) -> &std::fs::File {
        self.shared.file.as_ref().expect("a file is open until it is dropped")
    }

    /// Whether the file system is one of `LOCAL`. Blocks, so it is for the offload pool.
    pub(super) fn is_local(&self) -> bool {
        *self.shared.is_local.get_or_init(|| is_local(self.as_std()))
    }

    /// Returns the result of `is_local`, if that has been called.
    pub(super) fn known_local(&self) -> Option<bool> {
        self.shared.is_local.get().copied()
    }

    /// Returns the range that the file's readers have lately found in the page cache.
    pub(super) fn warm(&self) -> MutexGuard<'_, WarmRange> {
        lock(&self.shared.warm)
    }
}

impl ExpectedVersion {
    /// Whether the path no longer leads to the file. Blocks, so it is for the offload pool.
    fn is_moved(&self) -> bool {
        !self.path.metadata().is_ok_and(|found| (found.dev(), found.ino()) == self.meta.identity)
    }
}

impl From<std::fs::File> for File {
    fn from(file: std::fs::File) -> Self {
        Self::in_lane(file, Lane::Disk)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let file = self.file.take();
        self.lane.detach(move || drop(file));
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Whether the file lies on one of the `LOCAL` file systems. Blocks, so it is for the offload pool.
pub(super) fn is_local(file: impl AsFd) -> bool {
    fstatfs(file).is_ok_and(|system| LOCAL.contains(&(system.filesystem_type().0 as u32)))
}

pub(super) fn shrunk() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the file has shrunk")
}
