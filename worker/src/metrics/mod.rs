//! Counters: what one worker has counted, and the sum that the master makes of them.

use serde::{Deserialize, Serialize};

/// One worker's counters.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Snapshot {}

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
    /// Every living worker, oldest generation first.
    pub workers: Vec<WorkerTotals>,
}

/// One living worker, as the master sees it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WorkerTotals {
    /// Its process id.
    pub pid: i32,
    /// Its place among the workers of its generation, from zero.
    pub slot: usize,
    /// The generation that it belongs to.
    pub generation: u64,
    /// What it is doing.
    pub state: WorkerState,
}

/// The stages of a worker's life.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WorkerState {
    /// Forked, and not yet ready.
    Starting,
    /// Taking connections.
    Serving,
    /// Finishing its work before it exits.
    Draining,
}
