//! File metadata from statx(2), which tells one version of a file from the next without reading it.

use std::{io, os::fd::AsFd, time::SystemTime};

use rustix::fs::{AtFlags, Statx, StatxFlags, statx};

/// The type of file that a path leads to. Anything but a regular file or a directory counts as missing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FileKind {
    File,
    Directory,
    Missing,
}

impl FileKind {
    pub(super) fn of_mode(mode: libc::mode_t) -> Self {
        match mode & libc::S_IFMT {
            libc::S_IFREG => Self::File,
            libc::S_IFDIR => Self::Directory,
            _ => Self::Missing,
        }
    }
}

/// A file's identity, length and times.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FileMeta {
    pub kind: FileKind,
    pub length: u64,
    /// The modification time (mtime): seconds since 1970, and nanoseconds.
    pub modified: (i64, u32),
    /// The time of the last change of any kind (ctime), which no program can set.
    pub changed: (i64, u32),
    /// The device and the inode.
    pub(super) identity: (u64, u64),
    /// The link count, mode, owner and group. A change to one moves `changed` and leaves the bytes alone.
    pub(super) metadata: (u32, u16, u32, u32),
}

impl FileMeta {
    pub(super) const MISSING: Self = Self {
        kind: FileKind::Missing,
        length: 0,
        modified: (0, 0),
        changed: (0, 0),
        identity: (0, 0),
        metadata: (0, 0, 0, 0),
    };

    /// Reads the metadata as stat(2) does, which may ask a file server. Blocks, so it is for the offload pool.
    pub(super) fn of(file: impl AsFd) -> io::Result<Self> {
        Self::statx(file, AtFlags::STATX_SYNC_AS_STAT)
    }

    /// Like `of`, but bypasses the attribute cache of a network file system. Blocks, so it is for the offload pool.
    pub(super) fn current(file: impl AsFd) -> io::Result<Self> {
        Self::statx(file, AtFlags::STATX_FORCE_SYNC)
    }

    /// Reads the metadata that the kernel has cached. It does not block, so the event loop may call it.
    pub(super) fn cached(file: impl AsFd) -> io::Result<Self> {
        Self::statx(file, AtFlags::STATX_DONT_SYNC)
    }

    pub fn is_same_file(&self, other: &Self) -> bool {
        self.identity == other.identity
    }

    /// Returns the modification time in seconds since 1970, unless it is a placeholder. Reproducible builds give all
    /// versions one date, which validates nothing: the start of 1970 or 1980, or npm's day in 1985.
    pub(super) fn date(&self) -> Option<u64> {
        const EARLY_1980: u64 = 315_705_600;
        const NPM: u64 = 499_162_500;
        u64::try_from(self.modified.0).ok().filter(|&seconds| seconds > EARLY_1980 && seconds != NPM)
    }

    /// Whether any further change is sure to alter the metadata. File times move in ticks, so that holds only once the
    /// tick of the last change is over.
    pub(super) fn is_settled(&self) -> bool {
        // The kernel's clock ticks at least every 10 ms, and FAT rounds to two seconds.
        let longest_tick_ms = if self.has_whole_seconds() { 2020 } else { 20 };
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i128;
        now.abs_diff(i128::from(self.changed.0) * 1000 + i128::from(self.changed.1 / 1_000_000)) > longest_tick_ms
    }

    /// Whether the file system seems to store no fractions of a second.
    pub(super) fn has_whole_seconds(&self) -> bool {
        self.changed.1 == 0
    }

    fn statx(file: impl AsFd, sync: AtFlags) -> io::Result<Self> {
        Ok(Self::new(&statx(file, c"", AtFlags::EMPTY_PATH | sync, StatxFlags::BASIC_STATS)?))
    }

    fn new(attributes: &Statx) -> Self {
        let kind = FileKind::of_mode(attributes.stx_mode.into());
        if kind == FileKind::Missing {
            return Self::MISSING;
        }
        Self {
            kind,
            length: attributes.stx_size,
            modified: (attributes.stx_mtime.tv_sec, attributes.stx_mtime.tv_nsec),
            changed: (attributes.stx_ctime.tv_sec, attributes.stx_ctime.tv_nsec),
            identity: (libc::makedev(attributes.stx_dev_major, attributes.stx_dev_minor), attributes.stx_ino),
            metadata: (attributes.stx_nlink, attributes.stx_mode, attributes.stx_uid, attributes.stx_gid),
        }
    }
}
