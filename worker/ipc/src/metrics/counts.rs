//! The counter types, and how they are summed.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::CacheCounts;

/// Counters for the requests of a site or an upstream. Short lists are stored inline, which avoids cache misses when
/// there are many sites.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Traffic {
    /// Responses: each status that has occurred, in order, and how often.
    pub statuses: SmallVec<[(u16, u64); 4]>,
    /// Body bytes received.
    pub received: u64,
    /// Body bytes sent.
    pub sent: u64,
    /// For a site, the time to the end of the response. For an upstream, the time to the response head.
    pub latency: Histogram,
}

impl Traffic {
    /// Returns the number of responses with a status in this range.
    pub fn responses(&self, statuses: impl std::ops::RangeBounds<u16>) -> u64 {
        let counts = self.statuses.iter().filter(|(status, _)| statuses.contains(status)).map(|&(_, count)| count);
        counts.fold(0, u64::wrapping_add)
    }

    /// Adds the counts of `other`.
    pub fn add(&mut self, other: &Self) {
        other.statuses.iter().for_each(|&(status, count)| self.count(status, count));
        self.received = self.received.wrapping_add(other.received);
        self.sent = self.sent.wrapping_add(other.sent);
        self.latency.add(&other.latency);
    }

    /// Adds `count` responses with this status. A status above 599 counts as 599, which bounds the list.
    #[inline]
    pub fn count(&mut self, status: u16, count: u64) {
        let status = status.clamp(100, 599);
        let index = self.statuses.iter().position(|&(known, _)| known >= status).unwrap_or(self.statuses.len());
        match self.statuses.get_mut(index) {
            Some((known, sum)) if *known == status => *sum = sum.wrapping_add(count),
            _ => self.statuses.insert(index, (status, count)),
        }
    }
}

/// Counters for the attempts to get a response from an upstream's servers.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct UpstreamTraffic {
    /// The attempts that got a response.
    pub answers: Traffic,
    /// The attempts that failed, by cause.
    pub failures: BTreeMap<String, u64>,
    /// The attempts that opened a new connection.
    pub opened: u64,
    /// The attempts that reused a connection from the pool.
    pub reused: u64,
}

impl UpstreamTraffic {
    /// Adds the counts of `other`.
    pub fn add(&mut self, other: &Self) {
        self.answers.add(&other.answers);
        for (cause, count) in &other.failures {
            let sum = self.failures.entry(cause.clone()).or_default();
            *sum = sum.wrapping_add(*count);
        }
        self.opened = self.opened.wrapping_add(other.opened);
        self.reused = self.reused.wrapping_add(other.reused);
    }
}

/// A histogram of durations.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Histogram {
    /// One count for each of [`Self::BOUNDS_US`], not cumulative, and a last one for longer durations. Trailing zeros
    /// are left out.
    pub buckets: SmallVec<[u64; 4]>,
    /// The sum of all durations, in microseconds.
    pub sum_us: u64,
}

impl Histogram {
    /// The inclusive upper bounds of the buckets, in microseconds. Other bounds would need a new field, since old
    /// workers go on sending these.
    pub const BOUNDS_US: [u64; 15] = [
        1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000, 2_500_000, 5_000_000,
        10_000_000, 30_000_000, 60_000_000,
    ];

    /// Returns the cumulative count at each bound, followed by the total count.
    pub fn cumulative(&self) -> [u64; Self::BOUNDS_US.len() + 1] {
        std::array::from_fn(|bucket| self.buckets.iter().take(bucket + 1).copied().fold(0, u64::wrapping_add))
    }

    /// Records one duration.
    #[inline]
    pub fn observe(&mut self, span: Duration) {
        let micros = span.as_micros() as u64;
        self.count(Self::BOUNDS_US.iter().take_while(|&&bound| bound < micros).count(), 1);
        self.sum_us = self.sum_us.wrapping_add(micros);
    }

    fn add(&mut self, other: &Self) {
        (0..=Self::BOUNDS_US.len()).zip(&other.buckets).for_each(|(bucket, &count)| self.count(bucket, count));
        self.sum_us = self.sum_us.wrapping_add(other.sum_us);
    }

    #[inline]
    fn count(&mut self, bucket: usize, count: u64) {
        if self.buckets.len() <= bucket {
            self.buckets.resize(bucket + 1, 0);
        }
        self.buckets[bucket] = self.buckets[bucket].wrapping_add(count);
    }
}

/// The counters of one worker that belong to no site or upstream.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkerCounters {
    /// Requests that have ended.
    pub requests: u64,
    /// Connections accepted.
    pub accepted: u64,
    /// TLS handshakes with clients that made a new session.
    pub full_handshakes: u64,
    /// TLS handshakes that resumed a session.
    pub resumed_handshakes: u64,
    /// TLS handshakes that either side refused.
    pub failed_handshakes: u64,
    /// The time that the event loop was busy, in microseconds.
    pub busy_us: u64,
    /// Hits in the file cache.
    pub cache_hits: u64,
    /// Files that had to be loaded from disk.
    pub cache_misses: u64,
    /// The outcomes of the response cache.
    pub cached: CacheCounts,
    /// Log lines that could not be written.
    pub dropped_log_lines: u64,
}

impl WorkerCounters {
    /// Returns the sum of both.
    pub fn plus(self, other: Self) -> Self {
        self.zip(other, u64::wrapping_add)
    }

    /// Returns the increase since `earlier`.
    pub fn since(self, earlier: Self) -> Self {
        self.zip(earlier, u64::saturating_sub)
    }

    fn zip(self, other: Self, join: fn(u64, u64) -> u64) -> Self {
        Self {
            requests: join(self.requests, other.requests),
            accepted: join(self.accepted, other.accepted),
            full_handshakes: join(self.full_handshakes, other.full_handshakes),
            resumed_handshakes: join(self.resumed_handshakes, other.resumed_handshakes),
            failed_handshakes: join(self.failed_handshakes, other.failed_handshakes),
            busy_us: join(self.busy_us, other.busy_us),
            cache_hits: join(self.cache_hits, other.cache_hits),
            cache_misses: join(self.cache_misses, other.cache_misses),
            cached: self.cached.zip(other.cached, join),
            dropped_log_lines: join(self.dropped_log_lines, other.dropped_log_lines),
        }
    }
}

#[cfg(test)]
mod tests {
    use smallvec::smallvec;

    use super::*;

    #[test]
    fn a_bound_belongs_to_the_bucket_under_it() {
        let mut histogram = Histogram::default();
        for micros in [0, 1_000, 1_001, 60_000_000, 60_000_001] {
            histogram.observe(Duration::from_micros(micros));
        }
        assert_eq!(histogram.cumulative(), [2, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 4, 5]);
    }

    #[test]
    fn the_largest_counts_that_a_worker_can_report_wrap_around() {
        let latency = Histogram { buckets: smallvec![u64::MAX, 3], sum_us: 0 };
        let traffic = Traffic { statuses: smallvec![(200, u64::MAX), (404, 3)], latency, ..Traffic::default() };
        assert_eq!((traffic.responses(..), traffic.latency.cumulative()[1]), (2, 2));
    }

    #[test]
    fn statuses_add_up_in_order_and_within_bounds() {
        let mut traffic = Traffic { statuses: smallvec![(200, 1), (502, 1)], ..Traffic::default() };
        traffic.add(&Traffic { statuses: smallvec![(999, 1), (404, 2), (200, 3), (600, 1)], ..Traffic::default() });
        assert_eq!(traffic.statuses[..], [(200, 4), (404, 2), (502, 1), (599, 2)]);
    }
}
