//! The messages between the master and its workers.
//!
//! An upgraded master talks to the workers of the release before it, so these types only grow: a new field gets a
//! default, and a message of an unknown kind is skipped. Things are named by text, never by an index into a config,
//! since two generations have two configs. `master/upgrade/formats/` pins each message.

mod certificates;
mod handover;
mod rate_limits;

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

pub use self::{certificates::*, handover::*, rate_limits::*};
use crate::{
    metrics::Snapshot,
    permits::{PermitRequest, PermitUpdate},
    purge::{CacheOrder, PurgeOutcome},
    stream::FlowMessage,
    watched::{FileChange, WatchedFile},
};

/// A message from the master to a worker.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToWorker {
    /// Stop accepting, finish the requests in flight, and exit.
    Drain {
        /// After this time the worker exits, even with requests in flight.
        timeout_ms: u64,
        /// Whether there are new workers to take the idle connections.
        hand_over: bool,
    },
    /// No new worker takes over the listeners with these addresses. This message precedes `Drain`.
    Abandon(Vec<String>),
    /// Take these connections, and answer with `Adopted`. Their descriptors come with the message.
    Adopt(Vec<HandedConnection>),
    /// The answer to `HandOver`: how many connections, from the first on, the master has taken. The worker offers the
    /// rest again.
    Taken(usize),
    /// A step in the handover of UDP flows.
    Flows(FlowMessage),
    /// Write the log with this path to the attached descriptor. Bytes of the path that are not UTF-8 become U+FFFD.
    Reopen(String),
    /// Answer with `Pong`, once all earlier messages have taken effect.
    Ping,
    /// Answer with `Snapshot`.
    #[serde(rename = "measure")]
    ReportStats,
    /// The answer to `WantTotals`: [`Totals`](crate::metrics::Totals) as JSON. As text it is cheap to receive, and it
    /// reaches the status page with the keys that a later master has added.
    Totals(String),
    /// Run the active health checks for all workers.
    #[serde(rename = "probe")]
    RunHealthChecks,
    /// The addresses that earlier workers have found for host names.
    Resolved(Vec<Resolved>),
    /// The answer to `WantSpoolFile`. The file comes with it, unless the master could not make one either.
    SpoolFile,
    /// The results of the active health checks.
    #[serde(rename = "verdicts")]
    HealthUpdates(Vec<HealthUpdate>),
    /// All addresses that `turnpike drain` has taken out of service. The list replaces the previous one.
    DrainedServers(Vec<String>),
    /// Debts under the rate limits: those from before the worker's start, and those of workers that do not lease.
    #[serde(rename = "spent")]
    Usage(Vec<Usage>),
    /// The answer to `WantLeases`.
    Leases(Vec<Lease>),
    /// Other workers have used these keys up. Each comes with its `paid_at_us`, as in a [`Lease`].
    Exhausted(Vec<(u64, u64)>),
    /// An order for the response cache.
    Cache(CacheOrder),
    /// The keys for TLS session tickets, newest first.
    TicketKeys(Vec<[u8; 32]>),
    /// A watched file has changed. Answer with `FileInForce`.
    FileChanged(FileChange),
    /// The answers to `WantPermits`, and the keys whose spare permits another worker needs.
    Permits(PermitUpdate),
    /// New certificates, and the answers to ACME challenges.
    Certificates(Vec<CertificateUpdate>),
}

/// A message from a worker to the master.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToMaster {
    /// The worker has started.
    Ready,
    /// The worker cannot start, for this reason.
    Failed(String),
    /// Pass these connections to a new worker. Their descriptors come with the message.
    HandOver(Vec<HandedConnection>),
    /// The answer to `Adopt`: how many connections, from the first on, the worker has taken. The master offers the rest
    /// again.
    Adopted(usize),
    /// A step in the handover of UDP flows.
    Flows(FlowMessage),
    /// The answer to `Ping`. It shows that the worker's event loop is running.
    Pong,
    /// The worker's counters. The worker sends them in answer to `ReportStats`, and once more before it exits.
    Snapshot(Box<Snapshot>),
    /// Counters that the master has not asked for. The worker sends them so that a crash loses few counts.
    #[serde(rename = "counted")]
    UnaskedSnapshot(Box<Snapshot>),
    /// The answer to the `CacheOrder::Purge` with this number.
    Purged(u64, PurgeOutcome),
    /// A client asks for the metrics or the status page.
    WantTotals,
    /// The worker now answers the ACME challenge with this number.
    ChallengeInForce(u64),
    /// The answer to `FileChanged`.
    FileInForce {
        /// The file that has changed.
        file: WatchedFile,
        /// The version that the worker now uses.
        version: u64,
    },
    /// The sandbox keeps this worker out of `server.temp_dir`, so the master is to make a spool file there.
    WantSpoolFile,
    /// The addresses of a host name have changed.
    Resolved(Resolved),
    /// A server's health has changed.
    #[serde(rename = "verdict")]
    HealthUpdate(HealthUpdate),
    /// What a worker of the first release has let through the rate limits. Later workers lease.
    #[serde(rename = "spent")]
    Usage(Vec<Usage>),
    /// Record the usage of these rate-limit keys, and answer with `Leases`.
    WantLeases(Vec<LeaseRequest>),
    /// Record the permits that are taken and returned, and answer with `Permits` for those that are wanted.
    WantPermits(Vec<PermitRequest>),
}

/// The outcome of the active health checks of one server.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HealthUpdate {
    /// The upstream's name.
    pub upstream: String,
    /// The server's resolved address.
    pub server: String,
    /// Whether the server may be sent requests.
    pub healthy: bool,
    /// When the health changed, in milliseconds of CLOCK_MONOTONIC, which all processes share.
    pub since_ms: u64,
    /// Why the server is not healthy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Whether this is the first result for the address, and so not a recovery that triggers `slow_start`.
    #[serde(default)]
    pub initial: bool,
}

/// The result of a DNS lookup.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Resolved {
    /// The host name.
    pub host: String,
    /// The addresses, with port zero. An `IpAddr` would lose the scope of a link-local address.
    pub addresses: Vec<SocketAddr>,
}
