//! Limits on what a client may have open at once, exact over all workers. This module knows no protocol.
//!
//! The master leases permits for each key, and never has more out than the limit. A worker keeps those that it no
//! longer uses, so a client below its limit costs a message only when it first comes, or reaches a new peak. The master
//! recalls spare permits before it refuses anyone.

mod client_limit;
mod lease;

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    rc::Rc,
    time::Duration,
};

use foldhash::HashMap;
use futures_lite::future;
use ipc::{PermitUpdate, ToMaster};

use self::lease::Lease;
use crate::{
    master::MasterLink,
    runtime::{self, Event, Time},
};

pub use self::{
    client_limit::{ClientLimit, TooManyConnections},
    lease::Permit,
};

/// The most keys in one message, so that neither process spends long on it.
const BATCH: usize = 512;
/// If the master does not respond for this long, each worker enforces its share of a limit alone.
const MASTER_TIMEOUT: Duration = Duration::from_secs(2);
/// How often a lease is checked for disuse. One that has not been used since the last check is returned.
const IDLE_CHECK: Duration = Duration::from_secs(10);
/// The checks that fall due within this time are made together, so that their leases share a message.
const CHECK_SLACK: Duration = Duration::from_millis(250);

/// One worker's leases.
pub struct Permits {
    master: &'static MasterLink,
    workers: u32,
    leases: RefCell<HashMap<u64, Rc<Lease>>>,
    /// Every lease, with the time of its next check for disuse, soonest first.
    checks: RefCell<VecDeque<(Time, Rc<Lease>)>>,
    /// The leases that have an update for the master.
    unreported: RefCell<VecDeque<Rc<Lease>>>,
    changed: Event,
    /// Since when the master has owed an answer, and sent nothing.
    silent_since: Cell<Option<Time>>,
}

impl Permits {
    /// Starts the task that talks to the master. It sleeps while there is no lease.
    pub fn new(workers: usize, master: &'static MasterLink) -> &'static Self {
        let permits: &Self = Box::leak(Box::new(Self {
            master,
            workers: workers as u32,
            leases: RefCell::default(),
            checks: RefCell::default(),
            unreported: RefCell::default(),
            changed: Event::default(),
            silent_since: Cell::new(None),
        }));
        runtime::spawn(permits.sync());
        permits
    }

    /// Takes one of the `max` permits of `key`. Returns `None` if all are in use. May wait for the master, for at most
    /// `MASTER_TIMEOUT`.
    pub async fn acquire(&self, key: u64, max: u32) -> Option<Permit> {
        let lease = self.lease(key, max);
        match lease.take_spare() {
            Some(permit) => Some(permit),
            None => Box::pin(self.wait(lease)).await,
        }
    }

    /// Takes a permit even if that exceeds the limit, for something that is open already.
    pub fn force(&self, key: u64, max: u32) -> Permit {
        self.overdraw(&self.lease(key, max))
    }

    /// Applies the master's grants and recalls.
    pub fn on_update(&self, PermitUpdate { grants, recalls }: PermitUpdate) {
        self.silent_since.set(None);
        self.changed.notify();
        let leases = self.leases.borrow();
        for (lease, permits) in grants.iter().filter_map(|grant| Some((leases.get(&grant.key)?, grant.permits))) {
            lease.on_grant(permits);
        }
        for key in recalls {
            // The recall may have crossed the return of the lease, and still needs an answer.
            let lease = leases.get(&key).cloned().unwrap_or_else(|| Lease::new(key, 0));
            lease.recall();
            self.report(&lease);
        }
    }

    fn lease(&self, key: u64, max: u32) -> Rc<Lease> {
        let mut leases = self.leases.borrow_mut();
        Rc::clone(leases.entry(key).or_insert_with(|| {
            let lease = Lease::new(key, max);
            self.checks.borrow_mut().push_back((runtime::now() + IDLE_CHECK, Rc::clone(&lease)));
            lease
        }))
    }

    async fn wait(&self, lease: Rc<Lease>) -> Option<Permit> {
        if !self.is_master_stalled() {
            let ticket = lease.enqueue()?;
            let decided = lease.changed.wait_for(|| {
                let decision = ticket.decision();
                if decision.is_none() && lease.may_ask_at().is_some_and(|time| runtime::poll_until(time).is_ready()) {
                    self.report(&lease);
                }
                decision.map(Some)
            });
            let timeout = async {
                runtime::sleep(MASTER_TIMEOUT).await;
                None
            };
            if let Some(decision) = future::or(decided, timeout).await {
                return decision;
            }
        }
        (lease.in_use() < lease.max.div_ceil(self.workers)).then(|| self.overdraw(&lease))
    }

    fn overdraw(&self, lease: &Rc<Lease>) -> Permit {
        lease.take_spare().unwrap_or_else(|| {
            self.report(lease);
            lease.overdraw()
        })
    }

    fn is_master_stalled(&self) -> bool {
        self.silent_since.get().is_some_and(|since| runtime::now() >= since + MASTER_TIMEOUT)
    }

    /// Includes a lease in the next message to the master.
    fn report(&self, lease: &Rc<Lease>) {
        if !lease.is_unreported.replace(true) {
            self.unreported.borrow_mut().push_back(Rc::clone(lease));
            self.changed.notify();
        }
    }

    async fn sync(&self) {
        loop {
            let has_news = || !self.unreported.borrow().is_empty() && !self.is_master_stalled();
            let next_check = || self.checks.borrow().front().map(|&(time, _)| time + CHECK_SLACK);
            let is_due = || next_check().is_some_and(|time| runtime::poll_until(time).is_ready());
            self.changed.wait_until(|| has_news() || is_due()).await;
            // The other tasks of this turn may add requests, or free permits that a recall is about to count.
            runtime::yield_now().await;
            self.return_idle_leases();
            if has_news() {
                self.send_batch();
            }
        }
    }

    fn send_batch(&self) {
        let mut unreported = self.unreported.borrow_mut();
        let count = unreported.len().min(BATCH);
        let requests: Vec<_> = unreported.drain(..count).filter_map(|lease| lease.next_request()).collect();
        if self.silent_since.get().is_none() && requests.iter().any(|request| request.wanted > 0) {
            self.silent_since.set(Some(runtime::now()));
        }
        if !requests.is_empty() {
            self.master.send(&ToMaster::WantPermits(requests));
        }
    }

    fn return_idle_leases(&self) {
        let (mut checks, now) = (self.checks.borrow_mut(), runtime::now());
        for _ in 0..BATCH {
            let Some((_, lease)) = checks.pop_front_if(|(time, _)| *time <= now) else { break };
            if lease.expire() {
                self.leases.borrow_mut().remove(&lease.key);
                self.report(&lease);
            } else {
                checks.push_back((now + IDLE_CHECK, lease));
            }
        }
    }
}
