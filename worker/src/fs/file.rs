//! An open file that the loop and the pool share, and what is known of where its bytes are.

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
    time::Duration,
};

use nix::sys::statfs::fstatfs;

use super::{
    FileMeta,
    digest::{Digest, hash_ends},
};
use crate::runtime::{self, Lane, Time};

/// How long bytes that were just read are taken to stay in memory. The kernel evicts the pages that were used last
/// only after all others.
const STAYS_WARM: Duration = Duration::from_secs(2);

/// The file systems that answer from memory whatever they have in memory, by their numbers in statfs(2): ext2 to
/// ext4, XFS, Btrfs, F2FS, bcachefs, ZFS, tmpfs, ramfs, overlayfs, SquashFS and EROFS. Others may ask a server first.
const LOCAL: [u32; 11] = [
    0xef53, 0x58465342, 0x9123683e, 0xf2f52010, 0xca451a4e, 0x2fc12fc1, 0x01021994, 0x858458f6, 0x794c7630, 0x73717368,
    0xe0f5e1e2,
];

/// Clones share one descriptor. The pool closes it, since a close may wait for a disk or a server.
#[derive(Debug, Clone)]
pub struct File {
    shared: Arc<Shared>,
    /// The last bytes of the response that this handle sends. They are copied and not passed to `sendfile`, and the
    /// file is verified once more after they have been read. The range may be empty, and still marks the end.
    pub(super) tail: Range<u64>,
}

#[derive(Debug)]
struct Shared {
    /// Taken only to be closed.
    file: Option<std::fs::File>,
    is_local: OnceLock<bool>,
    warm: Mutex<Warm>,
    watch: Option<Watch>,
}

/// The version that the readers of a file have been promised.
#[derive(Debug)]
struct Watch {
    /// Where the file was opened.
    path: PathBuf,
    meta: FileMeta,
    /// Whether any later write is sure to change the stamp.
    is_settled: bool,
    digest: Digest,
    /// The latest stamp under which the promised bytes were found.
    verified: Mutex<FileMeta>,
    /// The turn in which it was last found unchanged.
    seen: AtomicU64,
    /// Until when another write is likely.
    restless_until: OnceLock<Time>,
}

impl File {
    /// For a file that others may write to.
    pub(super) fn watched(
        file: std::fs::File,
        path: PathBuf,
        is_local: bool,
        meta: FileMeta,
        is_settled: bool,
        digest: Digest,
    ) -> Self {
        let watch = Some(Watch {
            path,
            meta,
            is_settled,
            digest,
            verified: Mutex::new(meta),
            seen: AtomicU64::new(0),
            restless_until: OnceLock::new(),
        });
        Self::new(Shared { file: Some(file), is_local: is_local.into(), warm: Mutex::default(), watch })
    }

    fn new(shared: Shared) -> Self {
        Self { shared: Arc::new(shared), tail: 0..0 }
    }

    /// A handle for a response that ends with the bytes in `tail`.
    pub fn with_tail(&self, tail: Range<u64>) -> Self {
        Self { shared: Arc::clone(&self.shared), tail }
    }

    /// Whether it still has its stamp. It asks the kernel once in a turn.
    pub fn is_unchanged(&self) -> bool {
        let turn = runtime::now().as_micros();
        let Some(watch) = self.shared.watch.as_ref().filter(|watch| watch.seen.load(Relaxed) != turn) else {
            return true;
        };
        let is_unchanged = FileMeta::cached(self.as_std()).is_ok_and(|meta| meta == watch.meta);
        if is_unchanged {
            watch.seen.store(turn, Relaxed);
        }
        is_unchanged
    }

    pub fn expect_writes(&self, until: Time) {
        if let Some(watch) = &self.shared.watch {
            watch.restless_until.get_or_init(|| until);
        }
    }

    /// Whether its bytes must be copied and then verified, since `sendfile` would let a writer change them on their way.
    pub(super) fn is_restless(&self) -> bool {
        self.shared
            .watch
            .as_ref()
            .and_then(|watch| watch.restless_until.get())
            .is_some_and(|&until| runtime::now() < until)
    }

    /// Whether it is known to hold the promised bytes, whatever else has changed.
    pub(super) fn is_verified(&self) -> bool {
        let has_stamp_of = |watch: &Watch| FileMeta::cached(self.as_std()).is_ok_and(|it| it == *lock(&watch.verified));
        self.is_unchanged() || self.shared.watch.as_ref().is_some_and(has_stamp_of)
    }

    /// Whether the stamp proves that nothing has been written since the file was opened. It always asks the kernel.
    pub(super) fn is_untouched(&self) -> bool {
        let has_stamp_of = |watch: &Watch| FileMeta::cached(self.as_std()).is_ok_and(|meta| meta == watch.meta);
        self.shared.watch.as_ref().is_none_or(|watch| watch.is_settled && has_stamp_of(watch))
    }

    /// Fails unless the promised bytes are still there. The check with `is_last` decides whether a response is
    /// completed, and takes none of the shortcuts of the earlier ones. For the pool.
    pub(super) fn verify(&self, is_last: bool) -> io::Result<()> {
        let Some(watch) = &self.shared.watch else { return Ok(()) };
        let (file, promised) = (self.as_std(), &watch.meta);
        let (meta, verified) = (FileMeta::of(file)?, *lock(&watch.verified));
        let must_hash = is_last && (!watch.is_settled || meta.length > promised.length);
        if meta == verified && !must_hash {
            return Ok(());
        }
        let has_digest = || Digest::of(file, promised, self.is_local()).map(|digest| digest == watch.digest);
        let is_there = match meta.length.cmp(&promised.length) {
            Ordering::Less => return Err(shrunk()),
            Ordering::Equal if meta.modified != promised.modified => false,
            // A rename, a `chmod` and an overwrite by `cp -p` all move just the change time. Where no hash can tell
            // them apart, the change counts as an overwrite unless something else explains it.
            Ordering::Equal => {
                let is_explained = || meta == verified || meta.metadata != verified.metadata || watch.is_moved();
                (watch.digest.is_whole() || is_explained()) && has_digest()?
            }
            Ordering::Greater if is_last => has_digest()?,
            // A log grows all the time, so its check must be cheap.
            Ordering::Greater => hash_ends(file, promised.length)? == watch.digest.ends,
        };
        if !is_there {
            return Err(io::Error::other("the file has been overwritten"));
        }
        *lock(&watch.verified) = meta;
        Ok(())
    }

    /// For the jobs of the pool.
    pub fn as_std(&self) -> &std::fs::File {
        self.shared.file.as_ref().expect("a file is open until it is dropped")
    }

    /// Whether its file system is one of `LOCAL`. Only the pool may ask.
    pub(super) fn is_local(&self) -> bool {
        *self.shared.is_local.get_or_init(|| is_local(self.as_std()))
    }

    /// What `is_local` has found, if it has been asked.
    pub(super) fn known_local(&self) -> Option<bool> {
        self.shared.is_local.get().copied()
    }

    /// What all its readers have lately found in memory.
    pub(super) fn warm(&self) -> MutexGuard<'_, Warm> {
        lock(&self.shared.warm)
    }
}

impl Watch {
    /// Whether the path no longer leads to the file. For the pool.
    fn is_moved(&self) -> bool {
        !self.path.metadata().is_ok_and(|found| (found.dev(), found.ino()) == self.meta.identity)
    }
}

impl From<std::fs::File> for File {
    fn from(file: std::fs::File) -> Self {
        Self::new(Shared { file: Some(file), is_local: OnceLock::new(), warm: Mutex::default(), watch: None })
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let file = self.file.take();
        Lane::Disk.detach(move || drop(file));
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// For the pool.
pub(super) fn is_local(file: impl AsFd) -> bool {
    fstatfs(file).is_ok_and(|system| LOCAL.contains(&(system.filesystem_type().0 as u32)))
}

pub(super) fn shrunk() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the file has shrunk")
}

/// Bytes of a file that can be read without a wait.
#[derive(Debug, Clone, Default)]
pub(super) struct Warm {
    bytes: Range<u64>,
    until: Time,
}

impl Warm {
    /// For bytes that have been read in this turn.
    pub(super) fn new(bytes: Range<u64>) -> Self {
        Self { bytes, until: runtime::now() + STAYS_WARM }
    }

    /// How many there are from `offset` on.
    pub(super) fn ahead_of(&self, offset: u64) -> u64 {
        if self.bytes.contains(&offset) && runtime::now() < self.until { self.bytes.end - offset } else { 0 }
    }

    /// Grows by `newer` if that follows on, and otherwise gives way to it.
    pub(super) fn add(&mut self, newer: &Self) {
        match self.bytes.end == newer.bytes.start && runtime::now() < self.until {
            true => self.bytes.end = newer.bytes.end,
            false => self.clone_from(newer),
        }
    }
}
