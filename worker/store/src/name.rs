//! Derives the names of the store's files.
//!
//! Clients choose URLs and fields, so the hash is cryptographic. A reader still compares the key in the file.

use aws_lc_rs::digest::{SHA256, digest};
use ipc::cache::FileName;

/// Returns the name of a key's primary variant.
pub fn primary(url: &str, key: &[u8]) -> FileName {
    FileName { url: self::url(url), key: hash(key), variant: 0 }
}

/// Returns the name of the variant of the same key that `selection` picks.
pub fn variant(primary: FileName, selection: &[u8]) -> FileName {
    FileName { variant: hash(selection).max(1), ..primary }
}

/// Returns the part that the names of all files of a URL share.
pub fn url(url: &str) -> u64 {
    hash(url.as_bytes())
}

/// Returns the first eight bytes of SHA-256, big-endian.
fn hash(bytes: &[u8]) -> u64 {
    digest(&SHA256, bytes).as_ref()[..8].iter().fold(0, |hash, &byte| hash << 8 | u64::from(byte))
}
