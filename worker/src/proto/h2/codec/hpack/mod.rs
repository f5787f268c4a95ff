//! HPACK (RFC 7541), the compression of header blocks.

mod decoder;
mod encoder;
mod table;

pub use decoder::{DecodeError, Decoder};
pub use encoder::{Encoder, Indexing};

/// The size of both dynamic tables. It is the protocol's default, so it needs no setting.
pub const TABLE_SIZE: usize = 4096;

/// The bytes that each field adds to the size of a table or header list, beyond its name and value (section 4.1).
pub const FIELD_OVERHEAD: usize = 32;
