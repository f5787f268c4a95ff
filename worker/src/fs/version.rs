//! One version of a file, as the pool loads it: its bytes or its descriptor, and its validators.

use std::{
    io::{self, Read},
    os::unix::fs::FileExt,
    sync::Arc,
    time::SystemTime,
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use nix::fcntl::OFlag;
use xxhash_rust::xxh3::Xxh3Default as Hasher;

use super::{Extent, File, Kind, Root, Stamp, file::is_local};
use crate::http::conditional::Validators;

/// A file up to this length is kept in memory. For longer ones `sendfile` is cheaper than a copy.
const MAX_HELD: u64 = 64 << 10;
/// Up to this length, an entity tag depends on the bytes alone.
const MAX_HASHED: u64 = 1 << 20;
/// The same for a file whose date says nothing.
const MAX_HASHED_UNDATED: u64 = 64 << 20;
/// How much of each end of a longer file is hashed.
const SAMPLE: u64 = 4 << 10;
/// How often a file is read that changes meanwhile.
const TRIES: usize = 3;

#[derive(Debug, Clone)]
pub enum Content {
    Held(Arc<[u8]>),
    Open(Extent),
}

impl Content {
    pub fn len(&self) -> u64 {
        match self {
            Self::Held(bytes) => bytes.len() as u64,
            Self::Open(extent) => extent.length,
        }
    }
}

#[derive(Debug)]
pub struct Version {
    pub content: Content,
    pub validators: Validators,
    pub(super) stamp: Stamp,
    /// Whether the path is sure to have this version for as long as it has this stamp.
    pub(super) is_settled: bool,
    /// Whether the kernel sees every change, as it does not on a file system that other machines write to.
    pub(super) is_local: bool,
}

pub(super) enum Loaded {
    File(Version),
    /// The path still has the stamp that the caller knows.
    Unchanged,
    Directory,
    Missing,
}

/// For the pool.
pub(super) fn load(root: Root, path: &[u8], known: Option<Stamp>) -> io::Result<Loaded> {
    let mut tries = 0;
    loop {
        // Opening a device can set it off, and opening a FIFO waits for a writer: so look first.
        match root.stamp(path)? {
            stamp if Some(stamp) == known => return Ok(Loaded::Unchanged),
            Stamp { kind: Kind::File, .. } => {}
            Stamp { kind: Kind::Directory, .. } => return Ok(Loaded::Directory),
            Stamp { kind: Kind::Missing, .. } => return Ok(Loaded::Missing),
        }
        let Some(file) = root.open(path, OFlag::O_RDONLY | OFlag::O_NONBLOCK | OFlag::O_NOCTTY)? else {
            return Ok(Loaded::Missing);
        };
        let (stamp, file) = (Stamp::of(&file)?, std::fs::File::from(file));
        if stamp.kind != Kind::File {
            return Ok(Loaded::Missing);
        }
        tries += 1;
        match read(file, stamp) {
            Ok((version, steady)) if steady || tries == TRIES => return Ok(Loaded::File(version)),
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof || tries == TRIES => return Err(error),
            _ => {}
        }
    }
}

/// Also tells whether the file kept its stamp meanwhile.
fn read(file: std::fs::File, stamp: Stamp) -> io::Result<(Version, bool)> {
    let (is_local, is_settled, modified) = (is_local(&file), stamp.is_settled(), date(&stamp));
    let mut hash = Hasher::new();
    let (content, steady) = if stamp.length <= MAX_HELD {
        let mut bytes = Vec::with_capacity(stamp.length as usize);
        (&file).take(stamp.length).read_to_end(&mut bytes)?;
        hash.update(&bytes);
        (Content::Held(bytes.into()), Stamp::cached(&file)? == stamp)
    } else {
        let ends = hash_ends(&file, stamp.length)?;
        if stamp.length <= if modified.is_some() { MAX_HASHED } else { MAX_HASHED_UNDATED } {
            hash_range(&mut hash, &file, 0, stamp.length)?;
        } else {
            let (seconds, nanoseconds) = if modified.is_some() { stamp.modified } else { stamp.changed };
            hash.update(&ends.to_le_bytes());
            hash.update(format!("{} {seconds} {nanoseconds}", stamp.length).as_bytes());
        }
        let steady = Stamp::cached(&file)? == stamp;
        let file = File::watched(file, is_local, stamp, ends);
        (Content::Open(Extent { file, offset: 0, length: stamp.length }), steady)
    };
    let tag = format!("\"{}\"", BASE64_URL_SAFE_NO_PAD.encode(&hash.digest128().to_le_bytes()[..12])).into();
    let is_settled = steady && is_settled;
    Ok((Version { content, validators: Validators { tag, modified }, stamp, is_settled, is_local }, steady))
}

/// Reproducible builds give all versions one date: the start of 1970 or 1980, or npm's day in 1985. Such a date
/// validates nothing. One in the future is brought back to now (RFC 9110 section 8.8.2.1).
fn date(stamp: &Stamp) -> Option<u64> {
    const EARLY_1980: u64 = 315_705_600;
    const NPM: u64 = 499_162_500;
    let seconds = u64::try_from(stamp.modified.0).ok().filter(|&seconds| seconds > EARLY_1980 && seconds != NPM)?;
    Some(seconds.min(SystemTime::UNIX_EPOCH.elapsed().ok()?.as_secs()))
}

/// Of the start and the end of the first `length` bytes.
pub(super) fn hash_ends(file: &std::fs::File, length: u64) -> io::Result<u128> {
    let mut hash = Hasher::new();
    hash_range(&mut hash, file, 0, SAMPLE)?;
    hash_range(&mut hash, file, length - SAMPLE, length)?;
    Ok(hash.digest128())
}

fn hash_range(hash: &mut Hasher, file: &std::fs::File, start: u64, end: u64) -> io::Result<()> {
    let mut block = vec![0; (end - start).min(MAX_HELD) as usize];
    for offset in (start..end).step_by(block.len()) {
        block.truncate((end - offset).min(MAX_HELD) as usize);
        file.read_exact_at(&mut block, offset)?;
        hash.update(&block);
    }
    Ok(())
}
