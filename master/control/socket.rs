//! Where the control socket lies.
//!
//! A config file has names in the user's runtime directory that follow from its path alone. The socket has the first
//! of them unless the config places it elsewhere, and the rest are links to it. So a command finds the master even
//! when the file is broken or gone.

use std::{
    env,
    fs::{self, DirBuilder},
    io::{self, ErrorKind},
    os::{
        fd::RawFd,
        unix::{
            ffi::OsStrExt,
            fs::{DirBuilderExt, MetadataExt, symlink},
        },
    },
    path::{Path, PathBuf},
    rc::Rc,
};

use anyhow::{Result, bail};
use nix::unistd::{AccessFlags, access, geteuid};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    socket_file::{self, SocketFile},
    sys,
    upgrade::Bequest,
};

/// The listening socket, which only its owner may use.
pub struct ControlSocket {
    pub file: SocketFile,
    /// The names that were, or may have been, linked to it.
    links: Vec<PathBuf>,
}

/// A [`ControlSocket`] on its way through an upgrade.
#[derive(Serialize, Deserialize)]
pub struct SocketLegacy {
    socket: RawFd,
    path: PathBuf,
    links: Vec<PathBuf>,
}

impl ControlSocket {
    /// The socket for a config: the one that is `held` if it lies in the right place, else a new one. `None` if the
    /// config names no place and there is no runtime directory to write to.
    pub fn succeed(held: Option<&Rc<Self>>, config_file: &Path, configured: Option<&Path>) -> Result<Option<Rc<Self>>> {
        let links = match held {
            // A cleaner of /tmp may have removed their directory.
            Some(held) if held.links.first().and_then(|link| link.parent()).is_none_or(claim) => held.links.clone(),
            _ => runtime_dirs()
                .find(|dir| claim(dir))
                .inspect(|dir| sweep(dir))
                .map_or(Vec::new(), |dir| names(&dir, config_file)),
        };
        let Some(path) = &configured.map(anchored).or(links.first().cloned()) else { return Ok(None) };
        if let Some(held) = held {
            if held.file.path == *path && held.file.is_in_place() {
                return Ok(Some(Rc::clone(held)));
            }
            held.unlink(path);
        }
        match SocketFile::bind(path, 0o600) {
            Ok(file) => Ok(Some(Self { file, links }.into())),
            Err(error) if error.kind() == ErrorKind::AddrInUse => bail!(
                "the control socket {} is in use by a running server; stop that, or set server.control_socket",
                path.display()
            ),
            Err(error) => bail!("server.control_socket: cannot listen on {}: {error}", path.display()),
        }
    }

    /// Links the config file's names to this socket, where no living server has them.
    pub fn publish(&self) {
        for link in self.links.iter().filter(|link| **link != self.file.path && !self.is_at(link)) {
            if socket_file::is_stale(link).is_ok_and(|stale| stale) {
                _ = fs::remove_file(link);
            }
            _ = symlink(&self.file.path, link);
        }
    }

    fn is_at(&self, link: &Path) -> bool {
        fs::read_link(link).is_ok_and(|target| target == self.file.path)
    }

    fn unlink(&self, link: &Path) {
        if self.is_at(link) {
            _ = fs::remove_file(link);
        }
    }

    pub fn legacy<'a>(&'a self, bequest: &mut Bequest<'a>) -> SocketLegacy {
        SocketLegacy { socket: bequest.add(&self.file), path: self.file.path.clone(), links: self.links.clone() }
    }

    pub fn resume(SocketLegacy { socket, path, links }: SocketLegacy) -> io::Result<Self> {
        Ok(Self { file: SocketFile::adopt(sys::inherit(socket)?, path), links })
    }
}

impl Drop for ControlSocket {
    fn drop(&mut self) {
        self.links.iter().for_each(|link| self.unlink(link));
    }
}

/// The same place, by a path that the swap of a symlinked release directory leaves valid.
fn anchored(path: &Path) -> PathBuf {
    let resolve = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    resolve().unwrap_or_else(|| path.into())
}

/// Every name under which this user's server for `config_file` may be found.
pub(super) fn candidates(config_file: &Path) -> impl Iterator<Item = PathBuf> {
    runtime_dirs().filter(|dir| is_private(dir)).flat_map(|dir| names(&dir, config_file))
}

/// In order of preference. All but one are the same whatever the environment, which sudo and cron change.
fn runtime_dirs() -> impl Iterator<Item = PathBuf> {
    let uid = geteuid();
    let system = uid.is_root().then(|| PathBuf::from("/run"));
    let session = env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from).filter(|dir| dir.is_absolute());
    let parents = system.into_iter().chain(session).chain([format!("/run/user/{uid}").into()]);
    parents.map(|parent| parent.join("turnpike")).chain([format!("/tmp/turnpike-{uid}").into()])
}

fn claim(dir: &Path) -> bool {
    _ = DirBuilder::new().mode(0o700).create(dir);
    is_private(dir) && access(dir, AccessFlags::W_OK).is_ok()
}

/// Removes the links that killed servers have left, once they lead nowhere.
fn sweep(dir: &Path) {
    for path in fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path()) {
        if path.is_symlink() && matches!(path.try_exists(), Ok(false)) {
            _ = fs::remove_file(path);
        }
    }
}

/// Whether nobody else can have put a socket there.
fn is_private(dir: &Path) -> bool {
    fs::symlink_metadata(dir)
        .is_ok_and(|dir| dir.is_dir() && dir.uid() == geteuid().as_raw() && dir.mode() & 0o022 == 0)
}

/// One name for the path as it was typed, which survives the swap of a symlink in it, and one for where it leads,
/// which other spellings share.
fn names(dir: &Path, config_file: &Path) -> Vec<PathBuf> {
    let spellings = [Some(config_file.to_owned()), config_file.canonicalize().ok()];
    let mut names: Vec<_> =
        spellings.iter().flatten().map(|path| dir.join(format!("{:016x}.sock", hash(path)))).collect();
    names.dedup();
    names
}

/// Unlike the standard library's hash, it is the same in every release.
fn hash(path: &Path) -> u64 {
    xxh3_64(path.as_os_str().as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_release_looks_for_the_socket_under_the_same_name() {
        assert_eq!(
            names("/run".as_ref(), "/nowhere/turnpike.toml".as_ref()),
            [Path::new("/run/defe325ca07b31dc.sock")]
        );
    }
}
