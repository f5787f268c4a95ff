//! Encodes header blocks.

use std::{hash::BuildHasher, sync::LazyLock};

use foldhash::fast::FixedState;

use super::{
    TABLE_SIZE,
    table::{DynamicTable, Entry, FIRST_DYNAMIC, STATIC},
};
use crate::{
    message::{Field, Name},
    proto::mux::prefixed::{write_integer, write_string},
};

/// The encoder searches its table linearly, so it forgets all but the newest entries. The peer need not know.
const MAX_ENTRIES: usize = 32;
/// A field gets an entry only if it takes at most this fraction of the table.
const MAX_SHARE_OF_TABLE: usize = 4;

/// The static-table index of each `Name`, or zero if it has none.
static STATIC_INDEX: LazyLock<[u8; Name::Other as usize + 1]> = LazyLock::new(|| {
    let mut indices = [0; _];
    for (index, (name, _)) in (1..).zip(STATIC) {
        indices[Name::of(name.as_bytes()) as usize] = index;
    }
    indices
});

/// The static table's names that have no `Name` variant, with their indices.
static OTHER_STATIC_NAMES: LazyLock<Vec<(usize, &str)>> = LazyLock::new(|| {
    let names = (1..).zip(STATIC.map(|(name, _)| name));
    let mut others: Vec<_> = names.filter(|(_, name)| Name::of(name.as_bytes()) == Name::Other).collect();
    others.dedup_by_key(|(_, name)| *name);
    others
});

/// Whether a field may go into the dynamic table (RFC 7541 section 6.2).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Indexing {
    /// The field is indexed the second time that it is sent, so that values which never repeat evict nothing.
    Incremental,
    Without,
    /// The field is a secret, which later hops must not index either (section 7.1.3).
    Never,
}

/// The HPACK encoder of one connection, with its dynamic table.
#[derive(Default)]
pub struct Encoder {
    /// The dynamic table. Each entry stores its `fingerprint`.
    table: DynamicTable<u32>,
    /// Hashes of the fields that have been sent once, indexed by the hash's low bits.
    seen: [u16; 32],
    /// By a hash of the fingerprint: the position in the table at which the last search ended.
    hints: [u8; 32],
    /// The smallest size that the table has had since the last block, if it has changed.
    resized_to: Option<usize>,
}

impl Encoder {
    /// Follows the peer's SETTINGS_HEADER_TABLE_SIZE.
    pub fn limit_table(&mut self, size: usize) {
        let size = size.min(TABLE_SIZE);
        if size != self.table.max_size() {
            self.table.set_max_size(size);
            self.resized_to = Some(self.resized_to.map_or(size, |smallest| smallest.min(size)));
        }
    }

    /// Signals any change of the table's size (section 4.2). Call it at the start of each block.
    pub fn begin_block(&mut self, out: &mut Vec<u8>) {
        if let Some(smallest) = self.resized_to.take() {
            if smallest < self.table.max_size() {
                write_integer(out, 0x20, 5, smallest);
            }
            write_integer(out, 0x20, 5, self.table.max_size());
        }
    }

    pub fn status(&mut self, out: &mut Vec<u8>, code: u16) {
        match code {
            200 => out.push(0x88),
            code => self.pseudo_field(out, ":status", itoa::Buffer::new().format(code)),
        }
    }

    /// Writes a pseudo-field whose usual values are in the static table.
    pub fn pseudo_field(&mut self, out: &mut Vec<u8>, name: &str, value: &str) {
        if let Some(index) = STATIC[..14].iter().position(|entry| *entry == (name, value)) {
            return out.push(0x80 | (index as u8 + 1));
        }
        self.field(
            out,
            Field { known: Name::Other, name: name.as_bytes(), value: value.as_bytes() },
            Indexing::Without,
        );
    }

    /// Writes a field, with its name in lower case.
    pub fn field(&mut self, out: &mut Vec<u8>, field: Field<'_>, indexing: Indexing) {
        let fits = || (field.name.len() + field.value.len()) * MAX_SHARE_OF_TABLE <= self.table.max_size();
        match indexing {
            Indexing::Incremental if fits() => match self.find(field) {
                Some(index) => write_integer(out, 0x80, 7, index),
                None if self.has_seen(field) => self.add(out, field),
                None => literal(out, 0x00, 4, field),
            },
            Indexing::Incremental | Indexing::Without => literal(out, 0x00, 4, field),
            Indexing::Never => literal(out, 0x10, 4, field),
        }
    }

    /// Returns the field's index. It looks first where a field like it was found last, since responses repeat.
    #[inline]
    fn find(&mut self, field: Field<'_>) -> Option<usize> {
        let (fingerprint, entries) = (fingerprint(field), self.table.entries());
        let is_same = |entry: &Entry<u32>| {
            let (name, value) = entry.name_and_value();
            value == field.value && (field.known != Name::Other || field.is(name))
        };
        let is_match = |entry: &Entry<u32>| entry.meta == fingerprint && is_same(entry);
        let hint = &mut self.hints[(fingerprint.wrapping_mul(0x9e37_79b1) >> 27) as usize];
        if !entries.get(usize::from(*hint)).is_some_and(is_match) {
            *hint = entries.iter().position(is_match)? as u8;
        }
        Some(FIRST_DYNAMIC + usize::from(*hint))
    }

    /// Records the field, and returns whether it was seen recently. A hash collision only costs compression.
    fn has_seen(&mut self, field: Field<'_>) -> bool {
        let hash = FixedState::default().hash_one((fingerprint(field), field.value));
        let (slot, tag) = (hash as usize % self.seen.len(), (hash >> 48) as u16);
        std::mem::replace(&mut self.seen[slot], tag) == tag
    }

    #[inline(never)]
    fn add(&mut self, out: &mut Vec<u8>, field: Field<'_>) {
        literal(out, 0x40, 6, field);
        if self.table.entries().len() == MAX_ENTRIES {
            self.table.evict_oldest();
        }
        self.table.insert(Entry::new(field.name, field.value, fingerprint(field), true));
    }
}

/// Returns a key that tells most fields apart in one comparison. It includes the `Name`, so known names need no
/// comparison of their text.
fn fingerprint(Field { known, name, value }: Field<'_>) -> u32 {
    u32::from_le_bytes([known as u8, name.len() as u8, value.len() as u8, value.last().copied().unwrap_or_default()])
}

fn literal(out: &mut Vec<u8>, pattern: u8, prefix_bits: u32, field: Field<'_>) {
    let name_index = match field.known {
        Name::Other => OTHER_STATIC_NAMES.iter().find(|(_, name)| field.is(name)).map_or(0, |(index, _)| *index),
        known => STATIC_INDEX[known as usize].into(),
    };
    write_integer(out, pattern, prefix_bits, name_index);
    if name_index == 0 {
        write_integer(out, 0x00, 7, field.name.len());
        out.extend(field.name.iter().map(u8::to_ascii_lowercase));
    }
    write_string(out, field.value);
}
