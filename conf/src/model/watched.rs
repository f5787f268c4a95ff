//! The files whose contents are part of a rule, and change while the server runs.
//!
//! These are the only mutable parts of a `Config`. The loader leaves them empty; the master fills them before it forks,
//! and sends each change to the workers.

use std::{
    mem,
    net::IpAddr,
    path::PathBuf,
    sync::{
        Arc, PoisonError, RwLock,
        atomic::{AtomicBool, Ordering},
    },
};

use super::{FileRef, NetworkSet};

/// The network files and flag files of a config. All rules that name one file share its entry.
#[derive(Debug, Default)]
pub struct WatchedFiles {
    /// The `{ file = … }` entries of `allow` and `deny`.
    pub networks: Vec<Arc<NetworkFile>>,
    /// The files of `exists`.
    pub flags: Vec<Arc<FlagFile>>,
}

/// Whether a list admits its networks or refuses them. This decides what is safe while its file is unreadable.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ListKind {
    /// A list of `allow`.
    Allow,
    /// A list of `deny`.
    Deny,
}

/// A file with one network a line.
#[derive(Debug)]
pub struct NetworkFile {
    /// The file, and the first setting that names it.
    pub file: FileRef,
    /// How the file is used.
    pub kind: ListKind,
    networks: RwLock<Arc<NetworkSet>>,
}

impl NetworkFile {
    /// Returns the networks that are in force.
    pub fn networks(&self) -> Arc<NetworkSet> {
        self.networks.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Puts new networks in force, and returns the old ones.
    pub fn replace(&self, networks: Arc<NetworkSet>) -> Arc<NetworkSet> {
        mem::replace(&mut self.networks.write().unwrap_or_else(PoisonError::into_inner), networks)
    }

    pub(super) fn contains(&self, address: IpAddr) -> bool {
        self.networks.read().unwrap_or_else(PoisonError::into_inner).contains(address)
    }
}

/// A file of which only the existence matters.
#[derive(Debug)]
pub struct FlagFile {
    /// The absolute path.
    pub path: PathBuf,
    exists: AtomicBool,
}

impl FlagFile {
    /// Whether the file existed when the master last looked.
    pub fn exists(&self) -> bool {
        self.exists.load(Ordering::Relaxed)
    }

    /// Records whether the file exists.
    pub fn set_exists(&self, exists: bool) {
        self.exists.store(exists, Ordering::Relaxed);
    }
}

impl WatchedFiles {
    /// Returns the entry of a network file, and adds it if it is new.
    pub(crate) fn network_file(&mut self, file: FileRef, kind: ListKind) -> Arc<NetworkFile> {
        let known = self.networks.iter().find(|known| known.kind == kind && known.file.path == file.path).cloned();
        known.unwrap_or_else(|| {
            self.networks.push_mut(Arc::new(NetworkFile { file, kind, networks: RwLock::default() })).clone()
        })
    }

    /// Returns the entry of a flag file, and adds it if it is new.
    pub(crate) fn flag_file(&mut self, path: PathBuf) -> Arc<FlagFile> {
        let known = self.flags.iter().find(|known| known.path == path).cloned();
        known.unwrap_or_else(|| self.flags.push_mut(Arc::new(FlagFile { path, exists: false.into() })).clone())
    }
}
