//! Sums the metrics that workers report. It only adds, so no counter decreases when a worker exits.

use std::{
    collections::{BTreeMap, HashSet},
    process,
    time::SystemTime,
};

use conf::Config;
use ipc::{
    Time,
    metrics::{
        RecentErrors, Reloads, ServerHealth, ServerState, Snapshot, Totals, Traffic, UpstreamTraffic, WorkerCounters,
        WorkerState, WorkerStats, WorkerTotals,
    },
};
use serde::{Deserialize, Serialize};

use crate::supervisor::{Pid, Supervisor, WorkerProcess};

/// The server's cumulative counters, and each running worker's latest gauges.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct MetricsStore {
    /// When the first config was committed, in Unix seconds and on the monotonic clock.
    started: Option<(u64, Time)>,
    traffic: Traffic,
    /// This map and the next two have a key for each name in the running config, or in one prepared since. Reports for
    /// other names are ignored.
    sites: BTreeMap<String, Traffic>,
    upstreams: BTreeMap<String, UpstreamTraffic>,
    streams: BTreeMap<String, Traffic>,
    slots: Vec<WorkerCounters>,
    latest: BTreeMap<Pid, LatestReport>,
    pub errors: RecentErrors,
    pub reloads: Reloads,
}

/// The gauges and backend states in a worker's latest report.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct LatestReport {
    #[serde(rename = "vitals")]
    stats: WorkerStats,
    servers: BTreeMap<String, Vec<ServerHealth>>,
}

impl MetricsStore {
    /// Adds the sites and upstreams of `config`, whose first workers may report before it is committed.
    pub fn add_names(&mut self, config: &Config) {
        for name in config.sites.iter().map(|site| &*site.name).chain([""]) {
            self.sites.entry(name.into()).or_default();
        }
        for (site, _) in config.streams() {
            self.streams.entry(site.name.clone()).or_default();
        }
        for upstream in &config.upstreams {
            self.upstreams.entry(upstream.name.clone()).or_default();
        }
    }

    /// Drops the sites and upstreams that `config` lacks, and records the start time at the first commit.
    pub fn on_commit(&mut self, config: &Config, now: Time) {
        self.started.get_or_insert_with(|| (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(), now));
        keep_only(&mut self.sites, config.sites.iter().map(|site| &*site.name).chain([""]));
        keep_only(&mut self.streams, config.streams().map(|(site, _)| &*site.name));
        keep_only(&mut self.upstreams, config.upstreams.iter().map(|upstream| &*upstream.name));
    }

    pub fn record(
        &mut self,
        worker: &WorkerProcess,
        Snapshot { sites, streams, upstreams, servers, errors, stats }: Snapshot,
    ) {
        self.errors.merge(errors);
        for (name, traffic) in &sites {
            self.traffic.add(traffic);
            self.sites.get_mut(name).into_iter().for_each(|sum| sum.add(traffic));
        }
        for (name, traffic) in &streams {
            self.streams.get_mut(name).into_iter().for_each(|sum| sum.add(traffic));
        }
        for (name, traffic) in &upstreams {
            self.upstreams.get_mut(name).into_iter().for_each(|sum| sum.add(traffic));
        }
        let latest = self.latest.entry(worker.pid).or_default();
        self.slots.resize(self.slots.len().max(worker.slot + 1), WorkerCounters::default());
        self.slots[worker.slot] = self.slots[worker.slot].plus(stats.work.since(latest.stats.work));
        *latest = LatestReport { stats, servers };
    }

    /// Drops the gauges of a worker that has exited. Its counts stay in the sums.
    pub fn forget(&mut self, pid: Pid) {
        self.latest.remove(&pid);
    }

    pub fn totals(&self, supervisor: &Supervisor, now: Time) -> Totals {
        let workers = supervisor.workers().iter().map(|&WorkerProcess { pid, slot, generation, state, .. }| {
            let stats = self.latest.get(&pid).map(|latest| latest.stats.clone()).unwrap_or_default();
            WorkerTotals { pid, slot, generation, state, stats }
        });
        let mut workers: Vec<_> = workers.collect();
        workers.sort_by_key(|worker| (worker.generation, worker.slot));
        let (started, since) = self.started.unwrap_or((0, now));
        Totals {
            pid: process::id().cast_signed(),
            version: env!("CARGO_PKG_VERSION").into(),
            generation: supervisor.generation(),
            started,
            uptime_ms: (now - since).as_millis() as u64,
            sandbox_missing: false,
            response_cache: None,
            reloads: self.reloads.clone(),
            errors: self.errors.clone(),
            time: certs::unix_now(),
            certificates: Vec::new(),
            slots: self.slots.clone(),
            traffic: self.traffic.clone(),
            sites: used(&self.sites),
            streams: self.streams.clone(),
            upstreams: used(&self.upstreams),
            servers: self.servers(&workers),
            workers,
        }
    }

    /// Returns every worker's latest view of the backends at `address`, which may be a host name and port.
    pub fn views_of<'a>(&'a self, address: &'a str) -> impl Iterator<Item = (Pid, &'a ServerHealth)> {
        let all = self
            .latest
            .iter()
            .flat_map(|(&pid, latest)| latest.servers.values().flatten().map(move |view| (pid, view)));
        // A worker of the first release reports no names.
        let named = all.clone().filter(|(_, view)| view.name.as_deref() == Some(address));
        let addresses: HashSet<_> = named.map(|(_, view)| &*view.address).chain([address]).collect();
        all.filter(move |(_, view)| addresses.contains(&*view.address))
    }

    /// Merges the workers' views of the backends. Serving workers decide which backends exist and whether they are up.
    /// Draining workers only add their requests in flight.
    fn servers(&self, workers: &[WorkerTotals]) -> BTreeMap<String, Vec<ServerHealth>> {
        let mut sums: BTreeMap<(&String, &String), ServerHealth> = BTreeMap::new();
        for state in [WorkerState::Serving, WorkerState::Draining] {
            let views = workers.iter().filter(|worker| worker.state == state).filter_map(|it| self.latest.get(&it.pid));
            for (upstream, servers) in views.flat_map(|latest| &latest.servers) {
                for server in servers {
                    let key = (upstream, &server.address);
                    if state == WorkerState::Serving {
                        let first = || ServerHealth { in_flight: 0, ..server.clone() };
                        merge(sums.entry(key).or_insert_with(first), server);
                    }
                    sums.entry(key).and_modify(|sum| sum.in_flight += server.in_flight);
                }
            }
        }
        let mut servers: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for ((upstream, _), server) in sums {
            servers.entry(upstream.clone()).or_default().push(server);
        }
        servers
    }
}

/// Merges one worker's view of a backend into `sum`. It is down if any worker says so; otherwise the latest view wins.
fn merge(sum: &mut ServerHealth, view: &ServerHealth) {
    if (!view.up, view.observed_us) > (!sum.up, sum.observed_us) {
        *sum = ServerHealth { in_flight: sum.in_flight, ..view.clone() };
    }
    // A worker of an earlier release reports no state.
    if !sum.up {
        sum.state = ServerState::Down;
    }
}

fn keep_only<'a, T>(sums: &mut BTreeMap<String, T>, names: impl Iterator<Item = &'a str>) {
    let names: HashSet<_> = names.collect();
    sums.retain(|name, _| names.contains(name.as_str()));
}

fn used<T: Clone + Default + PartialEq>(sums: &BTreeMap<String, T>) -> BTreeMap<String, T> {
    sums.iter().filter(|(_, sum)| **sum != T::default()).map(|(name, sum)| (name.clone(), sum.clone())).collect()
}
