//! HPACK (RFC 7541), the compression of header blocks.

mod decoder;
mod encoder;
pub mod huffman;
mod table;

pub use decoder::{DecodeError, Decoder, Header, NameClass, ValueClass};
pub use encoder::{Encoder, Indexing};

/// The size of both dynamic tables. It is the protocol's default, so it needs no setting.
pub const TABLE_SIZE: usize = 4096;

/// What a field counts for beyond its name and value, in a table and in a header list (section 4.1).
pub const FIELD_OVERHEAD: usize = 32;
