//! A worker's side of `rate_limit`. It leases tokens from the master, which keeps the count for the whole server.
//!
//! A request passes at once if the worker holds a token for its key. It also passes at once, "on credit", if the master
//! has confirmed all earlier requests for that key and the key had plenty of tokens left. Otherwise it waits for a
//! lease. So a key gets its burst, plus at most one request from each worker but the one that took the last token.

use std::{
    cell::{Cell, RefCell},
    time::Duration,
};

use foldhash::HashMap;
use futures_lite::future;
use ipc::{
    Lease, LeaseRequest, Rate, ToMaster, Usage,
    gcra::{Gcra, LEASE_TIME, MAX_KEYS},
};

use crate::{
    master::MasterLink,
    runtime::{self, Event, Time},
};

/// The pause between two messages to the master while no request waits.
const PAUSE: Duration = Duration::from_millis(5);
/// The most keys in one message, so that neither process spends long on it.
const BATCH: usize = 512;
/// If the master does not respond for this long, each worker enforces its share of a limit alone.
const MASTER_TIMEOUT: Duration = Duration::from_secs(2);

/// The rate-limit state of one worker.
pub struct Limiter {
    master: &'static MasterLink,
    workers: u32,
    /// The master's last known GCRA state of each key, plus the requests that have passed on credit since.
    known: RefCell<Gcra>,
    /// The keys in recent use. A task runs `sync` while there are any.
    keys_in_use: RefCell<HashMap<u64, KeyState>>,
    syncing: Cell<bool>,
    /// When the outstanding message to the master was sent. There is at most one.
    asked_at: Cell<Option<Time>>,
    answered: Event,
    /// Whether the next message should leave without a pause.
    is_urgent: Cell<bool>,
    became_urgent: Event,
}

/// The lease and the unreported usage of one key.
struct KeyState {
    rate: Rate,
    tokens: u32,
    /// When `tokens` go back to the master. `None` before the first lease.
    expires: Option<Time>,
    /// How many requests have passed on credit and are not reported to the master yet. `used_at` is the time of the
    /// first.
    used: u32,
    used_at: Time,
    waiting: u32,
    /// Whether the key is in the outstanding message to the master.
    asked: bool,
}

/// `Ok` if a request passes, or else the time after which the client may retry.
type Decision = Result<(), Duration>;

impl Limiter {
    pub fn new(workers: usize, master: &'static MasterLink) -> Self {
        Self {
            master,
            workers: workers as u32,
            known: RefCell::default(),
            keys_in_use: RefCell::default(),
            syncing: Cell::new(false),
            asked_at: Cell::new(None),
            answered: Event::default(),
            is_urgent: Cell::new(false),
            became_urgent: Event::default(),
        }
    }

    /// Decides on a request. `None` means that the caller must use `wait`.
    pub fn try_admit(&'static self, key: u64, rate: Rate) -> Option<Decision> {
        if let Some(decision) = self.decide_by_lease(key, rate) {
            return Some(decision);
        }
        let is_stalled = self.asked_at.get().is_some_and(|since| runtime::now() >= since + MASTER_TIMEOUT);
        if is_stalled || self.keys_in_use.borrow().len() >= MAX_KEYS {
            return Some(self.pass_on_credit(key, rate, self.workers));
        }
        let is_confirmed = self.keys_in_use.borrow().get(&key).is_none_or(KeyState::is_confirmed);
        let available = self.known.borrow_mut().available(key, rate, runtime::now().as_micros());
        (is_confirmed && available >= self.workers.min(rate.burst)).then(|| self.pass_on_credit(key, rate, 1))
    }

    /// Decides on a request once the master has answered, or has failed to in time.
    pub async fn wait(&'static self, key: u64, rate: Rate) -> Decision {
        self.update(key, rate, |state| state.waiting += 1);
        let _waiting = Waiting { limiter: self, key };
        let leased = self.answered.wait_for(|| {
            let decision = self.decide_by_lease(key, rate);
            if decision.is_none() && !self.is_urgent.replace(true) {
                self.became_urgent.notify();
            }
            decision
        });
        let alone = async {
            runtime::sleep(MASTER_TIMEOUT).await;
            self.pass_on_credit(key, rate, self.workers)
        };
        future::or(leased, alone).await
    }

    /// Applies the leases with which the master has responded.
    pub fn on_leases(&self, leases: &[Lease]) {
        let now = runtime::now();
        for &Lease { key, tokens, paid_at_us } in leases {
            self.known.borrow_mut().set(key, paid_at_us, now.as_micros());
            if let Some(state) = self.keys_in_use.borrow_mut().get_mut(&key) {
                state.tokens += tokens;
                (state.expires, state.asked) = (Some(now + Duration::from_micros(LEASE_TIME)), false);
            }
        }
        self.asked_at.set(None);
        self.answered.notify();
    }

    /// Records the keys that other workers have used up.
    pub fn on_exhausted(&self, keys: &[(u64, u64)]) {
        let mut known = self.known.borrow_mut();
        keys.iter().for_each(|&(key, paid_at)| known.set(key, paid_at, runtime::now().as_micros()));
    }

    /// Records usage from before this worker's start, or from workers of a release that does not lease.
    pub fn on_usage(&self, batch: &[Usage]) {
        let mut known = self.known.borrow_mut();
        batch.iter().for_each(|&spent| known.charge(spent, runtime::now().as_micros()));
    }

    /// Passes a request for which there is a token, and refuses one whose key is known to be exhausted.
    fn decide_by_lease(&self, key: u64, rate: Rate) -> Option<Decision> {
        if let Some(state) = self.keys_in_use.borrow_mut().get_mut(&key).filter(|state| state.tokens > 0) {
            state.tokens -= 1;
            return Some(Ok(()));
        }
        let wait = self.known.borrow_mut().wait(key, rate, runtime::now().as_micros());
        (wait > 0).then_some(Err(Duration::from_micros(wait)))
    }

    /// Passes a request without a token. In this worker's table it counts `weight` times, until the master answers.
    fn pass_on_credit(&'static self, key: u64, rate: Rate, weight: u32) -> Decision {
        if let Some(decision) = self.decide_by_lease(key, rate) {
            return decision;
        }
        let now = runtime::now();
        self.known.borrow_mut().charge(Usage { key, micros: rate.interval_us * u64::from(weight) }, now.as_micros());
        if self.keys_in_use.borrow().len() < MAX_KEYS {
            self.update(key, rate, |state| {
                state.used_at = if state.used == 0 { now } else { state.used_at };
                state.used = state.used.saturating_add(1);
            });
        }
        Ok(())
    }

    fn update(&'static self, key: u64, rate: Rate, change: impl FnOnce(&mut KeyState)) {
        let new =
            KeyState { rate, tokens: 0, expires: None, used: 0, used_at: Time::default(), waiting: 0, asked: false };
        change(self.keys_in_use.borrow_mut().entry(key).or_insert(new));
        if !self.syncing.replace(true) {
            runtime::spawn(self.sync());
        }
    }

    /// Sends the master one message at a time, until no key is in use.
    async fn sync(&self) {
        while !self.keys_in_use.borrow().is_empty() {
            let requests = self.collect_requests();
            self.is_urgent.set(requests.len() == BATCH);
            if !requests.is_empty() {
                self.master.send(&ToMaster::WantLeases(requests));
                self.asked_at.set(Some(runtime::now()));
                self.answered.wait_until(|| self.asked_at.get().is_none()).await;
            }
            future::or(self.became_urgent.wait_until(|| self.is_urgent.get()), runtime::sleep(PAUSE)).await;
        }
        self.syncing.set(false);
    }

    /// Builds the next message to the master, and forgets the keys that have nothing left to report.
    fn collect_requests(&self) -> Vec<LeaseRequest> {
        let mut requests = Vec::new();
        self.keys_in_use.borrow_mut().retain(|&key, state| {
            if requests.len() < BATCH {
                requests.extend(state.next_request(key));
            }
            !(state.is_confirmed() && state.tokens == 0 && state.has_expired())
        });
        requests
    }
}

impl KeyState {
    fn is_confirmed(&self) -> bool {
        self.used == 0 && self.waiting == 0 && !self.asked
    }

    fn has_expired(&self) -> bool {
        self.expires.is_none_or(|expires| expires <= runtime::now())
    }

    fn next_request(&mut self, key: u64) -> Option<LeaseRequest> {
        let returned = if self.has_expired() { self.tokens.saturating_sub(self.waiting) } else { 0 };
        self.tokens -= returned;
        let (used, wanted) = (std::mem::take(&mut self.used), self.waiting.saturating_sub(self.tokens));
        self.asked = used > 0 || wanted > 0 || returned > 0;
        // A key that is used again within its lease is likely to stay busy, so ask for tokens ahead.
        let prefetch = self.expires.is_some() && returned == 0;
        let (rate, used_at_us) = (self.rate, self.used_at.as_micros());
        self.asked.then_some(LeaseRequest { key, rate, used, used_at_us, returned, wanted, prefetch })
    }
}

/// Counts a request as waiting until it is decided or cancelled.
struct Waiting<'a> {
    limiter: &'a Limiter,
    key: u64,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if let Some(state) = self.limiter.keys_in_use.borrow_mut().get_mut(&self.key) {
            state.waiting -= 1;
        }
    }
}
