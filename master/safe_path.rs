//! Resolves the paths that the master writes to, without following a link that another user has planted.
//!
//! A link is trusted if root or the master's user owns it. Another user's link is followed only to a directory of that
//! same user, as a deploy's `current` is. The walk holds each directory open, so no link can be swapped in behind it.

use std::{
    ffi::{OsStr, OsString},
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

const LOCATE: OFlag = OFlag::O_PATH.union(OFlag::O_CLOEXEC);

/// Opens `path` with `flags`, and creates it with `mode` if it is missing.
pub fn create(path: &Path, flags: OFlag, mode: u32) -> io::Result<File> {
    let Entry { dir, name, follow } = Walk::default().entry(root_dir()?, path).map_err(Failure::into_io)?;
    // Opening a named pipe would otherwise wait for a reader.
    let flags = flags | follow | OFlag::O_CREAT | OFlag::O_CLOEXEC | OFlag::O_NONBLOCK | OFlag::O_NOCTTY;
    Ok(openat(&dir, name.as_os_str(), flags, Mode::from_bits_truncate(mode))?.into())
}

/// Says which link on the way to `path` is refused, if one is. It creates nothing.
pub fn refusal(path: &Path) -> Option<String> {
    match Walk::default().entry(root_dir().ok()?, path) {
        Err(Failure::Planted(reason)) => Some(reason),
        _ => None,
    }
}

/// A name in a directory, which may not exist yet.
struct Entry {
    dir: OwnedFd,
    name: OsString,
    /// `O_NOFOLLOW`, unless the name is a link in /proc, which only the kernel can follow.
    follow: OFlag,
}

enum Failure {
    System(Errno),
    Planted(String),
}

#[derive(Default)]
struct Walk {
    links: usize,
}

impl Walk {
    /// Resolves `path` from `start`, up to the name that is to be opened.
    fn entry(&mut self, start: OwnedFd, path: &Path) -> Result<Entry, Failure> {
        let dir = self.directory(start, path.parent().unwrap_or(path))?;
        let name = path.file_name().ok_or(Errno::EISDIR)?.to_owned();
        let (found, facts) = match locate(&dir, &name) {
            Err(Errno::ENOENT) => return Ok(Entry { dir, name, follow: OFlag::O_NOFOLLOW }),
            located => located?,
        };
        if is_kind(&facts, libc::S_IFREG) && facts.st_nlink > 1 && others_may_write(&fstat(&dir)?) {
            let reason = "is a hard link in a directory that other users may write to";
            return Err(Failure::Planted(format!("`{}` {reason}; remove it", name.display())));
        }
        if !is_kind(&facts, libc::S_IFLNK) {
            Ok(Entry { dir, name, follow: OFlag::O_NOFOLLOW })
        } else if is_in_proc(&found) {
            Ok(Entry { dir, name, follow: OFlag::empty() })
        } else if is_trusted(facts.st_uid) {
            let target = self.target(&found)?;
            self.entry(dir, &target)
        } else {
            Err(planted(&name, &facts))
        }
    }

    fn directory(&mut self, start: OwnedFd, path: &Path) -> Result<OwnedFd, Failure> {
        path.iter().try_fold(start, |dir, name| self.enter(dir, name))
    }

    fn enter(&mut self, dir: OwnedFd, name: &OsStr) -> Result<OwnedFd, Failure> {
        let (found, facts) = locate(&dir, name)?;
        if !is_kind(&facts, libc::S_IFLNK) {
            return Ok(found);
        }
        if is_in_proc(&found) {
            return Ok(openat(&dir, name, LOCATE, Mode::empty())?);
        }
        let target = self.target(&found)?;
        let entered = self.directory(dir, &target)?;
        if is_trusted(facts.st_uid) || fstat(&entered)?.st_uid == facts.st_uid {
            Ok(entered)
        } else {
            Err(planted(name, &facts))
        }
    }

    fn target(&mut self, link: &OwnedFd) -> nix::Result<PathBuf> {
        self.links += 1;
        if self.links > MAX_LINKS { Err(Errno::ELOOP) } else { Ok(readlinkat(link, "")?.into()) }
    }
}

impl Failure {
    fn into_io(self) -> io::Error {
        match self {
            Self::System(errno) => errno.into(),
            Self::Planted(reason) => io::Error::other(reason),
        }
    }
}

impl From<Errno> for Failure {
    fn from(errno: Errno) -> Self {
        Self::System(errno)
    }
}

/// The paths of a config are absolute, so each walk starts here.
fn root_dir() -> nix::Result<OwnedFd> {
    fcntl::open("/", LOCATE, Mode::empty())
}

/// What `name` is itself, a link too.
fn locate(dir: &OwnedFd, name: &OsStr) -> nix::Result<(OwnedFd, FileStat)> {
    let found = openat(dir, name, LOCATE | OFlag::O_NOFOLLOW, Mode::empty())?;
    let facts = fstat(&found)?;
    Ok((found, facts))
}

fn is_kind(facts: &FileStat, kind: libc::mode_t) -> bool {
    facts.st_mode & libc::S_IFMT == kind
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

fn planted(name: &OsStr, link: &FileStat) -> Failure {
    let (name, owner) = (name.display(), link.st_uid);
    Failure::Planted(format!("`{name}` is a link that another user (uid {owner}) owns; remove it, or name its target"))
}
