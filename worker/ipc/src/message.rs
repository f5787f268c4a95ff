//! What master and workers tell each other.
//!
//! An upgraded master talks to the workers of the release before it, so these types only grow: a new field gets a
//! default, and a message of an unknown kind is skipped. Things are named by text, never by an index into a config,
//! since two generations have two configs. `master/upgrade/formats/` pins each message.

use std::{net::SocketAddr, path::PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use crate::metrics::Snapshot;

/// From the master to a worker.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToWorker {
    /// Stop accepting, finish the work in hand, and exit.
    Drain {
        /// When to exit regardless.
        timeout_ms: u64,
        /// Whether there are new workers to take the idle connections.
        hand_over: bool,
    },
    /// No new worker takes the listeners with these addresses over. It comes before `Drain`.
    Abandon(Vec<String>),
    /// Take these connections, and answer with `Adopted`. One descriptor comes with each.
    Adopt(Vec<Handed>),
    /// The answer to `HandOver`: the master has taken the first so many. The worker offers the rest again.
    Taken(usize),
    /// Write this log through the descriptor that comes with it. What is not UTF-8 in its path is U+FFFD here.
    Reopen(String),
    /// Answer with `Pong`, once all earlier orders are in force.
    Ping,
    /// Answer with `Snapshot`.
    Measure,
    /// The answer to `WantTotals`: [`Totals`](crate::metrics::Totals) as JSON. As text it is quick to take in, and
    /// reaches the status page with the keys that a later master has added.
    Totals(String),
    /// Run the active health checks for all workers.
    Probe,
    /// The addresses that earlier workers have found for host names.
    Resolved(Vec<Resolved>),
    /// The answer to `WantSpoolFile`. The file comes with it, unless the master could not make one either.
    SpoolFile,
    /// What the health checks have found.
    #[serde(rename = "verdicts")]
    HealthUpdates(Vec<HealthUpdate>),
    /// Debts under the rate limits: those from before the worker's start, and those of workers that do not lease.
    #[serde(rename = "spent")]
    Usage(Vec<Usage>),
    /// The answer to `WantLeases`.
    Leases(Vec<Lease>),
    /// Other workers have used these keys up. Each comes with its `paid_at_us`, as in a [`Lease`].
    Exhausted(Vec<(u64, u64)>),
    /// The keys for TLS session tickets, newest first.
    TicketKeys(Vec<[u8; 32]>),
    /// This password file has changed. Its text is in the descriptor that comes with it. Answer with `PasswordsInForce`.
    Passwords(PathBuf),
}

/// From a worker to the master.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToMaster {
    /// The worker has started.
    Ready,
    /// The worker cannot start, for this reason.
    Failed(String),
    /// Pass these connections to a new worker. One descriptor comes with each.
    HandOver(Vec<Handed>),
    /// The answer to `Adopt`: the worker has taken the first so many. The master offers the rest again.
    Adopted(usize),
    /// The loop is turning.
    Pong,
    /// The worker's counters: when asked, and once more before it exits.
    Snapshot(Box<Snapshot>),
    /// The same unasked, so that a crash loses little.
    Counted(Box<Snapshot>),
    /// A client asks for the metrics or the status page.
    WantTotals,
    /// The answer to `Passwords`.
    PasswordsInForce {
        /// The password file.
        path: PathBuf,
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
    /// Settle these keys of the rate limits, and answer with `Leases`.
    WantLeases(Vec<LeaseRequest>),
}

/// A connection on its way to another worker, between two requests.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Handed {
    /// The address of the listener that accepted it, as the config spells it.
    pub listener: String,
    /// The client, which a PROXY header may have named. `None` on a unix socket.
    pub peer: Option<SocketAddr>,
    /// How far it has come.
    pub stage: Stage,
    /// The bytes that have been read from it and not parsed yet.
    #[serde(default, skip_serializing_if = "Bytes::is_empty")]
    pub input: Bytes,
    /// Present if the descriptor is not the client's socket, but a relay to the worker that holds its TLS session.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub relay: Option<Box<Relay>>,
}

/// What a new worker must know of a TLS connection whose plain bytes an old worker relays to it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Relay {
    /// Our address on the client's socket. `None` on a unix socket.
    pub local: Option<SocketAddr>,
    /// The other end of the client's socket, whatever a PROXY header has named.
    pub remote: Option<SocketAddr>,
    /// The name that the client sent in the handshake (SNI).
    pub server_name: Option<String>,
    /// Whether ALPN has chosen HTTP/2.
    pub http2: bool,
    /// The client's certificate chain in DER. The handshake has proved that the client holds its key.
    pub certificates: Vec<Bytes>,
    /// When the connection should close even if the client pipelines, in microseconds of CLOCK_MONOTONIC.
    pub close_at_us: u64,
}

/// Binary data, which travels as Base64.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Bytes(pub Vec<u8>);

impl Bytes {
    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl TryFrom<String> for Bytes {
    type Error = base64::DecodeError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        BASE64_STANDARD.decode(text).map(Self)
    }
}

impl From<Bytes> for String {
    fn from(bytes: Bytes) -> Self {
        BASE64_STANDARD.encode(bytes.0)
    }
}

/// How far a client's connection has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// Nothing has been read.
    Accepted,
    /// What comes before the first request has been read.
    Greeted,
    /// It has had an answer.
    Served,
}

/// The outcome of the active health checks of one server.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HealthUpdate {
    /// The upstream's name.
    pub upstream: String,
    /// The server's resolved address.
    pub server: String,
    /// Whether it may be sent requests.
    pub healthy: bool,
    /// Since when, in milliseconds of CLOCK_MONOTONIC, which all processes share.
    pub since_ms: u64,
    /// Why it is not healthy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Whether it is the first on this address, and so no recovery for `slow_start`.
    #[serde(default)]
    pub initial: bool,
}

/// The answer to a lookup.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Resolved {
    /// The host name.
    pub host: String,
    /// With port zero. An `IpAddr` would lose the scope of a link-local address.
    pub addresses: Vec<SocketAddr>,
}

/// Time that one key has used up under one rate limit.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// A hash of the limit's id and the key.
    pub key: u64,
    /// Requests let through, times the limit's interval, in microseconds.
    pub micros: u64,
}

/// The terms of one rate limit.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Rate {
    /// The time in which a key earns one request, in microseconds.
    pub interval_us: u64,
    /// How many requests may come at once.
    pub burst: u32,
}

/// A worker's report and request for one key. A token is the right to pass one request.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct LeaseRequest {
    /// As in [`Usage`].
    pub key: u64,
    /// The limit that the key falls under.
    pub rate: Rate,
    /// Requests that have passed without a token.
    pub used: u32,
    /// When the first of them did, in microseconds of CLOCK_MONOTONIC.
    pub used_at_us: u64,
    /// Tokens of earlier leases that were not needed.
    pub returned: u32,
    /// Requests that wait for a token.
    pub wanted: u32,
    /// Whether the worker would like further tokens in advance.
    pub prefetch: bool,
}

/// The master's answer for one key.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    /// As in [`Usage`].
    pub key: u64,
    /// The tokens that are granted.
    pub tokens: u32,
    /// When the key will have paid its debt, these tokens included, in microseconds of CLOCK_MONOTONIC.
    pub paid_at_us: u64,
}
