//! The entries that a worker keeps in memory, so that a hot hit needs no disk, no message and no cryptographic hash.
//!
//! A response gets here at its first hit, and not when it is stored. So a flood of misses takes no memory.

use std::{mem, rc::Rc};

use foldhash::{HashMap, fast::RandomState};
use hashlink::LinkedHashMap;
use ipc::cache::FileName;

use super::entry::Entry;
use crate::{
    fs::Content,
    runtime::{spawn, yield_now},
};

/// The limit on the total cost of the entries.
const MAX_BYTES: u64 = 64 << 20;
/// The approximate size of an entry, apart from its key, fields and body.
const OVERHEAD: u64 = 1024;
const DROPS_PER_TURN: usize = 1024;

/// Separates a key from the selection that follows it in the lookup key of a secondary variant.
pub const BEFORE_SELECTION: u8 = 0;

/// A bounded LRU of entries. An entry moves to the back when its use is reported, so most hits write nothing.
pub struct Memory {
    by_key: HashMap<Rc<[u8]>, Rc<Entry>>,
    /// The lookup key and cost of each entry, the least recently used first.
    by_name: LinkedHashMap<FileName, (Rc<[u8]>, u64), RandomState>,
    used: u64,
    /// What an open file counts for, so that the limit on bytes also bounds the descriptors.
    descriptor_cost: u64,
}

impl Memory {
    pub fn new(max_descriptors: u64) -> Self {
        let descriptor_cost = MAX_BYTES / max_descriptors.max(1);
        Self { by_key: HashMap::default(), by_name: LinkedHashMap::default(), used: 0, descriptor_cost }
    }

    #[inline]
    pub fn get(&self, key: &[u8]) -> Option<&Rc<Entry>> {
        self.by_key.get(key)
    }

    pub fn insert(&mut self, key: Rc<[u8]>, entry: Rc<Entry>) {
        let (name, head) = (entry.name, &entry.head);
        self.remove(name);
        let body = match &entry.content {
            Content::InMemory(bytes) => bytes.len() as u64,
            Content::Open(_) => self.descriptor_cost,
        };
        let cost = OVERHEAD + body + (key.len() + head.selection.len() + head.response.fields.as_lines().len()) as u64;
        self.by_name.insert(name, (Rc::clone(&key), 0));
        self.by_key.insert(key, entry);
        self.charge(name, cost);
    }

    /// Adds to an entry's cost, and evicts to make room.
    pub fn charge(&mut self, name: FileName, more: u64) {
        if let Some((_, cost)) = self.by_name.to_back(&name) {
            *cost += more;
            self.used += more;
        }
        while self.used > MAX_BYTES && self.evict() {}
    }

    pub fn move_to_back(&mut self, name: FileName) {
        self.by_name.to_back(&name);
    }

    pub fn remove(&mut self, name: FileName) {
        if let Some((key, cost)) = self.by_name.remove(&name) {
            self.by_key.remove(&key);
            self.used -= cost;
        }
    }

    /// Drops the entries that hold a descriptor.
    pub fn close_files(&mut self) {
        let open = self.by_key.values().filter(|entry| matches!(entry.content, Content::Open(_)));
        let names: Vec<_> = open.map(|entry| entry.name).collect();
        names.into_iter().for_each(|name| self.remove(name));
    }

    /// Forgets all entries. Their memory is freed over several turns of the loop, since there may be many.
    pub fn clear(&mut self) {
        let empty = Self { descriptor_cost: self.descriptor_cost, ..Self::new(1) };
        let mut old = mem::replace(self, empty);
        spawn(async move {
            while (0..DROPS_PER_TURN).all(|_| old.evict()) {
                yield_now().await;
            }
        });
    }

    fn evict(&mut self) -> bool {
        let oldest = self.by_name.front().map(|(&name, _)| name);
        oldest.map(|name| self.remove(name)).is_some()
    }
}
