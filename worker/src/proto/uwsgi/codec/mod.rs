//! The uwsgi wire format: one packet of variables before the request's body, and a head in text before the response's.

mod head;
mod packet;
#[cfg(test)]
mod tests;

pub use head::parse_head;
pub use packet::{block_size, write_request};
