//! One version of a file, as the offload pool loads it: its bytes or its descriptor, with its hash and date.

use std::{
    io::{self, Read},
    path::PathBuf,
    sync::Arc,
    time::SystemTime,
};

use nix::fcntl::OFlag;
use xxhash_rust::xxh3::xxh3_128;

use super::{
    Extent, File, FileKind, FileMeta, PrivateFiles, Root,
    digest::Digest,
    file::{is_local, shrunk},
    hide::is_hidden_file,
};

/// A file up to this length is kept in memory. For longer ones `sendfile` is cheaper than a copy.
const MAX_IN_MEMORY: u64 = 64 << 10;
/// How many times a file is read if it keeps changing during the read.
const TRIES: usize = 3;

/// A file's content: its bytes in memory, or a range of the open file.
#[derive(Debug, Clone)]
pub enum Content {
    InMemory(Arc<[u8]>),
    Open(Extent),
}

impl Content {
    pub fn len(&self) -> u64 {
        match self {
            Self::InMemory(bytes) => bytes.len() as u64,
            Self::Open(extent) => extent.length,
        }
    }
}

/// One version of a file: its content, its validators and its metadata.
#[derive(Debug)]
pub struct FileVersion {
    pub content: Content,
    /// A hash that differs between versions with different content.
    pub hash: u128,
    /// The time of the last change in seconds since 1970, unless the file has a placeholder date.
    pub modified: Option<u64>,
    pub meta: FileMeta,
    /// Whether the content is sure to be the same for as long as the metadata is.
    pub is_settled: bool,
    /// Whether the kernel sees every change. It does not on a file system that other machines write to.
    pub is_local: bool,
}

/// The result of loading a path.
pub enum Loaded {
    File(FileVersion),
    /// The path still has the metadata that the caller knows.
    Unchanged,
    Directory,
    Missing,
}

/// Loads the file at `path`, unless its metadata equals `known`. A private or hidden file counts as missing. Blocks, so
/// it is for the offload pool.
pub fn load(root: Root, path: &[u8], private: &PrivateFiles, known: Option<FileMeta>) -> io::Result<Loaded> {
    let mut tries = 0;
    loop {
        // Opening a device can have side effects, and opening a FIFO waits for a writer. So check the type first.
        let seen = root.stat_blocking(path)?;
        match seen.kind {
            FileKind::File if !is_hidden_file(root, path, &seen, private) => {}
            FileKind::Directory => return Ok(Loaded::Directory),
            FileKind::File | FileKind::Missing => return Ok(Loaded::Missing),
        }
        // A file that seems unchanged is opened too: NFS looks its name up again only then (close-to-open, nfs(5)).
        let Some(file) = root.open(path, OFlag::O_RDONLY | OFlag::O_NONBLOCK | OFlag::O_NOCTTY)? else {
            return Ok(Loaded::Missing);
        };
        let (meta, file) = (FileMeta::current(&file)?, std::fs::File::from(file));
        if meta.kind != FileKind::File || !meta.is_same_file(&seen) && is_hidden_file(root, path, &meta, private) {
            return Ok(Loaded::Missing);
        }
        if Some(meta) == known {
            return Ok(Loaded::Unchanged);
        }
        tries += 1;
        match read(file, root.join(path), meta) {
            Ok((version, steady)) if steady || tries == TRIES => return Ok(Loaded::File(version)),
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => return Err(error),
            Err(_) if tries == TRIES => return Err(shrunk()),
            _ => {}
        }
    }
}

/// Reads or hashes the file. Also returns whether its metadata stayed the same meanwhile.
fn read(file: std::fs::File, path: PathBuf, meta: FileMeta) -> io::Result<(FileVersion, bool)> {
    let (is_local, is_settled) = (is_local(&file), meta.is_settled());
    let (content, hash, steady) = if meta.length <= MAX_IN_MEMORY {
        let mut bytes = Vec::with_capacity(meta.length as usize);
        (&file).take(meta.length).read_to_end(&mut bytes)?;
        let hash = xxh3_128(&bytes);
        (Content::InMemory(bytes.into()), hash, FileMeta::cached(&file)? == meta)
    } else {
        let digest = Digest::of(&file, &meta, is_local)?;
        let steady = FileMeta::cached(&file)? == meta;
        let file = File::with_expected_version(file, path, is_local, meta, is_settled, digest);
        (Content::Open(Extent { file, offset: 0, length: meta.length }), digest.identity(&meta, is_settled), steady)
    };
    // A date in the future is brought back to now.
    let modified = meta.date().map(|date| date.min(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()));
    let is_settled = steady && is_settled;
    Ok((FileVersion { content, hash, modified, meta, is_settled, is_local }, steady))
}
