//! This worker's own counters, and the calls that count.

use std::{cell::RefCell, collections::BTreeMap, mem, time::Duration};

use conf::Config;
use ipc::metrics::{Snapshot, Traffic, UpstreamTraffic, Work};

use crate::message::Status;

thread_local! {
    static TALLY: RefCell<Tally> = RefCell::default();
}

/// The lists grow to the highest index in use, and start again at each snapshot.
#[derive(Default)]
struct Tally {
    /// First the requests that found no site.
    sites: Vec<Traffic>,
    upstreams: Vec<UpstreamTraffic>,
    work: Work,
    /// `work.requests` at the last snapshot.
    reported: u64,
}

/// Counts a request that has ended. `site` is an index into `Config::sites`.
pub fn request(site: Option<usize>, status: Status, received: u64, sent: u64, duration: Duration) {
    TALLY.with_borrow_mut(|tally| {
        tally.work.requests += 1;
        let traffic = at(&mut tally.sites, site.map_or(0, |index| index + 1));
        traffic.count(status.0, 1);
        traffic.received += received;
        traffic.sent += sent;
        // How long a tunnel stays open is no latency.
        if status != Status::SWITCHING_PROTOCOLS {
            traffic.latency.observe(duration);
        }
    });
}

pub fn accepted_connection() {
    TALLY.with_borrow_mut(|tally| tally.work.accepted += 1);
}

pub fn handshake(resumed: bool) {
    TALLY.with_borrow_mut(|tally| match resumed {
        true => tally.work.resumed_handshakes += 1,
        false => tally.work.full_handshakes += 1,
    });
}

pub fn failed_handshake() {
    TALLY.with_borrow_mut(|tally| tally.work.failed_handshakes += 1);
}

pub fn dropped_log_lines(count: u64) {
    TALLY.with_borrow_mut(|tally| tally.work.dropped_log_lines += count);
}

/// The counters of the upstream with this index into `Config::upstreams`.
pub fn upstream(index: usize) -> UpstreamMeter {
    UpstreamMeter(index)
}

/// Why an attempt got no whole answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// There was no server to try, or no connection to it.
    Connect,
    /// It kept silent for too long.
    Timeout,
    /// It closed the connection, or sent what is no response.
    Broken,
}

/// An attempt whose answer breaks off is both `answered` and `failed`, and one whose client leaves may be neither.
#[derive(Debug, Clone, Copy)]
pub struct UpstreamMeter(usize);

impl UpstreamMeter {
    /// An attempt has a connection: one from the pool, or a new one.
    pub fn connected(self, reused: bool) {
        self.with(|upstream| *(if reused { &mut upstream.reused } else { &mut upstream.opened }) += 1);
    }

    /// The final head came, `wait` after the attempt began.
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

    /// Bytes of a request's body.
    pub fn sent(self, bytes: u64) {
        self.with(|upstream| upstream.answers.sent += bytes);
    }

    /// Bytes of an answer's body.
    pub fn received(self, bytes: u64) {
        self.with(|upstream| upstream.answers.received += bytes);
    }

    fn with(self, count: impl FnOnce(&mut UpstreamTraffic)) {
        TALLY.with_borrow_mut(|tally| count(at(&mut tally.upstreams, self.0)));
    }
}

/// Whether a request has ended since the last snapshot.
pub fn has_news() -> bool {
    TALLY.with_borrow(|tally| tally.work.requests > tally.reported)
}

/// Takes the traffic since the last call. What other modules keep is left for the caller to fill in.
pub fn take_snapshot(config: &Config) -> Snapshot {
    TALLY.with_borrow_mut(|tally| {
        let sites = [""].into_iter().chain(config.sites.iter().map(|site| &*site.name));
        let mut snapshot = Snapshot {
            sites: take_named(&mut tally.sites, sites),
            upstreams: take_named(&mut tally.upstreams, config.upstreams.iter().map(|upstream| &*upstream.name)),
            ..Snapshot::default()
        };
        snapshot.vitals.work = tally.work;
        tally.reported = tally.work.requests;
        snapshot
    })
}

fn take_named<'a, T: Default + PartialEq>(list: &mut [T], names: impl Iterator<Item = &'a str>) -> BTreeMap<String, T> {
    let used = names.zip(list).filter(|(_, counts)| **counts != T::default());
    used.map(|(name, counts)| (name.into(), mem::take(counts))).collect()
}

#[inline]
fn at<T: Default>(list: &mut Vec<T>, index: usize) -> &mut T {
    if list.len() <= index {
        list.resize_with(index + 1, T::default);
    }
    &mut list[index]
}
