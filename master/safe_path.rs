//! Opens the paths that the master writes to, without following a link that another user has planted.
//!
//! A link is trusted if root or the master's user owns it. Another user's link is followed only to a directory of that
//! same user, such as a deploy's `current`. The walk holds each directory open, so no link can be swapped in after it
//! has been checked.

use std::{
    ffi::{OsStr, OsString},
    fmt,
    fs::File,
    io,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
};

use nix::{
    errno::Errno,
    fcntl::{self, OFlag, openat, readlinkat},
    sys::{
        stat::{FileStat, Mode, fstat},
        statfs::{PROC_SUPER_MAGIC, fstatfs},
    },
    unistd::geteuid,
};

/// The kernel's own limit on the links in one path.
const MAX_LINKS: usize = 40;

const PATH_FLAGS: OFlag = OFlag::O_PATH.union(OFlag::O_CLOEXEC);

/// Opens `path` with `flags`, and creates it with `mode` if it is missing.
pub fn create(path: &Path, flags: OFlag, mode: u32) -> Result<File, OpenError> {
    let Entry { dir, name, follow } = Walk::default().entry(root_dir()?, path)?;
    // Without O_NONBLOCK, opening a FIFO would wait for a reader.
    let flags = flags | follow | OFlag::O_CREAT | OFlag::O_CLOEXEC | OFlag::O_NONBLOCK | OFlag::O_NOCTTY;
    Ok(openat(&dir, name.as_os_str(), flags, Mode::from_bits_truncate(mode))?.into())
}

/// Opens a directory with O_PATH.
pub fn open_dir(path: &Path) -> Result<OwnedFd, OpenError> {
    Walk::default().directory(root_dir()?, path)
}

/// Describes the link on the way to `path` that [`create`] would reject, if there is one. Creates nothing.
pub fn find_untrusted_link(path: &Path) -> Option<String> {
    match Walk::default().entry(root_dir().ok()?, path) {
        Err(OpenError::UntrustedLink(reason)) => Some(reason),
        _ => None,
    }
}

/// An open directory and a name in it, which may not exist yet.
struct Entry {
    dir: OwnedFd,
    name: OsString,
    /// `O_NOFOLLOW`, unless the name is a link in /proc, which only the kernel can follow.
    follow: OFlag,
}

/// Why a path cannot be opened.
#[derive(Debug)]
pub enum OpenError {
    System(Errno),
    /// The path leads through a link that another user may have planted. The text says which.
    UntrustedLink(String),
}

/// The state of one path resolution: how many symbolic links it has followed.
#[derive(Default)]
struct Walk {
    links: usize,
}

impl Walk {
    /// Resolves `path` from `start`, up to the name that is to be opened.
    fn entry(&mut self, start: OwnedFd, path: &Path) -> Result<Entry, OpenError> {
        let dir = self.directory(start, path.parent().unwrap_or(path))?;
        let name = path.file_name().ok_or(Errno::EISDIR)?.to_owned();
        let (found, stat) = match open_path(&dir, &name) {
            Err(Errno::ENOENT) => return Ok(Entry { dir, name, follow: OFlag::O_NOFOLLOW }),
            located => located?,
        };
        if is_kind(&stat, libc::S_IFREG) && stat.st_nlink > 1 && others_may_write(&fstat(&dir)?) {
            let reason = "is a hard link in a directory that other users may write to";
            return Err(OpenError::UntrustedLink(format!("`{}` {reason}; remove it", name.display())));
        }
        if !is_kind(&stat, libc::S_IFLNK) {
            Ok(Entry { dir, name, follow: OFlag::O_NOFOLLOW })
        } else if is_in_proc(&found) {
            Ok(Entry { dir, name, follow: OFlag::empty() })
        } else if is_trusted(stat.st_uid) {
            let target = self.target(&found)?;
            self.entry(dir, &target)
        } else {
            Err(untrusted_link(&name, &stat))
        }
    }

    fn directory(&mut self, start: OwnedFd, path: &Path) -> Result<OwnedFd, OpenError> {
        path.iter().try_fold(start, |dir, name| self.enter(dir, name))
    }

    fn enter(&mut self, dir: OwnedFd, name: &OsStr) -> Result<OwnedFd, OpenError> {
        let (found, stat) = open_path(&dir, name)?;
        if !is_kind(&stat, libc::S_IFLNK) {
            return Ok(found);
        }
        if is_in_proc(&found) {
            return Ok(openat(&dir, name, PATH_FLAGS, Mode::empty())?);
        }
        let target = self.target(&found)?;
        let entered = self.directory(dir, &target)?;
        if is_trusted(stat.st_uid) || fstat(&entered)?.st_uid == stat.st_uid {
            Ok(entered)
        } else {
            Err(untrusted_link(name, &stat))
        }
    }

    fn target(&mut self, link: &OwnedFd) -> nix::Result<PathBuf> {
        self.links += 1;
        if self.links > MAX_LINKS { Err(Errno::ELOOP) } else { Ok(readlinkat(link, "")?.into()) }
    }
}

impl fmt::Display for OpenError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::System(errno) => io::Error::from(*errno).fmt(f),
            Self::UntrustedLink(reason) => f.write_str(reason),
        }
    }
}

impl std::error::Error for OpenError {}

impl From<Errno> for OpenError {
    fn from(errno: Errno) -> Self {
        Self::System(errno)
    }
}

/// Opens `/`, where each walk starts, because the paths of a config are absolute.
fn root_dir() -> nix::Result<OwnedFd> {
    fcntl::open("/", PATH_FLAGS, Mode::empty())
}

/// Opens `name` with O_PATH, without following a symbolic link, and returns it with its metadata.
fn open_path(dir: &OwnedFd, name: &OsStr) -> nix::Result<(OwnedFd, FileStat)> {
    let found = openat(dir, name, PATH_FLAGS | OFlag::O_NOFOLLOW, Mode::empty())?;
    let stat = fstat(&found)?;
    Ok((found, stat))
}

fn is_kind(stat: &FileStat, kind: libc::mode_t) -> bool {
    stat.st_mode & libc::S_IFMT == kind
}

fn is_in_proc(file: &OwnedFd) -> bool {
    fstatfs(file).is_ok_and(|system| system.filesystem_type() == PROC_SUPER_MAGIC)
}

fn is_trusted(owner: libc::uid_t) -> bool {
    owner == 0 || owner == geteuid().as_raw()
}

fn others_may_write(dir: &FileStat) -> bool {
    !is_trusted(dir.st_uid) || dir.st_mode & 0o022 != 0
}

fn untrusted_link(name: &OsStr, link: &FileStat) -> OpenError {
    let (name, owner) = (name.display(), link.st_uid);
    OpenError::UntrustedLink(format!(
        "`{name}` is a link that another user (uid {owner}) owns; remove it, or name its target"
    ))
}
