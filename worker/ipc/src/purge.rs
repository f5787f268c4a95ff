//! Purges of the response cache, and the part of them that the master and a worker exchange.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What a purge removes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purge {
    /// Every variant of one URL.
    Url(String),
    /// Every URL that starts with this text.
    Prefix(String),
    /// Every response that has this tag.
    Tag(String),
    /// Everything.
    All,
}

impl fmt::Display for Purge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Url(url) => f.write_str(url),
            Self::Prefix(prefix) => write!(f, "every URL that starts with {prefix}"),
            Self::Tag(tag) => write!(f, "every response with the tag {tag}"),
            Self::All => f.write_str("everything"),
        }
    }
}

/// How many responses a purge has removed, or why it is not complete.
pub type PurgeOutcome = Result<u64, String>;

/// Returns the line that reports a successful purge.
pub fn describe_purged(count: u64) -> String {
    format!("purged {count} {}", if count == 1 { "response" } else { "responses" })
}

/// A message from the master to a worker.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CacheOrder {
    /// A channel to the helper comes with the message.
    Link,
    /// Carry out `turnpike purge`, and answer with this number. A URL is as the operator has typed it.
    Purge(u64, Vec<Purge>),
}
