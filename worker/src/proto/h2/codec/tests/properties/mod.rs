//! Properties that hold for any input. The seeded tests and the fuzzer both check them.

pub mod blocks;
pub mod conversation;
pub mod endpoint;
mod ledger;
pub mod wire;

use crate::proto::h2::frame::{self, Frame};

/// The whole frames at the start of `wire`, each with its bytes, up to the first that is not valid.
pub fn frames(mut wire: &[u8]) -> impl Iterator<Item = (Frame<'_>, &[u8])> {
    std::iter::from_fn(move || {
        let (frame, length) = frame::parse(wire).ok()??;
        Some((frame, wire.split_off(..length)?))
    })
}
