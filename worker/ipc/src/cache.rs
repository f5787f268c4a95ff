//! The messages of the response cache: among the master, the cache helper and the workers.
//!
//! Each worker has a channel of its own to the helper, so the master takes no part in a miss. Two workers that want the
//! same response get a channel between them for as long as it arrives.

use std::fmt;

use serde::{Deserialize, Serialize};

pub use crate::purge::*;
use crate::{bytes::Bytes, metrics::StoreStats, time::Time};

/// The name of a stored response's file: three hashes, so that the names of one URL or key sort together.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FileName {
    /// The hash of the URL, which a purge names.
    pub url: u64,
    /// The hash of the cache key.
    pub key: u64,
    /// Zero for the key's primary variant, whose `Vary` leads to the others. Else the hash of the selecting fields.
    pub variant: u64,
}

impl FileName {
    const EXTENSION: &str = ".response";

    /// Parses the form that `Display` writes, and no other.
    pub fn parse(text: &str) -> Option<Self> {
        let mut hashes = text.strip_suffix(Self::EXTENSION)?.split('-').map(|hash| u64::from_str_radix(hash, 16).ok());
        let name = Self { url: hashes.next()??, key: hashes.next()??, variant: hashes.next()?? };
        (name.to_string() == text).then_some(name)
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}-{:016x}-{:x}{}", self.url, self.key, self.variant, Self::EXTENSION)
    }
}

/// A worker's number for one fill: one request to an app, whose response may be stored.
pub type FillId = u64;

/// A worker's bid to be the only one that asks the app.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    /// Whether the request may belong to a user. Such requests collapse only with each other.
    pub is_personal: bool,
    /// When the worker last looked at the file. If it has been written since, the worker must look again.
    pub looked_at: Time,
}

/// A message from a worker to the helper.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum ToStore {
    /// A fill of this file and URL begins, which later purges will void. A claim is answered with `Claimed`.
    Begin { fill: FillId, name: FileName, url: String, claim: Option<Claim> },
    /// The fill's file is to grow to this many bytes. The answer is `Reserved`.
    Reserve { fill: FillId, bytes: u64 },
    /// The fill's file is complete, and is to get this name. The answer is `Committed`.
    Commit { fill: FillId, name: FileName },
    /// After a 304, the file keeps its body and gets this encoded tail. The answer is `Committed`.
    Refresh { fill: FillId, name: FileName, tail: Bytes },
    /// The fill stores nothing, and takes no more readers.
    End(FillId),
    /// This file is damaged, or the app has replaced its response with one that may not be stored.
    Remove(FileName),
    /// These files have had hits.
    Used(Vec<FileName>),
    /// Carry out these purges, whose URLs are in the stored form. The answer is `Purged`.
    Purge { id: u64, purges: Vec<Purge> },
    /// The `Forget` with this number has taken effect.
    Forgotten(u64),
}

/// A message from the helper to a worker.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum FromStore {
    /// The first message. The store's directory comes with it.
    Welcome,
    /// The answer to a claim.
    Claimed(FillId, ClaimOutcome),
    /// Another worker waits for this fill, at the other end of the socket that comes with the message.
    Share(FillId),
    /// The answer to `Reserve`. The first grant comes with the file to write.
    Reserved { fill: FillId, is_granted: bool },
    /// The helper has stored or discarded the fill's response.
    Committed(FillId),
    /// Drop these responses from memory, let no request join their fills, and answer with `Forgotten`. While
    /// `is_suspended`, the store holds files that should have been purged, and must not be read.
    Forget { number: u64, names: Vec<FileName>, is_suspended: bool },
    /// The answer to `Purge`.
    Purged(u64, PurgeOutcome),
}

/// What a worker is to do about a miss.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClaimOutcome {
    /// Ask the app.
    Lead,
    /// Read another worker's fill from the socket that comes with the message.
    Follow,
    /// Look at the file again.
    Retry,
}

/// A message from the worker that leads a fill to one that follows it. The channel closes if the fill fails.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Shared {
    /// The response's encoded tail, and the length of its body if known. `is_complete` says that it has all arrived.
    Head { tail: Bytes, length: Option<u64>, is_complete: bool },
    /// The response may not be shared.
    Private,
    /// The app has failed.
    Failed,
    /// The body is in the fill's file up to this offset. The first such message brings the descriptor.
    Written(u64),
    /// The body is not being stored after all, so the file grows no further.
    Unstored,
    /// The next bytes of the body.
    Bytes(Bytes),
    /// The body is complete.
    End,
}

/// A message from the master to the helper.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToHelper {
    /// The value of `server.cache_size`. It follows the first workers' `Attach`, and the helper waits for it.
    Size(u64),
    /// The channel to the worker with this process id comes with the message.
    Attach(i32),
}

/// A message from the helper to the master.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FromHelper {
    /// The helper exits, for this reason.
    Failed(String),
    /// A line for the error log.
    Warning(String),
    /// The store's size, and the evictions since the last report.
    Report(StoreStats),
    /// The channel to this worker has failed, so it needs a new one.
    Detached(i32),
}
