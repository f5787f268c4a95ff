//! What a worker tells the master, and what the master makes of it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Traffic, UpstreamTraffic, Work};

/// One worker's report.
///
/// Traffic is what came since its last report. So idle sites take no room, and the master only ever adds.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Snapshot {
    /// By name. The empty one stands for requests that found no site.
    pub sites: BTreeMap<String, Traffic>,
    /// By name.
    pub upstreams: BTreeMap<String, UpstreamTraffic>,
    /// The servers of each upstream, as this worker sees them.
    pub servers: BTreeMap<String, Vec<ServerHealth>>,
    /// The worker itself.
    pub vitals: Vitals,
}

/// How a worker is doing.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Vitals {
    /// Since it started.
    pub work: Work,
    /// Its connections to clients, by state.
    pub connections: BTreeMap<String, u64>,
    /// How many it may have.
    pub max_connections: u64,
    /// The longest turn of its loop of late, in microseconds: how long something that was ready may have waited.
    pub lag_us: u64,
    /// The jobs that wait in each lane of its offload pool.
    pub queued: BTreeMap<String, u64>,
    /// What its file cache holds.
    pub cache_bytes: u64,
}

/// One address of an upstream.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ServerHealth {
    /// As it was resolved, or the name and port of one that does not resolve.
    pub address: String,
    /// Whether it is sent requests. In the totals: by every worker that takes connections.
    pub up: bool,
    /// The requests that it has in hand.
    pub in_flight: u64,
    /// What its latest requests and checks have shown.
    pub state: ServerState,
    /// Why it is failing or down.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_error: Option<String>,
    /// When the latest of those ended, in microseconds of CLOCK_MONOTONIC. Zero if there was none.
    pub observed_us: u64,
}

/// What is known of an upstream server.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ServerState {
    /// It has had no request and no check.
    #[default]
    Unknown,
    /// Its latest request or check succeeded.
    Up,
    /// Its latest request or check failed, but it still gets its share.
    Failing,
    /// It gets requests only if no other server is left.
    Down,
}

impl ServerState {
    /// As it is shown.
    pub fn name(self) -> &'static str {
        ["unknown", "up", "failing", "down"][self as usize]
    }
}

/// The whole server's counters.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Totals {
    /// The master's process id.
    pub pid: i32,
    /// The master's release.
    pub version: String,
    /// The generation that takes new connections. Each reload and upgrade starts one.
    pub generation: u64,
    /// When counting began, in seconds since 1970.
    pub started: u64,
    /// How long ago that is, in milliseconds of a clock that never jumps.
    pub uptime_ms: u64,
    /// Whether `server.sandbox` is on while the kernel offers no Landlock.
    pub sandbox_missing: bool,
    /// Every living worker, oldest generation first.
    pub workers: Vec<WorkerTotals>,
    /// For each slot, the work of all workers that ever stood in it.
    pub slots: Vec<Work>,
    /// All requests, also those to sites that are gone.
    pub traffic: Traffic,
    /// The sites that have had a request. The empty name stands for requests that found none.
    pub sites: BTreeMap<String, Traffic>,
    /// The upstreams that have had one.
    pub upstreams: BTreeMap<String, UpstreamTraffic>,
    /// The servers of each upstream.
    pub servers: BTreeMap<String, Vec<ServerHealth>>,
}

impl Totals {
    /// The work of all workers, living and gone.
    pub fn work(&self) -> Work {
        self.slots.iter().copied().fold(Work::default(), Work::plus)
    }

    /// The connections of all workers, by state.
    pub fn connections(&self) -> BTreeMap<&str, u64> {
        let mut sums = BTreeMap::new();
        for (state, count) in self.workers.iter().flat_map(|worker| &worker.vitals.connections) {
            *sums.entry(state.as_str()).or_default() += count;
        }
        sums
    }
}

/// One living worker, as the master sees it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkerTotals {
    /// Its process id.
    pub pid: i32,
    /// Its place among the workers of its generation, from zero.
    pub slot: usize,
    /// The generation that it belongs to.
    pub generation: u64,
    /// What it is doing.
    pub state: WorkerState,
    /// What it last said of itself.
    pub vitals: Vitals,
}

/// The stages of a worker's life.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WorkerState {
    /// Forked, and not yet ready.
    #[default]
    Starting,
    /// Taking connections.
    Serving,
    /// Finishing its work before it exits.
    Draining,
}

impl WorkerState {
    /// As it is shown.
    pub fn name(self) -> &'static str {
        ["starting", "serving", "draining"][self as usize]
    }
}
