//! Hashes of a file that is too long to keep in memory. For the pool.

use std::{fs::File, io, ops::Range, os::unix::fs::FileExt};

use xxhash_rust::xxh3::{Xxh3Default as Hasher, xxh3_128};

use super::Stamp;

/// Up to this length, all of a file's bytes are hashed.
const MAX_HASHED: u64 = 1 << 20;
/// The same for a file whose date says nothing.
const MAX_HASHED_UNDATED: u64 = 64 << 20;
/// How much of each end is hashed of any file.
const SAMPLE: u64 = 4 << 10;
const BLOCK: usize = 64 << 10;

/// What is known of one version's bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Digest {
    pub(super) ends: u128,
    whole: Option<u128>,
}

impl Digest {
    /// Of as many bytes as `stamp` has.
    pub(super) fn of(file: &File, stamp: &Stamp) -> io::Result<Self> {
        let most = if stamp.date().is_some() { MAX_HASHED } else { MAX_HASHED_UNDATED };
        let whole = (stamp.length <= most).then(|| hash(file, std::iter::once(0..stamp.length))).transpose()?;
        Ok(Self { ends: hash_ends(file, stamp.length)?, whole })
    }

    /// What the entity tag is made of. Where not all bytes were hashed, a time has to speak for the rest.
    pub(super) fn identity(&self, stamp: &Stamp) -> u128 {
        self.whole.unwrap_or_else(|| {
            let (seconds, nanoseconds) = if stamp.date().is_some() { stamp.modified } else { stamp.changed };
            let rest = format!("{} {seconds} {nanoseconds}", stamp.length);
            xxh3_128(&[&self.ends.to_le_bytes(), rest.as_bytes()].concat())
        })
    }
}

/// Of the start and the end of the first `length` bytes.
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
