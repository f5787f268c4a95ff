//! Decodes header blocks. Each name and value is checked once, and a table entry keeps the result.

use std::sync::LazyLock;

use super::{
    FIELD_OVERHEAD, TABLE_SIZE,
    table::{DynamicTable, Entry, FIRST_DYNAMIC, STATIC},
};
use crate::proto::mux::{
    Header, NameClass, ValueClass,
    prefixed::{read_integer, read_string},
};

/// A larger scratch buffer is freed after its block.
const MAX_KEPT_SCRATCH: usize = 256;

static STATIC_ENTRIES: LazyLock<[Entry<Classes>; STATIC.len()]> = LazyLock::new(|| {
    STATIC.map(|(name, value)| {
        Entry::new(name.as_bytes(), value.as_bytes(), (NameClass::of(name.as_bytes()), ValueClass::Valid), false)
    })
});

type Classes = (NameClass, ValueClass);

impl<'a> From<&'a Entry<Classes>> for Header<'a> {
    fn from(entry: &'a Entry<Classes>) -> Self {
        let ((name, value), (name_class, value_class)) = (entry.name_and_value(), entry.meta);
        Self { name, value, name_class, value_class }
    }
}

/// Why a header block cannot be decoded. The dynamic table is then out of step with the peer's, so the connection must
/// end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DecodeError {
    Invalid,
    TooLarge,
}

/// The HPACK decoder of one connection, with its dynamic table.
#[derive(Default)]
pub struct Decoder {
    table: DynamicTable<Classes>,
    /// Holds the Huffman-coded name and value of the current field, once they are decoded.
    scratch: [Vec<u8>; 2],
}

impl Decoder {
    /// Passes each field of a whole block to `visit`, and returns the size of the header list. Stops as soon as that
    /// size passes `limit`, so the work is bounded however well the block compresses.
    pub fn decode(
        &mut self,
        mut block: &[u8],
        limit: usize,
        mut visit: impl FnMut(Header<'_>),
    ) -> Result<usize, DecodeError> {
        // Section 4.2: size updates come first.
        while let [0x20..0x40, ..] = block {
            let size = read_integer(&mut block, 5).filter(|&size| size <= TABLE_SIZE).ok_or(DecodeError::Invalid)?;
            self.table.set_max_size(size);
        }
        let mut size = 0;
        while !block.is_empty() {
            let (header, is_new_entry) = self.field(&mut block).ok_or(DecodeError::Invalid)?;
            size += header.name.len() + header.value.len() + FIELD_OVERHEAD;
            if size > limit {
                return Err(DecodeError::TooLarge);
            }
            visit(header);
            if is_new_entry {
                let entry = Entry::new(header.name, header.value, (header.name_class, header.value_class), false);
                self.table.insert(entry);
            }
        }
        for scratch in self.scratch.iter_mut().filter(|scratch| scratch.capacity() > MAX_KEPT_SCRATCH) {
            *scratch = Vec::new();
        }
        Ok(size)
    }

    /// Reads one field (section 6), and returns whether it goes into the dynamic table.
    #[inline]
    fn field<'a, 'b: 'a>(&'a mut self, block: &mut &'b [u8]) -> Option<(Header<'a>, bool)> {
        let (prefix_bits, is_new_entry) = match block.first()? {
            0x80.. => return Some((entry(&self.table, read_integer(block, 7)?)?.into(), false)),
            0x40.. => (6, true),
            0x20.. => return None,
            _ => (4, false),
        };
        let [name_scratch, value_scratch] = &mut self.scratch;
        let (name, name_class) = match read_integer(block, prefix_bits)? {
            0 => read_string(block, 7, name_scratch).map(|name| (name, NameClass::of(name)))?,
            index => entry(&self.table, index).map(|entry| (entry.name_and_value().0, entry.meta.0))?,
        };
        let value = read_string(block, 7, value_scratch)?;
        Some((Header { name, value, name_class, value_class: ValueClass::of(value) }, is_new_entry))
    }
}

#[inline]
fn entry(table: &DynamicTable<Classes>, index: usize) -> Option<&Entry<Classes>> {
    match index.checked_sub(FIRST_DYNAMIC) {
        Some(index) => table.entries().get(index),
        None => STATIC_ENTRIES.get(index.checked_sub(1)?),
    }
}
