//! QPACK (RFC 9204) with no dynamic table. Each field section then stands alone, so none can block a stream, and a
//! connection keeps no state for it.

use std::sync::LazyLock;

use super::static_table::STATIC;
use crate::{
    message::{Field, Name},
    proto::mux::{
        Header, NameClass, ValueClass,
        prefixed::{read_integer, read_string, write_integer, write_string},
    },
};

/// The start of each section that we write: Required Insert Count and Base are zero (section 4.5.1).
pub const PREFIX: [u8; 2] = [0, 0];

/// The index of `:status: 200`.
const STATUS_200: usize = 25;

static STATIC_HEADERS: LazyLock<[Header<'static>; STATIC.len()]> = LazyLock::new(|| {
    STATIC.map(|(name, value)| Header {
        name: name.as_bytes(),
        value: value.as_bytes(),
        name_class: NameClass::of(name.as_bytes()),
        value_class: ValueClass::Valid,
    })
});

/// A static-table index for each `Name` that has one.
static STATIC_INDEX: LazyLock<[Option<u8>; Name::Other as usize + 1]> = LazyLock::new(|| {
    let mut indices = [None; _];
    for (index, (name, _)) in (0..).zip(STATIC) {
        indices[Name::of(name.as_bytes()) as usize].get_or_insert(index);
    }
    indices[Name::Other as usize] = None;
    indices
});

/// Passes each field of a section to `visit`. Returns `None` if the section is invalid, or refers to the dynamic table.
pub fn decode(mut section: &[u8], mut visit: impl FnMut(Header<'_>)) -> Option<()> {
    let section = &mut section;
    let required_insert_count = read_integer(section, 8)?;
    let has_negative_base = section.first()? & 0x80 != 0;
    read_integer(section, 7).filter(|_| required_insert_count == 0 && !has_negative_base)?;

    let (table, mut name_scratch, mut value_scratch) = (&*STATIC_HEADERS, Vec::new(), Vec::new());
    while let Some(first) = section.first() {
        let (name, name_class) = match first {
            // An indexed field line (section 4.5.2).
            0xc0.. => {
                visit(*table.get(read_integer(section, 6)?)?);
                continue;
            }
            // A literal with a name reference (section 4.5.4).
            0x50..0x60 | 0x70..0x80 => table.get(read_integer(section, 4)?).map(|it| (it.name, it.name_class))?,
            // A literal with a literal name (section 4.5.6).
            0x20..0x40 => read_string(section, 3, &mut name_scratch).map(|name| (name, NameClass::of(name)))?,
            _ => return None,
        };
        let value = read_string(section, 7, &mut value_scratch)?;
        visit(Header { name, value, name_class, value_class: ValueClass::of(value) });
    }
    Some(())
}

pub fn encode_status(out: &mut Vec<u8>, code: u16) {
    if code == 200 {
        return write_integer(out, 0xc0, 6, STATUS_200);
    }
    write_integer(out, 0x50, 4, STATUS_200);
    write_string(out, itoa::Buffer::new().format(code).as_bytes());
}

/// Writes a field, with its name in lower case. A cookie is marked so that no later hop indexes it (section 7.1.3).
pub fn encode_field(out: &mut Vec<u8>, Field { known, name, value }: Field<'_>) {
    match STATIC_INDEX[known as usize] {
        Some(index) => write_integer(out, if known == Name::SetCookie { 0x70 } else { 0x50 }, 4, index.into()),
        None => {
            write_integer(out, 0x20, 3, name.len());
            out.extend(name.iter().map(u8::to_ascii_lowercase));
        }
    }
    write_string(out, value);
}
