//! Hashes of a file that is too long to keep in memory. Blocks, so it is for the offload pool.

use std::{fs::File, io, ops::Range, os::unix::fs::FileExt, time::SystemTime};

use xxhash_rust::xxh3::{Xxh3Default as Hasher, xxh3_128};

use super::FileMeta;

/// Up to this length, all of a file's bytes are hashed. Its first request waits for that.
const MAX_HASHED: u64 = 16 << 20;
/// The limit on a network file system, where reads are slow and all machines see the same inode and change time.
const MAX_HASHED_REMOTE: u64 = 1 << 20;
/// The limit for a file with a placeholder date, for which the hash is the only validator.
const MAX_HASHED_UNDATED: u64 = 64 << 20;
/// How many bytes at each end of a file are always hashed.
const SAMPLE: u64 = 4 << 10;
const BLOCK: usize = 64 << 10;

/// The hashes of one version of a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Digest {
    pub(super) ends: u128,
    whole: Option<u128>,
}

impl Digest {
    /// Hashes `file`, up to the length in `meta`.
    pub(super) fn of(file: &File, meta: &FileMeta, is_local: bool) -> io::Result<Self> {
        let is_whole = hashed_length(meta, is_local) == meta.length;
        let whole = is_whole.then(|| hash(file, std::iter::once(0..meta.length))).transpose()?;
        Ok(Self { ends: hash_ends(file, meta.length)?, whole })
    }

    /// Whether the digest covers every byte of the file.
    pub(super) fn is_whole(&self) -> bool {
        self.whole.is_some()
    }

    /// Returns a hash that differs whenever the content does, as a strong ETag needs. The inode and its change time
    /// stand in for bytes that were not hashed. The other times are of no use, since any program can set them.
    pub(super) fn identity(&self, meta: &FileMeta, is_settled: bool) -> u128 {
        self.whole.unwrap_or_else(|| {
            // Another write in the same second would leave the same metadata, so such a hash holds for one load only.
            let nonce =
                if meta.has_whole_seconds() && !is_settled { SystemTime::now() } else { SystemTime::UNIX_EPOCH };
            let nonce = nonce.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos();
            let (length, inode, (seconds, nanoseconds)) = (meta.length, meta.identity.1, meta.changed);
            let rest = format!("{length} {inode} {} {seconds} {nanoseconds} {nonce}", meta.modified.0);
            xxh3_128(&[&self.ends.to_le_bytes(), rest.as_bytes()].concat())
        })
    }
}

/// Returns how many bytes of a file its digest covers.
pub fn hashed_length(meta: &FileMeta, is_local: bool) -> u64 {
    let max = match meta.date() {
        None => MAX_HASHED_UNDATED,
        Some(_) if is_local => MAX_HASHED,
        Some(_) => MAX_HASHED_REMOTE,
    };
    if meta.length <= max { meta.length } else { 2 * SAMPLE }
}

/// Hashes the start and the end of the first `length` bytes.
pub(super) fn hash_ends(file: &File, length: u64) -> io::Result<u128> {
    hash(file, [0..SAMPLE.min(length), length.saturating_sub(SAMPLE)..length])
}

fn hash(file: &File, parts: impl IntoIterator<Item = Range<u64>>) -> io::Result<u128> {
    let (mut hash, mut block) = (Hasher::new(), vec![0; BLOCK]);
    for part in parts {
        for offset in part.clone().step_by(BLOCK) {
            let block = &mut block[..(part.end - offset).min(BLOCK as u64) as usize];
            file.read_exact_at(block, offset)?;
            hash.update(block);
        }
    }
    Ok(hash.digest128())
}
