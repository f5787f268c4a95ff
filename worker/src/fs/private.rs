//! The server's own files: its config, keys, password files, logs and pid file. No client gets them.
//!
//! A file is recognized in two ways. Its device and inode find it under any name. Its name and directory find a
//! replacement that was renamed into place, rotated logs and backups.

use std::{
    cell::LazyCell,
    collections::VecDeque,
    fs::{File, Metadata},
    io,
    os::{
        fd::OwnedFd,
        unix::{ffi::OsStrExt, fs::MetadataExt},
    },
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant, SystemTime},
};

use conf::IncludePatterns;
use foldhash::{HashMap, HashSet};
use nix::{
    fcntl::{OFlag, open},
    sys::stat::Mode,
};

use super::{
    FileKind, FileMeta,
    backup::{is_copy_of, words},
    file::is_local,
};

/// Up to this many paths are looked up again for every file that is loaded. Each further path adds `PAUSE_PER_PATH`
/// between two rounds of lookups.
const ALWAYS_REFRESHED: usize = 16;
const PAUSE_PER_PATH: Duration = Duration::from_micros(200);
/// How many inodes are remembered beyond one for each path.
const MAX_REPLACED: usize = 4096;

/// A device and an inode.
type Identity = (u64, u64);

/// The set of private files. The master builds it with its privileges, and each worker keeps its own copy up to date.
pub struct PrivateFiles {
    paths: Vec<PrivatePath>,
    /// Indices into `paths`, by the first word of the file's name, which a copy shares.
    by_word: HashMap<Vec<u8>, Vec<usize>>,
    includes: IncludePatterns,
    /// The directories in which everything is private.
    directories: Vec<PrivatePath>,
    inodes: Mutex<Inodes>,
}

/// The path of one private file or directory.
struct PrivatePath {
    path: PathBuf,
    /// The path's device, if its file system may wait for a server. The path is then looked up only for files on that
    /// device, so that a log on a stalled mount does not stall the files of a site.
    remote_device: Option<u64>,
}

/// The inodes that private files have, or had before they were replaced.
#[derive(Default)]
struct Inodes {
    known: HashMap<Identity, Inode>,
    /// The keys of `known`, oldest first.
    order: VecDeque<Identity>,
    /// When each device's paths may next be looked up.
    due: HashMap<u64, Instant>,
}

/// The record of a private file's inode, which tells it from a later file that reuses the inode number.
#[derive(Clone, Copy)]
struct Inode {
    /// The birth time, which tells the file from a later one that reuses its inode number. Not every file system has
    /// it.
    birth_time: Option<SystemTime>,
    /// The index of the path that led to the inode. `None` for an open log, whose inode number cannot be reused.
    path: Option<usize>,
}

impl PrivateFiles {
    /// Looks up the inodes of `paths`. This blocks, so only `prepare` calls it.
    pub fn new(paths: HashSet<PathBuf>, directories: Vec<PathBuf>, includes: IncludePatterns) -> Self {
        let paths: Vec<_> = paths.into_iter().map(PrivatePath::new).collect();
        let directories = directories.into_iter().map(PrivatePath::new).collect();

        let mut by_word = HashMap::<_, Vec<_>>::default();
        for (index, private) in paths.iter().enumerate() {
            by_word.entry(first_word(&private.path)).or_default().push(index);
        }
        let files = Self { paths, by_word, includes, directories, inodes: Mutex::default() };
        (0..files.paths.len()).for_each(|index| files.look_up(index));
        files
    }

    /// Adds the logs that the master has opened, which need not have existed at load. A worker calls it as it starts.
    pub fn add_logs(&self, logs: &[OwnedFd]) {
        for meta in logs.iter().filter_map(|log| FileMeta::cached(log).ok()).filter(|meta| meta.kind == FileKind::File)
        {
            let birth_time = self.inodes().known.get(&meta.identity).and_then(|inode| inode.birth_time);
            self.add(meta.identity, Inode { birth_time, path: None });
        }
    }

    /// Learns the inodes of files that have been replaced, ahead of `has_inode` for a file on `device`. Blocks, so it
    /// is for the offload pool.
    pub(super) fn refresh(&self, device: u64) {
        if let Some(extra @ 1..) = self.paths.len().checked_sub(ALWAYS_REFRESHED) {
            let (mut inodes, now) = (self.inodes(), Instant::now());
            if inodes.due.get(&device).is_some_and(|&due| now < due) {
                return;
            }
            inodes.due.insert(device, now + PAUSE_PER_PATH * extra as u32);
        }
        (0..self.paths.len())
            .filter(|&index| self.paths[index].may_be_on(device))
            .for_each(|index| self.look_up(index));
    }

    /// Whether `file`, which has `identity`, is a private file or once was. Blocks, so it is for the offload pool.
    pub(super) fn has_inode(&self, file: &Path, identity: Identity) -> bool {
        let Some(inode) = self.inodes().known.get(&identity).copied() else { return false };
        let metadata_of = |path: &Path| path.metadata().ok().filter(|found| identity_of(found) == identity);
        match (inode.birth_time, inode.path) {
            (Some(birth_time), _) => {
                metadata_of(file).is_none_or(|found| !found.created().is_ok_and(|other| other != birth_time))
            }
            // Without a birth time, the inode number may have been reused. So it counts as private only until its path
            // is known to be missing or to have another inode.
            (None, Some(index)) => match self.paths[index].path.metadata() {
                Ok(found) => identity_of(&found) == identity,
                Err(error) => error.kind() != io::ErrorKind::NotFound,
            },
            (None, None) => true,
        }
    }

    /// Whether `file` is an include, is in a private directory, or lies in a private file's directory under its name or
    /// that of a copy. Blocks, so it is for the offload pool.
    pub(super) fn has_name(&self, file: &Path, device: u64) -> bool {
        if self.includes.matches(file) || self.is_in_private_directory(file, device) {
            return true;
        }
        let Some(indices) = self.by_word.get(&first_word(file)) else { return false };
        let directory_of = |path: &Path| Some(identity_of(&path.parent()?.metadata().ok()?));
        let directory = LazyCell::new(|| directory_of(file));
        indices.iter().map(|&index| &self.paths[index]).any(|private| {
            private.may_be_on(device)
                && is_copy_of(name(file), name(&private.path))
                && directory_of(&private.path).is_some_and(|other| Some(other) == *directory)
        })
    }

    fn is_in_private_directory(&self, file: &Path, device: u64) -> bool {
        let near = self.directories.iter().filter(|dir| dir.may_be_on(device)).map(|dir| &dir.path);
        // A directory that this user cannot enter needs no more protection, which spares resolving the file's path.
        let open = near.filter(|dir| dir.join(".").exists());
        let real = LazyCell::new(|| file.canonicalize());
        open.filter_map(|dir| dir.canonicalize().ok()).any(|dir| real.as_ref().is_ok_and(|real| real.starts_with(dir)))
    }

    fn look_up(&self, index: usize) {
        if let Some(found) = self.paths[index].path.metadata().ok().filter(Metadata::is_file) {
            self.add(identity_of(&found), Inode { birth_time: found.created().ok(), path: Some(index) });
        }
    }

    fn add(&self, identity: Identity, inode: Inode) {
        let mut inodes = self.inodes();
        if inodes.known.insert(identity, inode).is_none() {
            inodes.order.push_back(identity);
        }
        if inodes.order.len() > self.paths.len() + MAX_REPLACED
            && let Some(oldest) = inodes.order.pop_front()
        {
            inodes.known.remove(&oldest);
        }
    }

    fn inodes(&self) -> MutexGuard<'_, Inodes> {
        self.inodes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl PrivatePath {
    fn new(path: PathBuf) -> Self {
        // A log or pid file may not exist yet.
        let open = |path: &Path| open(path, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty()).ok().map(File::from);
        let remote = path.ancestors().find_map(open).filter(|file| !is_local(file));
        Self { remote_device: remote.and_then(|file| file.metadata().ok()).map(|found| found.dev()), path }
    }

    fn may_be_on(&self, device: u64) -> bool {
        self.remote_device.is_none_or(|remote| remote == device)
    }
}

fn identity_of(metadata: &Metadata) -> Identity {
    (metadata.dev(), metadata.ino())
}

fn name(path: &Path) -> &[u8] {
    path.file_name().unwrap_or_default().as_bytes()
}

fn first_word(path: &Path) -> Vec<u8> {
    words(name(path)).next().unwrap_or_default().to_ascii_lowercase()
}
