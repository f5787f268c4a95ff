//! The table behind `rate_limit`: the generic cell rate algorithm (GCRA).
//!
//! Each request puts its key in debt for one interval of the rate, and debts run down with the clock. A key that owes
//! a whole burst is refused. The master's table is the authority, and each worker has one for what it knows. Times are
//! microseconds of CLOCK_MONOTONIC.

use std::{cmp::Reverse, collections::HashMap};

use hashlink::LruCache;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::message::{Lease, LeaseRequest, Rate, Usage};

/// With more keys in debt than this, the least recently used key is forgotten.
pub const MAX_KEYS: usize = 1 << 16;
/// How long a worker may keep leased tokens before it returns them, in microseconds.
pub const LEASE_TIME: u64 = 20_000;

/// For each key, the time at which it will have paid its debt: GCRA's theoretical arrival time.
pub struct Gcra(LruCache<u64, u64>);

/// The form in which the table is saved across an upgrade.
#[derive(Serialize, Deserialize)]
struct Saved {
    paid_at: HashMap<u64, u64>,
}

impl Gcra {
    /// Returns how many requests the key may make now.
    pub fn available(&mut self, key: u64, rate: Rate, now: u64) -> u32 {
        let allowance = rate.interval_us.saturating_mul(rate.burst.into());
        allowance.saturating_sub(self.paid_at(key, now) - now).checked_div(rate.interval_us).unwrap_or(0) as u32
    }

    /// Returns the time until the key may make a request.
    pub fn wait(&mut self, key: u64, rate: Rate, now: u64) -> u64 {
        (self.paid_at(key, now) - now)
            .saturating_sub(rate.interval_us.saturating_mul(rate.burst.saturating_sub(1).into()))
    }

    /// Adds to a key's debt.
    pub fn charge(&mut self, Usage { key, micros }: Usage, now: u64) {
        let paid_at = self.paid_at(key, now).saturating_add(micros);
        self.set(key, paid_at, now);
    }

    /// Replaces a key's debt.
    pub fn set(&mut self, key: u64, paid_at: u64, now: u64) {
        self.0.insert(key, paid_at);
        // Each call may add a key, and evicts at most one whose debt is paid. So light traffic keeps the table small.
        if self.0.iter().next().is_some_and(|(_, &paid_at)| paid_at <= now) {
            self.0.remove_lru();
        }
    }

    /// Records the tokens that a worker has used and returned, and grants as much of what it wants as the key can
    /// afford.
    ///
    /// Tokens in advance are granted only from the upper half of the burst, and all `workers` together get no more
    /// than the rate earns in [`LEASE_TIME`]. So tokens that lie unused in one worker do not starve another.
    pub fn lease(&mut self, request: &LeaseRequest, workers: usize, now: u64) -> Lease {
        let &LeaseRequest { key, rate, used, used_at_us, returned, wanted, prefetch } = request;
        let cost = |tokens: u32| rate.interval_us.saturating_mul(tokens.into());
        let since = if used > 0 { used_at_us.min(now) } else { now };
        let paid_at = self.paid_at(key, since).saturating_add(cost(used)).saturating_sub(cost(returned));
        self.0.insert(key, paid_at);
        let available = self.available(key, rate, now);
        let mut tokens = wanted.min(available);
        if prefetch {
            let earned = LEASE_TIME.checked_div(rate.interval_us).unwrap_or(0) as u32;
            tokens += earned.min((available - tokens).saturating_sub(rate.burst.div_ceil(2))) / workers.max(1) as u32;
        }
        self.charge(Usage { key, micros: cost(tokens) }, now);
        Lease { key, tokens, paid_at_us: self.paid_at(key, now) }
    }

    /// Returns the debts that are still open, largest first.
    pub fn outstanding(&self, now: u64) -> Vec<Usage> {
        let owing = self.0.iter().filter(|(_, paid_at)| **paid_at > now);
        let mut debts: Vec<_> = owing.map(|(&key, paid_at)| Usage { key, micros: paid_at - now }).collect();
        debts.sort_unstable_by_key(|debt| Reverse(debt.micros));
        debts
    }

    /// Returns when the key's debt is paid, but no earlier than `now`. Marks the key as recently used.
    fn paid_at(&mut self, key: u64, now: u64) -> u64 {
        self.0.get(&key).map_or(now, |&paid_at| paid_at.max(now))
    }
}

impl Default for Gcra {
    fn default() -> Self {
        Self(LruCache::new(MAX_KEYS))
    }
}

impl Serialize for Gcra {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Saved { paid_at: self.0.iter().map(|(&key, &paid_at)| (key, paid_at)).collect() }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Gcra {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut table = Self::default();
        table.0.extend(Saved::deserialize(deserializer)?.paid_at);
        Ok(table)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000;

    fn request(rate: Rate, wanted: u32) -> LeaseRequest {
        LeaseRequest { key: 1, rate, used: 0, used_at_us: 0, returned: 0, wanted, prefetch: true }
    }

    #[test]
    fn a_debt_adds_up_and_runs_down() {
        let spent = |key, seconds| Usage { key, micros: seconds * SECOND };
        let mut table = Gcra::default();
        [spent(1, 3), spent(2, 1), spent(3, 1)].into_iter().for_each(|spent| table.charge(spent, 10 * SECOND));
        [spent(1, 4), spent(2, 2)].into_iter().for_each(|spent| table.charge(spent, 12 * SECOND));
        assert_eq!(table.outstanding(13 * SECOND), [spent(1, 4), spent(2, 1)]);
    }

    #[test]
    fn leases_never_exceed_the_burst_and_the_rate() {
        let (rate, mut table) = (Rate { interval_us: 1000, burst: 200 }, Gcra::default());
        let (mut random, mut granted) = (fastrand::Rng::with_seed(1), 0);
        for now in (0..=SECOND).step_by(500) {
            granted += u64::from(table.lease(&request(rate, random.u32(1..9)), 4, now).tokens);
            assert!(granted <= 200 + now / 1000);
        }
        assert_eq!(granted, 1200);
    }

    #[test]
    fn only_a_fast_rate_with_much_to_spare_is_leased_in_advance_and_unused_tokens_come_back() {
        let (fast, slow) = (Rate { interval_us: 100, burst: 1000 }, Rate { interval_us: SECOND, burst: 1000 });
        assert_eq!(Gcra::default().lease(&request(slow, 1), 4, 0).tokens, 1);
        let mut table = Gcra::default();
        assert_eq!(table.lease(&request(fast, 1), 4, 0).tokens, 51);
        table.lease(&LeaseRequest { returned: 50, prefetch: false, ..request(fast, 0) }, 4, 0);
        assert_eq!(table.available(1, fast, 0), 999);
        assert_eq!(table.lease(&request(fast, 600), 4, 0).tokens, 600);
    }

    #[test]
    fn a_request_that_is_reported_late_counts_from_when_it_passed() {
        let (rate, mut table) = (Rate { interval_us: SECOND, burst: 1 }, Gcra::default());
        let late = LeaseRequest { used: 1, used_at_us: 5 * SECOND, ..request(rate, 0) };
        assert_eq!(table.lease(&late, 2, 5 * SECOND + 9000).paid_at_us, 6 * SECOND);
    }

    #[test]
    fn a_flood_of_keys_is_bounded_and_frees_no_client_that_keeps_asking() {
        let (rate, mut table) = (Rate { interval_us: SECOND, burst: 1 }, Gcra::default());
        for key in 0..2 * MAX_KEYS as u64 {
            table.charge(Usage { key, micros: SECOND }, 1);
            assert!(key % 1000 != 0 || table.wait(0, rate, 1) == SECOND);
        }
        assert_eq!(table.0.len(), MAX_KEYS);
    }
}
