//! The reports that workers send, and the totals that the master sums from them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{CertificateStatus, RecentErrors, Reloads, StoreStats, Traffic, UpstreamTraffic, WorkerCounters};

/// One worker's report.
///
/// Traffic counts only what has happened since the worker's last report. So idle sites take no room, and the master
/// only adds.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Snapshot {
    /// Traffic by site name. The empty name stands for requests that matched no site.
    pub sites: BTreeMap<String, Traffic>,
    /// Traffic by stream name. Its statuses count the sessions that have ended.
    pub streams: BTreeMap<String, Traffic>,
    /// Traffic by upstream name.
    pub upstreams: BTreeMap<String, UpstreamTraffic>,
    /// The servers of each upstream, as this worker sees them.
    pub servers: BTreeMap<String, Vec<ServerHealth>>,
    /// The worker's latest error lines since its last report.
    #[serde(skip_serializing_if = "RecentErrors::is_empty")]
    pub errors: RecentErrors,
    /// The worker's own figures.
    #[serde(rename = "vitals")]
    pub stats: WorkerStats,
}

/// The load and counters of one worker.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkerStats {
    /// The counters since the worker started.
    pub work: WorkerCounters,
    /// The number of client connections in each state.
    pub connections: BTreeMap<String, u64>,
    /// The open TCP connections and UDP flows of each stream that has any.
    pub open_sessions: BTreeMap<String, u64>,
    /// The worker's limit on client connections.
    pub max_connections: u64,
    /// The longest recent turn of the event loop, in microseconds. An event may have waited this long.
    pub lag_us: u64,
    /// The number of jobs that wait in each lane of the offload pool.
    pub queued: BTreeMap<String, u64>,
    /// The size of the file cache's contents.
    pub cache_bytes: u64,
}

/// The health of one server of an upstream.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ServerHealth {
    /// The resolved address, or the name and port if the name does not resolve.
    pub address: String,
    /// The host name and port that the config has for `address`, if it has a name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Present if the operator has taken the server out of service. Its `state` is then `Down`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub out_of_service: Option<OutOfService>,
    /// Whether the server is sent requests. In the totals, whether every worker that accepts connections sends it some.
    pub up: bool,
    /// The server's requests in flight.
    pub in_flight: u64,
    /// What the latest requests and health checks have shown.
    pub state: ServerState,
    /// Why the server is failing or down.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_error: Option<String>,
    /// When the latest request or check ended, in microseconds of CLOCK_MONOTONIC. Zero if there was none.
    pub observed_us: u64,
}

impl ServerHealth {
    /// Returns the word that `turnpike status` shows for the server.
    pub fn describe(&self) -> &'static str {
        match (self.out_of_service, self.in_flight) {
            (None, _) => self.state.name(),
            (Some(OutOfService::Down), _) => "down (config)",
            (Some(OutOfService::Drained), 0) => "drained",
            (Some(OutOfService::Drained), _) => "draining",
        }
    }
}

/// How the operator has taken a server out of service.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OutOfService {
    /// With `down = true` in the config.
    Down,
    /// With `turnpike drain`.
    Drained,
}

/// What is known of an upstream server.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ServerState {
    /// The server has had no request and no check.
    #[default]
    Unknown,
    /// The latest request or check succeeded.
    Up,
    /// The latest request or check failed, but the server still gets its share.
    Failing,
    /// The server gets requests only if no other is left.
    Down,
}

impl ServerState {
    /// Returns the name that the status page and `turnpike status` show.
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
    /// The time since then, in milliseconds of a monotonic clock.
    pub uptime_ms: u64,
    /// Whether `server.sandbox` is on while the kernel offers no Landlock.
    pub sandbox_missing: bool,
    /// The outcomes of reloads and upgrades.
    pub reloads: Reloads,
    /// The latest error lines of the master and all workers.
    pub errors: RecentErrors,
    /// The system's clock, in seconds since 1970.
    pub time: i64,
    /// The certificates of the serving config.
    pub certificates: Vec<CertificateStatus>,
    /// The store of the response cache, if a route has one.
    pub response_cache: Option<StoreStats>,
    /// Every living worker, oldest generation first.
    pub workers: Vec<WorkerTotals>,
    /// For each worker slot, the counters of all workers that have occupied it.
    pub slots: Vec<WorkerCounters>,
    /// All requests, also those to sites that are gone.
    pub traffic: Traffic,
    /// The sites that have had a request. The empty name stands for requests that found none.
    pub sites: BTreeMap<String, Traffic>,
    /// All streams.
    pub streams: BTreeMap<String, Traffic>,
    /// The upstreams that have had a request.
    pub upstreams: BTreeMap<String, UpstreamTraffic>,
    /// The servers of each upstream.
    pub servers: BTreeMap<String, Vec<ServerHealth>>,
}

impl Totals {
    /// Returns the sum of the counters of all workers, including those that have exited.
    pub fn work(&self) -> WorkerCounters {
        self.slots.iter().copied().fold(WorkerCounters::default(), WorkerCounters::plus)
    }

    /// Returns the number of a stream's open TCP connections or UDP flows, over all workers.
    pub fn open_sessions(&self, stream: &str) -> u64 {
        self.workers
            .iter()
            .filter_map(|worker| worker.stats.open_sessions.get(stream))
            .copied()
            .fold(0, u64::wrapping_add)
    }

    /// Returns the number of connections of all workers, by state.
    pub fn connections(&self) -> BTreeMap<&str, u64> {
        let mut sums = BTreeMap::new();
        for (state, count) in self.workers.iter().flat_map(|worker| &worker.stats.connections) {
            *sums.entry(state.as_str()).or_default() += count;
        }
        sums
    }
}

/// One living worker, as the master sees it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkerTotals {
    /// The worker's process id.
    pub pid: i32,
    /// The worker's index within its generation, from zero.
    pub slot: usize,
    /// The generation that the worker belongs to.
    pub generation: u64,
    /// Whether the worker is starting, serving or draining.
    pub state: WorkerState,
    /// The worker's latest report.
    #[serde(rename = "vitals")]
    pub stats: WorkerStats,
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
    /// Returns the name that the status page and `turnpike status` show.
    pub fn name(self) -> &'static str {
        ["starting", "serving", "draining"][self as usize]
    }
}
