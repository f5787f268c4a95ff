//! The messages by which the master leases permits to the workers.
//!
//! A permit is the right to have one connection or request open under a key. The master never has more permits out than
//! the key's limit, so the limit is exact over all workers.

use serde::{Deserialize, Serialize};

/// A worker's report and request for one key.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PermitRequest {
    /// Identifies the limit and the client, in the same way in every process.
    pub key: u64,
    /// The key's limit in the worker's config.
    pub max: u32,
    /// Permits that the worker had to take without asking, as for a connection that was handed over.
    pub taken: u32,
    /// Permits that the worker gives back.
    pub returned: u32,
    /// Permits that clients wait for. The master answers with one [`PermitGrant`], before which the worker must not
    /// want more for this key.
    pub wanted: u32,
    /// Whether this answers a recall, so that `returned` is all that the worker can spare.
    pub answers_recall: bool,
}

/// The master's answer for one key.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct PermitGrant {
    /// The key of the request.
    pub key: u64,
    /// The number of permits. Fewer than were wanted means that all others are in use, and more are an advance.
    pub permits: u32,
}

/// A message from the master to a worker about permits.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PermitUpdate {
    /// The answers to earlier requests.
    pub grants: Vec<PermitGrant>,
    /// The keys whose spare permits the worker must return, even if it has none.
    pub recalls: Vec<u64>,
}
