//! Resolves paths under a root: on the loop as far as the kernel has them in memory, and in the offload pool in full.
//!
//! The root is never held open, since deploys swap a symbolic link to it.

use std::{
    ffi::OsStr,
    hash::{Hash, Hasher},
    io,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
};

use conf::{Settings, Symlinks};
use nix::{
    errno::Errno,
    fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, open, openat2},
    sys::stat::Mode,
};

use super::{FileMeta, on_disk};
use crate::runtime::JobError;

/// Fails with EAGAIN rather than ask a disk or a server.
pub(super) const CACHED: ResolveFlag = ResolveFlag::from_bits_retain(libc::RESOLVE_CACHED);

/// A directory, with the settings that it is served under. Two roots are equal if they lead to the same files: if
/// they agree on the directory, `symlinks` and `hide`.
///
/// Paths under it are empty or start with a slash, and hold no dot segment.
#[derive(Debug, Clone, Copy)]
pub struct Root {
    pub dir: &'static Path,
    pub settings: &'static Settings,
}

impl Root {
    pub fn join(self, path: &[u8]) -> PathBuf {
        let bytes = [self.dir.as_os_str().as_bytes(), path].concat();
        <std::ffi::OsString as std::os::unix::ffi::OsStringExt>::from_vec(bytes).into()
    }

    /// Returns the metadata of `path`. Uses the offload pool only if the kernel's cache does not have it.
    pub async fn stat(self, path: &[u8]) -> Result<FileMeta, JobError> {
        if let Some(meta) = self.stat_cached(path) {
            return Ok(meta);
        }
        let path = path.to_vec();
        Box::pin(on_disk(move || self.stat_blocking(&path))).await
    }

    /// Returns the metadata of `path` if the kernel has it cached. Opens with O_PATH, since any other mode would call
    /// into the file system.
    pub fn stat_cached(self, path: &[u8]) -> Option<FileMeta> {
        let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC).resolve(CACHED);
        let opened = match self.settings.symlinks {
            Symlinks::Follow => openat2(AT_FDCWD, &self.join(path), how),
            Symlinks::Inside => openat2(AT_FDCWD, self.dir, how)
                .and_then(|dir| openat2(dir, &relative(path), how.resolve(CACHED | ResolveFlag::RESOLVE_BENEATH))),
        };
        match opened {
            Ok(file) => FileMeta::cached(file).ok(),
            Err(error) => is_missing(error).then_some(FileMeta::MISSING),
        }
    }

    /// Returns the metadata of `path`. Blocks, so it is for the offload pool.
    pub fn stat_blocking(self, path: &[u8]) -> io::Result<FileMeta> {
        self.open(path, OFlag::O_PATH)?.map_or(Ok(FileMeta::MISSING), FileMeta::of)
    }

    /// Opens `path`. Returns `None` if it is missing, or lies where `symlinks` forbids. Blocks, so it is for the
    /// offload pool.
    pub(super) fn open(self, path: &[u8], flags: OFlag) -> io::Result<Option<OwnedFd>> {
        let flags = flags | OFlag::O_CLOEXEC;
        let opened = match self.settings.symlinks {
            Symlinks::Follow => open(&self.join(path), flags, Mode::empty()),
            Symlinks::Inside => self.open_inside(path, flags),
        };
        match opened {
            Err(error) if is_missing(error) => Ok(None),
            opened => Ok(Some(opened?)),
        }
    }

    fn open_inside(self, path: &[u8], flags: OFlag) -> nix::Result<OwnedFd> {
        let dir = open(self.dir, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?;
        let how = OpenHow::new().flags(flags).resolve(ResolveFlag::RESOLVE_BENEATH);
        match openat2(&dir, &relative(path), how) {
            // The kernel also refuses links that are absolute, or leave and come back. Their real path may do.
            Err(Errno::EXDEV | Errno::EAGAIN) => {
                let real = |path: &Path| path.canonicalize().map_err(|_| Errno::ENOENT);
                let target = real(&self.join(path))?;
                let inside = target.strip_prefix(real(self.dir)?).map_err(|_| Errno::ENOENT)?;
                openat2(&dir, &Path::new(".").join(inside), how)
            }
            opened => opened,
        }
    }
}

impl PartialEq for Root {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.settings, other.settings);
        let is_same_dir = std::ptr::eq(self.dir, other.dir) || self.dir.as_os_str() == other.dir.as_os_str();
        is_same_dir && (std::ptr::eq(ours, theirs) || ours.symlinks == theirs.symlinks && ours.hide == theirs.hide)
    }
}

impl Eq for Root {}

impl Hash for Root {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(self.dir.as_os_str().as_bytes());
    }
}

fn relative(path: &[u8]) -> PathBuf {
    OsStr::from_bytes(&[b".", path].concat()).into()
}

fn is_missing(error: Errno) -> bool {
    matches!(error, Errno::ENOENT | Errno::ENOTDIR | Errno::ENAMETOOLONG | Errno::ELOOP)
}
