//! A bounded list of cache entries, which evicts the one that was least recently revalidated.

use std::{hash::BuildHasher, rc::Rc};

use hashlink::{LinkedHashMap, linked_hash_map::RawEntryMut};

use super::{Entry, Key, OwnedKey};
use crate::runtime::yield_now;

const DROPS_PER_TURN: usize = 1024;

/// A bounded LRU list of cache entries. An entry moves to the back when it is revalidated, which happens regularly
/// while it is in use. So a hit writes nothing.
pub(super) struct Lru {
    entries: LinkedHashMap<OwnedKey, (Rc<Entry>, u64), foldhash::fast::RandomState>,
    used: u64,
    room: u64,
}

impl Lru {
    pub(super) fn new(room: u64) -> Self {
        Self { entries: LinkedHashMap::default(), used: 0, room }
    }

    pub(super) fn get(&self, key: Key<&[u8]>) -> Option<&Rc<Entry>> {
        let hash = self.entries.hasher().hash_one(key);
        self.entries.raw_entry().from_hash(hash, |other| other.borrowed() == key).map(|(_, (entry, _))| entry)
    }

    /// Inserts an entry, and evicts from the front to make room. The key must be new.
    pub(super) fn put(&mut self, key: OwnedKey, entry: Rc<Entry>, cost: u64) {
        if cost <= self.room {
            while self.used + cost > self.room && self.drop_front_if(|_| true) {}
            self.entries.insert(key, (entry, cost));
            self.used += cost;
        }
    }

    pub(super) fn move_to_back(&mut self, key: Key<&[u8]>) {
        if let RawEntryMut::Occupied(mut place) = self.place(key) {
            place.to_back();
        }
    }

    pub(super) fn remove(&mut self, key: Key<&[u8]>) {
        if let RawEntryMut::Occupied(place) = self.place(key) {
            self.used -= place.remove().1;
        }
    }

    /// Evicts the front entry if `should` says so. Returns whether it did.
    pub(super) fn drop_front_if(&mut self, should: impl FnOnce(&Entry) -> bool) -> bool {
        let drops = self.entries.front().is_some_and(|(_, (entry, _))| should(entry));
        if drops && let Some((_, (_, cost))) = self.entries.pop_front() {
            self.used -= cost;
        }
        drops
    }

    pub(super) fn used(&self) -> u64 {
        self.used
    }

    /// Drops the entries over several turns of the loop, since there may be many.
    pub(super) async fn drop_gradually(mut self) {
        while (0..DROPS_PER_TURN).all(|_| self.drop_front_if(|_| true)) {
            yield_now().await;
        }
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    fn place(&mut self, key: Key<&[u8]>) -> RawEntryMut<'_, OwnedKey, (Rc<Entry>, u64), foldhash::fast::RandomState> {
        let hash = self.entries.hasher().hash_one(key);
        self.entries.raw_entry_mut().from_hash(hash, |other| other.borrowed() == key)
    }
}
