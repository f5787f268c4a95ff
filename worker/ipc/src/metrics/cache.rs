//! The figures of the response cache.

use serde::{Deserialize, Serialize};

/// The requests on routes with `cache`, by where their responses have come from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CacheCounts {
    /// From the store, or from the app's response to another request.
    pub hit: u64,
    /// From the app.
    pub miss: u64,
    /// From the store, although they had expired.
    pub stale: u64,
    /// From the store, after a 304 from the app.
    pub revalidated: u64,
    /// From the app, with no look at the store.
    pub bypass: u64,
}

impl CacheCounts {
    /// Returns each count with its name.
    pub fn named(self) -> [(&'static str, u64); 5] {
        let Self { hit, miss, stale, revalidated, bypass } = self;
        [("hit", hit), ("miss", miss), ("stale", stale), ("revalidated", revalidated), ("bypass", bypass)]
    }

    pub(super) fn zip(self, other: Self, join: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            hit: join(self.hit, other.hit),
            miss: join(self.miss, other.miss),
            stale: join(self.stale, other.stale),
            revalidated: join(self.revalidated, other.revalidated),
            bypass: join(self.bypass, other.bypass),
        }
    }
}

/// The figures of the store.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct StoreStats {
    /// The stored responses.
    pub entries: u64,
    /// The size of their files, in whole blocks.
    pub bytes: u64,
    /// `server.cache_size`.
    pub max_bytes: u64,
    /// The responses that were removed to make room.
    pub evictions: u64,
}
