//! Creates and finds the control socket.
//!
//! Each config file has well-known paths in the user's runtime directory, derived from the file's path alone. The
//! socket is at the first of them unless `server.control_socket` is set, and the others are symbolic links to it. So a
//! command finds the master even if the config file is broken or gone.

use std::{
    env,
    fs::{self, DirBuilder},
    io,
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
    inherited_fds::InheritedFds,
    socket_file::{self, BindError, SocketFile},
    sys,
};

/// The listening socket, which only its owner may use.
pub struct ControlSocket {
    pub file: SocketFile,
    /// The well-known paths that may be symbolic links to this socket.
    links: Vec<PathBuf>,
}

/// A [`ControlSocket`], as saved in the upgrade state.
#[derive(Serialize, Deserialize)]
pub struct SavedControlSocket {
    socket: RawFd,
    path: PathBuf,
    links: Vec<PathBuf>,
}

impl ControlSocket {
    /// Returns the control socket for a config: `held` if it is at the right path, else a new one. Returns `None` if no
    /// path is configured and no runtime directory is writable.
    pub fn successor(
        held: Option<&Rc<Self>>,
        config_file: &Path,
        configured: Option<&Path>,
    ) -> Result<Option<Rc<Self>>> {
        let links = match held {
            // The directory is created again here, in case a /tmp cleaner has removed it.
            Some(held) if held.links.first().and_then(|link| link.parent()).is_none_or(create_private_dir) => {
                held.links.clone()
            }
            _ => runtime_dirs()
                .find(|dir| create_private_dir(dir))
                .inspect(|dir| remove_dead_links(dir))
                .map_or(Vec::new(), |dir| socket_paths(&dir, config_file)),
        };
        let Some(path) = &configured.map(with_real_parent).or(links.first().cloned()) else { return Ok(None) };
        if let Some(held) = held {
            if held.file.path == *path && held.file.is_in_place() {
                return Ok(Some(Rc::clone(held)));
            }
            held.unlink(path);
        }
        match SocketFile::bind(path, 0o600) {
            Ok(file) => Ok(Some(Self { file, links }.into())),
            Err(BindError::InUse) => bail!(
                "the control socket {} is in use by a running server; stop that, or set server.control_socket",
                path.display()
            ),
            Err(error) => bail!("server.control_socket: cannot listen on {}: {error}", path.display()),
        }
    }

    /// Links the well-known paths to this socket, except those that another running server uses.
    pub fn publish(&self) {
        for link in self.links.iter().filter(|link| **link != self.file.path && !self.is_target_of(link)) {
            if socket_file::is_stale(link).is_ok_and(|stale| stale) {
                _ = fs::remove_file(link);
            }
            _ = symlink(&self.file.path, link);
        }
    }

    fn is_target_of(&self, link: &Path) -> bool {
        fs::read_link(link).is_ok_and(|target| target == self.file.path)
    }

    fn unlink(&self, link: &Path) {
        if self.is_target_of(link) {
            _ = fs::remove_file(link);
        }
    }

    pub fn save<'a>(&'a self, fds: &mut InheritedFds<'a>) -> SavedControlSocket {
        SavedControlSocket { socket: fds.add(&self.file), path: self.file.path.clone(), links: self.links.clone() }
    }

    pub fn restore(SavedControlSocket { socket, path, links }: SavedControlSocket) -> io::Result<Self> {
        Ok(Self { file: SocketFile::adopt(sys::inherit(socket)?, path), links })
    }
}

impl Drop for ControlSocket {
    fn drop(&mut self) {
        self.links.iter().for_each(|link| self.unlink(link));
    }
}

/// Resolves the links in a path's directory, so that the path stays valid when a deploy swaps a `current` link.
fn with_real_parent(path: &Path) -> PathBuf {
    let resolve = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    resolve().unwrap_or_else(|| path.into())
}

/// Returns every path at which this user's server for `config_file` may be listening.
pub(super) fn candidates(config_file: &Path) -> impl Iterator<Item = PathBuf> {
    runtime_dirs().filter(|dir| is_private(dir)).flat_map(|dir| socket_paths(&dir, config_file))
}

/// Returns the runtime directories in order of preference. Only one depends on the environment, which sudo and cron
/// change.
fn runtime_dirs() -> impl Iterator<Item = PathBuf> {
    let uid = geteuid();
    let system = uid.is_root().then(|| PathBuf::from("/run"));
    let session = env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from).filter(|dir| dir.is_absolute());
    let parents = system.into_iter().chain(session).chain([format!("/run/user/{uid}").into()]);
    parents.map(|parent| parent.join("turnpike")).chain([format!("/tmp/turnpike-{uid}").into()])
}

fn create_private_dir(dir: &Path) -> bool {
    _ = DirBuilder::new().mode(0o700).create(dir);
    is_private(dir) && access(dir, AccessFlags::W_OK).is_ok()
}

/// Removes the dangling links that killed servers have left.
fn remove_dead_links(dir: &Path) {
    for path in fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path()) {
        if path.is_symlink() && matches!(path.try_exists(), Ok(false)) {
            _ = fs::remove_file(path);
        }
    }
}

/// Whether only this user can write in `dir`, so that nobody else can have put a socket there.
fn is_private(dir: &Path) -> bool {
    fs::symlink_metadata(dir)
        .is_ok_and(|dir| dir.is_dir() && dir.uid() == geteuid().as_raw() && dir.mode() & 0o022 == 0)
}

/// Returns the well-known paths in `dir`. One is derived from the config path as typed, and survives the swap of a
/// symbolic link in it. The other is derived from the real path, which all spellings share.
fn socket_paths(dir: &Path, config_file: &Path) -> Vec<PathBuf> {
    let spellings = [Some(config_file.to_owned()), config_file.canonicalize().ok()];
    let mut socket_paths: Vec<_> =
        spellings.iter().flatten().map(|path| dir.join(format!("{:016x}.sock", hash(path)))).collect();
    socket_paths.dedup();
    socket_paths
}

/// Hashes a path with XXH3, which, unlike the standard library's hash, is the same in every release.
fn hash(path: &Path) -> u64 {
    xxh3_64(path.as_os_str().as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_release_looks_for_the_socket_under_the_same_name() {
        assert_eq!(
            socket_paths("/run".as_ref(), "/nowhere/turnpike.toml".as_ref()),
            [Path::new("/run/defe325ca07b31dc.sock")]
        );
    }
}
