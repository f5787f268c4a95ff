//! Remembers which bytes of an open file are in the page cache, so that the event loop can send them without blocking.

use std::{ops::Range, time::Duration};

use crate::runtime::{self, Time};

/// How long bytes that were just read are taken to stay in memory. The kernel evicts the pages that were used last
/// only after all others.
const STAYS_WARM: Duration = Duration::from_secs(2);

/// A range of a file that is in the page cache, and so can be read without blocking.
#[derive(Debug, Clone, Default)]
pub(super) struct WarmRange {
    bytes: Range<u64>,
    until: Time,
}

impl WarmRange {
    /// Marks bytes that have been read in this turn as warm.
    pub(super) fn new(bytes: Range<u64>) -> Self {
        Self { bytes, until: runtime::now() + STAYS_WARM }
    }

    /// Returns how many warm bytes follow from `offset` on.
    pub(super) fn ahead_of(&self, offset: u64) -> u64 {
        if self.bytes.contains(&offset) && runtime::now() < self.until { self.bytes.end - offset } else { 0 }
    }

    /// Extends the range if `newer` follows on, and otherwise replaces it.
    pub(super) fn add(&mut self, newer: &Self) {
        match self.bytes.end == newer.bytes.start && runtime::now() < self.until {
            true => self.bytes.end = newer.bytes.end,
            false => self.clone_from(newer),
        }
    }
}
