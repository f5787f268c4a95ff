//! Running out of descriptors: how it shows, and the queue in which requests wait for one.

use std::{
    cell::{Cell, OnceCell, RefCell},
    collections::BTreeMap,
    future::poll_fn,
    io,
    os::fd::AsFd,
    task::{Poll, Waker},
    time::Duration,
};

use futures_lite::future;
use smallvec::SmallVec;

use crate::runtime::{self, Time};

/// No event tells when a descriptor is free again, so the first in the queue looks this often.
const PAUSE: Duration = Duration::from_millis(5);
/// The most descriptors that one call opens, as for a socket pair.
const PER_CALL: usize = 2;
/// What `check_headroom` keeps free.
const HEADROOM: usize = 6;

thread_local! {
    static QUEUE: Queue = Queue::default();
}

/// The owner of the descriptors that can be closed, which belong to layers that this one cannot see.
pub trait Reclaim {
    /// Closes what can be spared for a request that has `waited` so long for `needed` descriptors.
    fn reclaim(&self, waited: Duration, needed: usize);
    /// How long a request may wait.
    fn patience(&self) -> Duration;
}

#[derive(Default)]
struct Queue {
    owner: OnceCell<&'static dyn Reclaim>,
    /// By order of arrival. There is at most one for each request.
    waiters: RefCell<BTreeMap<u64, Waker>>,
    arrivals: Cell<u64>,
}

/// Whether a call failed because this process or machine is short of descriptors or memory.
pub fn is_shortage(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOBUFS | libc::ENOMEM))
}

/// The same, or because the offload pool is full or stalled. Neither is the peer's fault.
pub fn is_overload(error: &io::Error) -> bool {
    is_shortage(error) || error.kind() == io::ErrorKind::ResourceBusy
}

/// Until this is called, a shortage is an error at once.
pub fn on_shortage(owner: &'static dyn Reclaim) {
    QUEUE.with(|queue| _ = queue.owner.set(owner));
}

/// Whether requests are waiting for descriptors.
pub fn is_short() -> bool {
    QUEUE.with(|queue| !queue.waiters.borrow().is_empty())
}

/// Whether this process could open so many more descriptors.
pub fn has_descriptors(count: usize) -> bool {
    let copies = (0..count).map(|_| io::stderr().as_fd().try_clone_to_owned());
    !copies.collect::<io::Result<SmallVec<[_; HEADROOM]>>>().is_err_and(|error| is_shortage(&error))
}

/// Runs `open`, which needs a descriptor. If there is none, it waits in line for one and tries again.
///
/// Put any timeout inside `open`, so that the wait does not count against it.
pub async fn making_room<T, F: Future<Output = io::Result<T>>>(mut open: impl FnMut() -> F) -> io::Result<T> {
    let mut ticket = None;
    loop {
        if ticket.is_some() || is_short() {
            Box::pin(ticket.get_or_insert_with(Ticket::new).wait()).await;
        }
        match open().await {
            Err(error) if is_shortage(&error) && !ticket.get_or_insert_with(Ticket::new).has_expired() => {}
            outcome => return outcome,
        }
    }
}

/// Runs `open` for a request that holds its descriptor while it waits for another, as an upload does with its spool
/// file. If such requests could take the last descriptors, none of them could go on. So they stay out of the queue and
/// let it go first, and `open` must call `check_headroom`. It tries for `max_wait` at most.
pub async fn yielding_room<T, F: Future<Output = io::Result<T>>>(
    max_wait: Duration,
    mut open: impl FnMut() -> F,
) -> io::Result<T> {
    let (ticket, mut pause) = (Ticket::new(), PAUSE);
    loop {
        let is_last = ticket.has_expired() || runtime::now() >= ticket.since + max_wait;
        if is_last || !is_short() {
            match open().await {
                Err(error) if is_shortage(&error) && !is_last => ticket.reclaim(HEADROOM + 1),
                outcome => return outcome,
            }
        }
        runtime::sleep(pause).await;
        pause = (pause * 2).min(50 * PAUSE);
    }
}

/// Fails with a shortage unless a few descriptors are free. Any thread may call it.
pub fn check_headroom() -> io::Result<()> {
    if has_descriptors(HEADROOM) { Ok(()) } else { Err(io::Error::from_raw_os_error(libc::EMFILE)) }
}

/// A request's place in the order of arrival, which it keeps over its tries.
struct Ticket {
    number: u64,
    since: Time,
    deadline: Time,
    has_waited: bool,
}

impl Ticket {
    fn new() -> Self {
        QUEUE.with(|queue| {
            let (since, patience) =
                (runtime::now(), queue.owner.get().map_or(Duration::ZERO, |owner| owner.patience()));
            let number = queue.arrivals.replace(queue.arrivals.get() + 1);
            Self { number, since, deadline: since + patience, has_waited: false }
        })
    }

    fn has_expired(&self) -> bool {
        runtime::now() >= self.deadline
    }

    fn reclaim(&self, needed: usize) {
        QUEUE
            .with(|queue| queue.owner.get().copied())
            .inspect(|owner| owner.reclaim(runtime::now() - self.since, needed));
    }

    /// Ends when all who came earlier have had their turn and descriptors are free, or at the deadline.
    async fn wait(&mut self) {
        // A try that follows a wait may have failed for want of memory, which `has_descriptors` does not see.
        let is_retry = std::mem::replace(&mut self.has_waited, true);
        let waiter = Waiter(self.number);
        let turn = async {
            poll_fn(|context| waiter.poll_first(context.waker())).await;
            if is_retry {
                runtime::sleep(PAUSE).await;
            }
            while !has_descriptors(PER_CALL) {
                self.reclaim(PER_CALL);
                if !has_descriptors(PER_CALL) {
                    runtime::sleep(PAUSE).await;
                }
            }
        };
        future::or(runtime::sleep_until(self.deadline), turn).await;
    }
}

/// An entry in the queue. Dropping it wakes the next.
struct Waiter(u64);

impl Waiter {
    fn poll_first(&self, waker: &Waker) -> Poll<()> {
        QUEUE.with(|queue| {
            let mut waiters = queue.waiters.borrow_mut();
            waiters.insert(self.0, waker.clone());
            if waiters.keys().next() == Some(&self.0) { Poll::Ready(()) } else { Poll::Pending }
        })
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        // The queue may be gone already when a thread ends.
        let _ = QUEUE.try_with(|queue| {
            let mut waiters = queue.waiters.borrow_mut();
            waiters.remove(&self.0);
            waiters.values().take(1).for_each(Waker::wake_by_ref);
        });
    }
}
