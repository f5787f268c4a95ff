//! This worker's own counters, and the calls that count.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    mem::{self, ManuallyDrop},
    time::Duration,
};

use conf::Config;
use ipc::metrics::{ErrorLine, RecentErrors, Snapshot, Traffic, UpstreamTraffic, WorkerCounters};

use crate::message::{CacheOutcome, Status};

thread_local! {
    static COUNTERS: ManuallyDrop<RefCell<Counters>> = ManuallyDrop::default();
}

/// This worker's counters. The lists grow to the highest index in use, and are reset at each snapshot.
#[derive(Default)]
struct Counters {
    /// Index 0 counts the requests that matched no site. The sites follow in the order of the config.
    sites: Vec<Traffic>,
    upstreams: Vec<UpstreamTraffic>,
    /// These two are indexed like `Config::sites`. The open sessions are a gauge, and are never reset.
    streams: Vec<Traffic>,
    open_sessions: Vec<u64>,
    work: WorkerCounters,
    errors: RecentErrors,
    /// `work.requests` at the last snapshot.
    reported: u64,
}

#[inline(always)]
fn with_counters<T>(call: impl FnOnce(&mut Counters) -> T) -> T {
    COUNTERS.with(|counters| call(&mut counters.borrow_mut()))
}

/// Counts a request that has ended. `site` is an index into `Config::sites`.
pub fn request(site: Option<usize>, status: Status, received: u64, sent: u64, duration: Duration) {
    with_counters(|counters| {
        counters.work.requests += 1;
        let traffic = at(&mut counters.sites, site.map_or(0, |index| index + 1));
        traffic.count(status.0, 1);
        traffic.received += received;
        traffic.sent += sent;
        // The lifetime of a tunnel is not a latency.
        if status != Status::SWITCHING_PROTOCOLS {
            traffic.latency.observe(duration);
        }
    });
}

/// Counts a request on a route with `cache`.
pub fn cached(outcome: CacheOutcome) {
    with_counters(|counters| {
        let counts = &mut counters.work.cached;
        *match outcome {
            CacheOutcome::Hit => &mut counts.hit,
            CacheOutcome::Miss => &mut counts.miss,
            CacheOutcome::Stale => &mut counts.stale,
            CacheOutcome::Revalidated => &mut counts.revalidated,
            CacheOutcome::Bypass => &mut counts.bypass,
        } += 1;
    });
}

pub fn accepted_connection() {
    with_counters(|counters| counters.work.accepted += 1);
}

pub fn handshake(resumed: bool) {
    with_counters(|counters| match resumed {
        true => counters.work.resumed_handshakes += 1,
        false => counters.work.full_handshakes += 1,
    });
}

pub fn failed_handshake() {
    with_counters(|counters| counters.work.failed_handshakes += 1);
}

pub fn dropped_log_lines(count: u64) {
    with_counters(|counters| counters.work.dropped_log_lines += count);
}

/// Keeps a line of the error log for the status page.
pub fn error_line(line: ErrorLine) {
    with_counters(|counters| counters.errors.push(line));
}

/// Returns the counters of the upstream with this index into `Config::upstreams`.
pub fn upstream(index: usize) -> UpstreamMeter {
    UpstreamMeter(index)
}

/// Why an attempt got no complete response.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// There was no server to try, or no connection to it.
    Connect,
    /// The server was silent for too long.
    Timeout,
    /// The server closed the connection, or sent an invalid response.
    Broken,
}

/// Counts the attempts on one upstream. An attempt whose response breaks off is both `answered` and `failed`, and one
/// whose client leaves may be neither.
#[derive(Debug, Clone, Copy)]
pub struct UpstreamMeter(usize);

impl UpstreamMeter {
    /// Counts an attempt that has got a connection, from the pool or newly opened.
    pub fn connected(self, reused: bool) {
        self.with(|upstream| *(if reused { &mut upstream.reused } else { &mut upstream.opened }) += 1);
    }

    /// Counts a final response head, which came `wait` after the attempt began.
    pub fn answered(self, status: Status, wait: Duration) {
        self.with(|upstream| {
            upstream.answers.count(status.0, 1);
            upstream.answers.latency.observe(wait);
        });
    }

    pub fn failed(self, cause: Cause) {
        let name = match cause {
            Cause::Connect => "connect",
            Cause::Timeout => "timeout",
            Cause::Broken => "broken",
        };
        self.with(|upstream| *upstream.failures.entry(name.into()).or_default() += 1);
    }

    /// Counts bytes of a request body.
    pub fn sent(self, bytes: u64) {
        self.with(|upstream| upstream.answers.sent += bytes);
    }

    /// Counts bytes of a response body.
    pub fn received(self, bytes: u64) {
        self.with(|upstream| upstream.answers.received += bytes);
    }

    fn with(self, count: impl FnOnce(&mut UpstreamTraffic)) {
        with_counters(|counters| count(at(&mut counters.upstreams, self.0)));
    }
}

/// Counts a new session of the stream with this index into `Config::sites`.
pub fn open_stream(index: usize) -> StreamMeter {
    with_counters(|counters| *at(&mut counters.open_sessions, index) += 1);
    StreamMeter(index as u32)
}

/// Counts the traffic of one TCP connection or UDP flow, which is open until this is dropped.
pub struct StreamMeter(u32);

impl StreamMeter {
    /// Counts bytes from the client to `upstream`, and bytes back.
    #[inline]
    pub fn moved(&self, upstream: UpstreamMeter, received: u64, sent: u64) {
        with_counters(|counters| {
            let stream = at(&mut counters.streams, self.0 as usize);
            (stream.received, stream.sent) = (stream.received + received, stream.sent + sent);
            let upstream = &mut at(&mut counters.upstreams, upstream.0).answers;
            (upstream.received, upstream.sent) = (upstream.received + sent, upstream.sent + received);
        });
    }

    pub fn ended(&self, status: Status) {
        with_counters(|counters| at(&mut counters.streams, self.0 as usize).count(status.0, 1));
    }
}

impl Drop for StreamMeter {
    fn drop(&mut self) {
        with_counters(|counters| counters.open_sessions[self.0 as usize] -= 1);
    }
}

/// Whether anything has been counted since the last snapshot.
pub fn has_unreported() -> bool {
    with_counters(|counters| {
        counters.work.requests > counters.reported
            || counters.streams.iter().any(|traffic| *traffic != Traffic::default())
            || !counters.errors.is_empty()
    })
}

/// Returns the traffic since the last call. The caller fills in the figures that other modules keep.
pub fn take_snapshot(config: &Config) -> Snapshot {
    with_counters(|counters| {
        let sites = [""].into_iter().chain(config.sites.iter().map(|site| &*site.name));
        let mut snapshot = Snapshot {
            sites: take_named(&mut counters.sites, sites),
            upstreams: take_named(&mut counters.upstreams, config.upstreams.iter().map(|upstream| &*upstream.name)),
            errors: mem::take(&mut counters.errors),
            streams: take_named(&mut counters.streams, config.sites.iter().map(|site| &*site.name)),
            ..Snapshot::default()
        };
        let open = config.sites.iter().zip(&counters.open_sessions).filter(|(_, count)| **count > 0);
        snapshot.stats.open_sessions = open.map(|(site, &count)| (site.name.clone(), count)).collect();
        snapshot.stats.work = counters.work;
        counters.reported = counters.work.requests;
        snapshot
    })
}

fn take_named<'a, T: Default + PartialEq>(list: &mut [T], names: impl Iterator<Item = &'a str>) -> BTreeMap<String, T> {
    let used = names.zip(list).filter(|(_, counts)| **counts != T::default());
    used.map(|(name, counts)| (name.into(), mem::take(counts))).collect()
}

#[inline(always)]
fn at<T: Default>(list: &mut Vec<T>, index: usize) -> &mut T {
    if list.len() <= index {
        list.resize_with(index + 1, T::default);
    }
    &mut list[index]
}
