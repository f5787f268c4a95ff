//! Remembers the paths at which a search of `try_files` or of several roots has found no file.
//!
//! Such a miss comes before every hit on a later candidate. Asking the kernel would cost a system call each time, and a
//! trip to the offload pool on file systems that cache no missing names, such as tmpfs and NFS.

use std::hash::BuildHasher;

use hashlink::{LinkedHashMap, linked_hash_map::RawEntryMut};

use super::{Cache, Form, Found, Key, NEVER, OwnedKey};
use crate::{
    fs::{FileKind, Root},
    runtime::{Time, now, spawn},
};

/// Clients choose the paths, so both their number and their length are bounded.
const MAX_MISSES: usize = 16_384;
const MAX_PATH: usize = 512;

/// The misses, with the one that was least recently checked first.
pub(super) type Misses = LinkedHashMap<OwnedKey, Miss, foldhash::fast::RandomState>;

pub(super) struct Miss {
    is_directory: bool,
    /// When to check the path again in the background. `NEVER` while that check runs.
    due: Time,
    /// When `check_every` has passed since the last check.
    expires: Time,
}

impl Cache {
    /// Returns `Directory` or `Missing` if that was the answer for `path` at most `check_every` ago.
    pub fn recall_miss(&'static self, root: Root, path: &[u8]) -> Option<Found> {
        let (key, mut misses) = (Key { root, path, form: Form::Plain }, self.known_misses.borrow_mut());
        let hash = misses.hasher().hash_one(key);
        let RawEntryMut::Occupied(place) = misses.raw_entry_mut().from_hash(hash, |other| other.borrowed() == key)
        else {
            return None;
        };
        let miss = Some(place.into_mut()).filter(|miss| now() < miss.expires)?;
        if miss.due <= now() {
            miss.due = NEVER;
            let key = key.owned();
            spawn(async move {
                if let Ok(found) = self.find(key.borrowed()).await {
                    self.remember(key.root, &key.path, &found);
                }
            });
        }
        Some(if miss.is_directory { Found::Directory } else { Found::Missing })
    }

    /// Like `recall_miss`, but returns `None` if the kernel knows better without blocking.
    pub fn verify_miss(&'static self, root: Root, path: &[u8]) -> Option<Found> {
        let found = self.recall_miss(root, path)?;
        let kind = if matches!(found, Found::Directory) { FileKind::Directory } else { FileKind::Missing };
        root.stat_cached(path).is_none_or(|meta| meta.kind == kind).then_some(found)
    }

    /// Records the result of a lookup for `recall_miss`.
    pub fn remember(&self, root: Root, path: &[u8], found: &Found) {
        if self.limits.check_every.is_zero() || path.len() > MAX_PATH {
            return;
        }
        let (key, mut misses) = (Key { root, path, form: Form::Plain }.owned(), self.known_misses.borrow_mut());
        misses.remove(&key);
        if !matches!(found, Found::File(_)) {
            if misses.len() == MAX_MISSES {
                misses.pop_front();
            }
            let (due, expires) = (now() + (self.limits.check_every - self.lead()), now() + self.limits.check_every);
            misses.insert(key, Miss { is_directory: matches!(found, Found::Directory), due, expires });
        }
    }
}
