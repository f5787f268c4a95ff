//! The state of the rate limits: for each key, the time until which it has spent its allowance.

use std::{cmp::Reverse, collections::HashMap};

use serde::{Deserialize, Serialize};
use worker::channel::Spent;

use crate::supervisor::Time;

/// As many as fit in a new worker's channel. A key beyond them is still limited; only a new worker starts it afresh.
const MAX_KEYS: usize = 1 << 16;
/// A full table is swept at most this often, in microseconds.
const SWEEP_EVERY: u64 = 1_000_000;

/// Times are microseconds of [`Time`].
#[derive(Default, Serialize, Deserialize)]
pub struct Debts {
    paid_at: HashMap<u64, u64>,
    #[serde(skip)]
    next_sweep: u64,
}

impl Debts {
    pub fn charge(&mut self, spent: &[Spent], now: Time) {
        let now = now.as_micros() as u64;
        if self.paid_at.len() + spent.len() > self.paid_at.capacity().min(MAX_KEYS) && self.next_sweep <= now {
            self.paid_at.retain(|_, paid_at| *paid_at > now);
            self.next_sweep = now + SWEEP_EVERY;
        }
        for &Spent { key, micros } in spent {
            if self.paid_at.len() < MAX_KEYS || self.paid_at.contains_key(&key) {
                let paid_at = self.paid_at.entry(key).or_default();
                *paid_at = now.max(*paid_at).saturating_add(micros);
            }
        }
    }

    /// What is still owed, the largest debt first.
    pub fn outstanding(&self, now: Time) -> Vec<Spent> {
        let now = now.as_micros() as u64;
        let owing = self.paid_at.iter().filter(|(_, paid_at)| **paid_at > now);
        let mut debts: Vec<_> = owing.map(|(&key, paid_at)| Spent { key, micros: paid_at - now }).collect();
        debts.sort_unstable_by_key(|debt| Reverse(debt.micros));
        debts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spent(key: u64, seconds: u64) -> Spent {
        Spent { key, micros: seconds * 1_000_000 }
    }

    #[test]
    fn a_debt_adds_up_and_runs_down() {
        let mut debts = Debts::default();
        debts.charge(&[spent(1, 3), spent(2, 1), spent(3, 1)], Time::from_secs(10));
        debts.charge(&[spent(1, 4), spent(2, 2)], Time::from_secs(12));
        assert_eq!(debts.outstanding(Time::from_secs(13)), [spent(1, 4), spent(2, 1)]);
    }

    #[test]
    fn a_flood_of_keys_is_bounded_and_makes_room_once_it_is_paid() {
        let mut debts = Debts::default();
        let flood: Vec<_> = (0..2 * MAX_KEYS as u64).map(|key| spent(key, 1)).collect();
        debts.charge(&flood, Time::from_secs(10));
        assert_eq!(debts.outstanding(Time::from_secs(10)).len(), MAX_KEYS);
        debts.charge(&[spent(u64::MAX, 5)], Time::from_secs(12));
        assert_eq!(debts.outstanding(Time::from_secs(12)), [spent(u64::MAX, 5)]);
    }
}
