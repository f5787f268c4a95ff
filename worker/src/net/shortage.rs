//! Running out of descriptors: the errors that show it, and the queue in which requests wait for one.
//!
//! The queue closes nothing itself. It posts a [`Demand`], and the task that owns the idle connections answers it.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    future::poll_fn,
    io,
    os::fd::AsFd,
    task::Poll,
    time::Duration,
};

use futures_lite::future;
use smallvec::SmallVec;

use super::backoff::Backoff;
use crate::runtime::{self, CountGuard, Event, JobError, TaskId, Time};

/// No event tells when a descriptor is free again, so the head of the queue polls at this interval.
const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// The most descriptors that one call opens, as for a socket pair.
const PER_CALL: usize = 2;
/// How many descriptors `check_headroom` keeps free.
const HEADROOM: usize = 6;

/// An error that may come from a lack of descriptors or memory.
pub trait Shortage {
    /// Whether a call failed because this process or machine is short of descriptors or memory.
    fn is_shortage(&self) -> bool;
}

impl Shortage for io::Error {
    fn is_shortage(&self) -> bool {
        matches!(self.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOBUFS | libc::ENOMEM))
    }
}

impl Shortage for JobError {
    fn is_shortage(&self) -> bool {
        matches!(self, Self::Failed(error) if error.is_shortage())
    }
}

/// Whether a job failed for a shortage or a full offload pool, so that the same job may succeed later.
pub fn is_overload(error: &JobError) -> bool {
    matches!(error, JobError::Overloaded(_)) || error.is_shortage()
}

/// Whether this process could open `count` more descriptors.
pub fn has_descriptors(count: usize) -> bool {
    let copies = (0..count).map(|_| io::stderr().as_fd().try_clone_to_owned());
    !copies.collect::<io::Result<SmallVec<[_; HEADROOM]>>>().is_err_and(|error| error.is_shortage())
}

/// Fails with EMFILE unless a few descriptors are free. Any thread may call it.
pub fn check_headroom() -> io::Result<()> {
    if has_descriptors(HEADROOM) { Ok(()) } else { Err(io::Error::from_raw_os_error(libc::EMFILE)) }
}

/// A request to the owner of the idle connections to close some descriptors.
#[derive(Clone, Copy, Default)]
pub struct Demand {
    /// How many descriptors must be free.
    pub needed: usize,
    /// The longest time that a request has waited for them.
    pub waited: Duration,
}

/// The requests that wait for a descriptor, in order of arrival.
#[derive(Default)]
pub struct DescriptorQueue {
    /// The waiting requests, by ticket number. Each request has at most one entry.
    waiters: RefCell<BTreeMap<u64, TaskId>>,
    next_ticket: Cell<u64>,
    /// How long a request may wait. Until it is set, a shortage is an error at once.
    timeout: Cell<Duration>,
    timeout_changed: Event,
    demand: Cell<Option<Demand>>,
    demand_changed: Event,
    /// The descriptors that client connections hold for upstreams beyond their first, and the limit on those.
    extra: Cell<usize>,
    max_extra: Cell<usize>,
}

/// A request's position in the order of arrival, which it keeps across its attempts.
#[derive(Clone, Copy)]
struct Ticket {
    number: u64,
    since: Time,
}

impl DescriptorQueue {
    pub fn has_waiters(&self) -> bool {
        !self.waiters.borrow().is_empty()
    }

    /// Sets how long a request may wait. It also applies to the requests that are waiting.
    pub fn set_timeout(&self, timeout: Duration) {
        if self.timeout.replace(timeout) != timeout {
            self.timeout_changed.notify();
        }
    }

    /// Sets how many descriptors all client connections together may hold for upstreams beyond their first.
    pub fn set_max_extra(&self, count: usize) {
        self.max_extra.set(count);
    }

    /// Counts one more descriptor for a client connection that holds `held`, until the guards are dropped. Returns
    /// `None` if the connection must wait. So the streams of a few HTTP/2 connections cannot take every descriptor.
    #[inline]
    pub fn try_take_share<'a>(&'a self, held: &'a Cell<usize>) -> Option<[CountGuard<'a>; 2]> {
        let is_extra = held.get() > 0;
        let is_allowed = !is_extra || self.extra.get() < self.max_extra.get();
        is_allowed.then(|| [CountGuard::new(held, 1), CountGuard::new(&self.extra, is_extra.into())])
    }

    /// Waits until `try_take_share` succeeds, or until the timeout.
    pub async fn wait_for_share<'a>(&'a self, held: &'a Cell<usize>) -> Option<[CountGuard<'a>; 2]> {
        let (ticket, mut backoff) = (self.ticket(), Backoff::new());
        // Poll, because waking every waiter for each descriptor that is freed would be O(n²).
        while !self.has_expired(ticket) {
            backoff.sleep().await;
            if let Some(share) = self.try_take_share(held) {
                return Some(share);
            }
        }
        None
    }

    /// Waits for a demand. The caller should close what it can spare before it yields. Only one task may call this.
    pub async fn next_demand(&self) -> Demand {
        let demand = self.demand_changed.wait_for(|| self.demand.take()).await;
        self.demand_changed.notify();
        demand
    }

    /// Runs `open`, which needs a descriptor. If there is none, waits in the queue and tries again.
    ///
    /// Put any timeout inside `open`, so that the wait does not count against it.
    pub async fn open<T, E: Shortage, F: Future<Output = Result<T, E>>>(
        &self,
        mut open: impl FnMut() -> F,
    ) -> Result<T, E> {
        let (mut ticket, mut has_waited) = (None, false);
        loop {
            if ticket.is_some() || self.has_waiters() {
                Box::pin(self.wait(*ticket.get_or_insert_with(|| self.ticket()), has_waited)).await;
                has_waited = true;
            }
            match open().await {
                Err(error)
                    if error.is_shortage() && !self.has_expired(*ticket.get_or_insert_with(|| self.ticket())) => {}
                outcome => return outcome,
            }
        }
    }

    /// Runs `open` for a request that will hold the descriptor while it waits for another, as an upload holds its spool
    /// file. Such requests would deadlock if they took the last descriptors. So they stay out of the queue and let it
    /// go first, and `open` must call `check_headroom`. Tries for at most `max_wait`.
    pub async fn open_low_priority<T, E: Shortage, F: Future<Output = Result<T, E>>>(
        &self,
        max_wait: Duration,
        mut open: impl FnMut() -> F,
    ) -> Result<T, E> {
        let (ticket, mut backoff) = (self.ticket(), Backoff::new());
        loop {
            let is_last = self.has_expired(ticket) || runtime::now() >= ticket.since + max_wait;
            if is_last || !self.has_waiters() {
                match open().await {
                    Err(error) if error.is_shortage() && !is_last => self.post_demand(ticket, HEADROOM + 1),
                    outcome => return outcome,
                }
            }
            backoff.sleep().await;
        }
    }

    fn ticket(&self) -> Ticket {
        Ticket { number: self.next_ticket.replace(self.next_ticket.get() + 1), since: runtime::now() }
    }

    fn has_expired(&self, ticket: Ticket) -> bool {
        runtime::now() >= ticket.since + self.timeout.get()
    }

    fn post_demand(&self, ticket: Ticket, needed: usize) {
        let (open, waited) = (self.demand.get().unwrap_or_default(), runtime::now() - ticket.since);
        self.demand.set(Some(Demand { needed: needed.max(open.needed), waited: waited.max(open.waited) }));
        self.demand_changed.notify();
    }

    /// Waits until all earlier tickets have had their turn and descriptors are free, or until the timeout.
    async fn wait(&self, ticket: Ticket, has_waited: bool) {
        let waiter = Waiter { queue: self, number: ticket.number };
        let turn = async {
            poll_fn(|_| waiter.poll_first()).await;
            // An attempt that followed a wait may have failed for lack of memory, which `has_descriptors` does not see.
            if has_waited {
                runtime::sleep(POLL_INTERVAL).await;
            }
            while !has_descriptors(PER_CALL) {
                self.post_demand(ticket, PER_CALL);
                self.demand_changed.wait_until(|| self.demand.get().is_none()).await;
                if !has_descriptors(PER_CALL) {
                    runtime::sleep(POLL_INTERVAL).await;
                }
            }
        };
        let is_overdue = || runtime::poll_until(ticket.since + self.timeout.get()).is_ready();
        future::or(self.timeout_changed.wait_until(is_overdue), turn).await;
    }
}

/// An entry in the queue. Dropping it wakes the next.
struct Waiter<'a> {
    queue: &'a DescriptorQueue,
    number: u64,
}

impl Waiter<'_> {
    fn poll_first(&self) -> Poll<()> {
        let mut waiters = self.queue.waiters.borrow_mut();
        waiters.insert(self.number, TaskId::current());
        if waiters.keys().next() == Some(&self.number) { Poll::Ready(()) } else { Poll::Pending }
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let mut waiters = self.queue.waiters.borrow_mut();
        waiters.remove(&self.number);
        waiters.values().take(1).copied().for_each(TaskId::wake);
    }
}
