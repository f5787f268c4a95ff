//! Decides which responses end with a copied tail, which keeps a writer from changing bytes that wait in the socket.
//!
//! A copy costs more than `sendfile`, so each file and each worker has a budget for copies.

use std::{ops::Range, time::Duration};

use super::{Cache, Entry};

/// The longest copied tail: four times the size that Linux lets a send buffer grow to by default.
const MAX_TAIL: u64 = 16 << 20;
/// A file gets 10 copies a second, and 20 in a burst. So the hits of a hot file stay with `sendfile`.
const COST_PER_RESPONSE: Duration = Duration::from_millis(100);
pub(super) const FILE_BURST: Duration = Duration::from_secs(2);
/// A worker copies 32 MiB a second, and 256 MiB in a burst.
const BYTES_PER_SECOND: u64 = 32 << 20;
pub(super) const WORKER_BURST: Duration = Duration::from_secs(8);

impl Cache {
    /// Returns the end of `part` that a response with `entry` should copy. The range is empty once a budget is spent.
    pub fn claim_tail(&self, entry: &Entry, part: &Range<u64>) -> Range<u64> {
        let length = (part.end - part.start).min(MAX_TAIL);
        let cost = || Duration::from_micros(length * 1_000_000 / BYTES_PER_SECOND);
        let is_granted = entry.tails.try_spend(COST_PER_RESPONSE) && self.tails.try_spend(cost());
        if is_granted { part.end - length..part.end } else { part.end..part.end }
    }
}
