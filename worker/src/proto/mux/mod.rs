//! What the codecs of the multiplexed protocols, HTTP/2 and HTTP/3, share. None of it does I/O.

mod budget;
mod head;
mod header;
pub mod huffman;
pub mod prefixed;
mod priority;

pub use budget::Budget;
pub use head::{CONNECTION_SPECIFIC, HeadBuilder, RequestDefect};
pub use header::{Header, NameClass, ValueClass};
pub use priority::Priority;
