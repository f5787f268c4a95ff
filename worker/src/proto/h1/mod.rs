//! HTTP/1.0 and HTTP/1.1.

mod body;
mod codec;

pub use body::{H1Sink, H1Source};
pub use codec::*;
