//! Decodes header blocks. Each name and value is checked once, and a table entry keeps the result.

use std::sync::LazyLock;

use super::{
    FIELD_OVERHEAD, TABLE_SIZE, huffman,
    table::{DynamicTable, Entry, FIRST_DYNAMIC, STATIC},
};
use crate::message::Name;

/// A larger scratch buffer is freed after its block.
const MAX_KEPT_SCRATCH: usize = 256;

/// The bytes of a token (RFC 9110 section 5.6.2) in lower case, as RFC 9113 section 8.2.1 asks.
static IN_NAME: [bool; 256] = byte_set!(|byte| matches!(byte,
    b'a'..=b'z' | b'0'..=b'9' | b'!' | b'#'..=b'\'' | b'*' | b'+' | b'-' | b'.' | b'^'..=b'`' | b'|' | b'~'));

static STATIC_ENTRIES: LazyLock<[Entry<Classes>; STATIC.len()]> = LazyLock::new(|| {
    STATIC.map(|(name, value)| {
        Entry::new(name.as_bytes(), value.as_bytes(), (NameClass::of(name.as_bytes()), ValueClass::Valid), false)
    })
});

/// The result of validating a field name: a regular name, a pseudo-field, or neither.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NameClass {
    Regular(Name),
    Authority,
    Method,
    Path,
    Scheme,
    Status,
    /// Neither a token in lower case nor a known pseudo-field.
    Invalid,
}

impl NameClass {
    fn of(name: &[u8]) -> Self {
        match name {
            b":authority" => Self::Authority,
            b":method" => Self::Method,
            b":path" => Self::Path,
            b":scheme" => Self::Scheme,
            b":status" => Self::Status,
            [_, ..] if name.iter().all(|&byte| IN_NAME[usize::from(byte)]) => Self::Regular(Name::of(name)),
            _ => Self::Invalid,
        }
    }
}

/// The result of validating a field value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ValueClass {
    Valid,
    /// The value starts or ends with white space.
    Padded,
    /// The value holds a control character other than a tab.
    Invalid,
}

impl ValueClass {
    fn of(value: &[u8]) -> Self {
        // The fold has no early exit, so that it is vectorised.
        if value.iter().fold(false, |found, &byte| found | (byte.is_ascii_control() & (byte != b'\t'))) {
            Self::Invalid
        } else if value.trim_ascii().len() < value.len() {
            Self::Padded
        } else {
            Self::Valid
        }
    }
}

type Classes = (NameClass, ValueClass);

/// One decoded field or pseudo-field.
#[derive(Debug, Clone, Copy)]
pub struct Header<'a> {
    pub name: &'a [u8],
    pub value: &'a [u8],
    pub name_class: NameClass,
    pub value_class: ValueClass,
}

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
            let size = integer(&mut block, 5).filter(|&size| size <= TABLE_SIZE).ok_or(DecodeError::Invalid)?;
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
            0x80.. => return Some((entry(&self.table, integer(block, 7)?)?.into(), false)),
            0x40.. => (6, true),
            0x20.. => return None,
            _ => (4, false),
        };
        let [name_scratch, value_scratch] = &mut self.scratch;
        let (name, name_class) = match integer(block, prefix_bits)? {
            0 => string(block, name_scratch).map(|name| (name, NameClass::of(name)))?,
            index => entry(&self.table, index).map(|entry| (entry.name_and_value().0, entry.meta.0))?,
        };
        let value = string(block, value_scratch)?;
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

/// Reads a prefixed integer (section 5.1). Four bytes after the prefix are enough for any valid length or index.
#[inline]
fn integer(block: &mut &[u8], prefix_bits: u32) -> Option<usize> {
    let mask = (1 << prefix_bits) - 1;
    let mut value = usize::from(*block.split_off_first()?) & mask;
    if value < mask {
        return Some(value);
    }
    for shift in [0, 7, 14, 21] {
        let byte = *block.split_off_first()?;
        value += usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

/// Reads a string literal, which may be Huffman-coded (section 5.2).
fn string<'a, 'b: 'a>(block: &mut &'b [u8], scratch: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    let is_huffman = *block.first()? >= 0x80;
    let length = integer(block, 7)?;
    let text = block.split_off(..length)?;
    if !is_huffman {
        return Some(text);
    }
    scratch.clear();
    huffman::decode(text, scratch)?;
    Some(scratch)
}
