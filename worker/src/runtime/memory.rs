//! The memory that clients make a worker hold, and its limit, `server.max_buffer_memory`.
//!
//! Whatever holds bytes for a connection holds a `Charge` too. A charge goes to the account of the running task, and
//! each client connection has an account. Past half the limit, buffers get small and compression is skipped. Near the
//! limit, HTTP/2 connections take fewer streams at a time. Past it, the executor aborts the connections that hold the
//! most and have been stalled longest, before it runs another task.

use std::{
    cell::{Cell, RefCell},
    cmp::Reverse,
    future::poll_fn,
    mem::ManuallyDrop,
    os::fd::{AsFd, AsRawFd},
    pin::Pin,
    task::Poll,
    time::Duration,
};

use super::{Io, TaskId, Time, now, reactor, slots::Slots};

/// One connection gets small buffers once it holds this much, so that its streams cannot each pin a large one.
const FAIR_SHARE: usize = 512 << 10;
/// A connection has made progress once it has moved this much.
const PROGRESS: usize = 16 << 10;
/// Connections that have been stalled for longer are ranked by their size alone.
const LONG_STALL: Duration = Duration::from_secs(1);
/// Aborting frees an extra share of the limit, one over this number, so that the accounts need not be scanned again
/// soon.
const HEADROOM: usize = 16;

thread_local! {
    static LIMIT: Cell<usize> = const { Cell::new(usize::MAX) };
    static TOTAL: Cell<usize> = const { Cell::new(0) };
    /// The account of the running task.
    static CURRENT: Cell<AccountId> = const { Cell::new(AccountId::NONE) };
    static ACCOUNTS: ManuallyDrop<RefCell<Accounts>> =
        const { ManuallyDrop::new(RefCell::new(Accounts { by_descriptor: Slots::new(), by_task: Slots::new() })) };
}

/// The accounts of connections that have a descriptor, and of those that share one and are known by their task.
struct Accounts {
    by_descriptor: Slots<Balance>,
    by_task: Slots<Balance>,
}

/// Refers to a client connection's memory account.
#[derive(Debug, Clone, Copy)]
pub(super) struct AccountId(Option<&'static Balance>);

impl AccountId {
    /// The account of tasks that serve no single connection. Their memory counts towards the total, but they are never
    /// aborted.
    pub(super) const NONE: Self = Self(None);

    pub(super) fn is_none(self) -> bool {
        self.0.is_none()
    }
}

/// The memory that one connection holds, and when it last made progress.
#[derive(Debug, Default)]
struct Balance {
    held: Cell<usize>,
    state: Cell<State>,
    progressed_at: Cell<Time>,
    /// The bytes that the connection has moved since `progressed_at`.
    moved: Cell<usize>,
}

/// Whether an account is in use, and whether its connection has been aborted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum State {
    /// No task serves the connection.
    #[default]
    Closed,
    Open,
    Aborted,
}

pub fn set_limit(bytes: usize) {
    LIMIT.set(bytes);
}

/// How much of the limit is in use.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pressure {
    Low,
    OverQuarter,
    OverHalf,
    /// Over seven eighths.
    NearLimit,
}

#[inline]
pub fn pressure() -> Pressure {
    match (TOTAL.get(), LIMIT.get() / 8) {
        (total, eighth) if total <= 2 * eighth => Pressure::Low,
        (total, eighth) if total <= 4 * eighth => Pressure::OverQuarter,
        (total, eighth) if total <= 7 * eighth => Pressure::OverHalf,
        _ => Pressure::NearLimit,
    }
}

/// Returns the memory that the running task's connection holds.
#[inline]
pub fn held() -> usize {
    current().0.map_or(0, |balance| balance.held.get())
}

/// Makes `account` the running task's account, and returns the previous one.
#[inline]
pub(super) fn switch_to(account: AccountId) -> AccountId {
    CURRENT.replace(account)
}

#[inline]
pub(super) fn current() -> AccountId {
    CURRENT.get()
}

#[inline]
pub(super) fn is_over_limit() -> bool {
    TOTAL.get() > LIMIT.get()
}

/// Aborts the connections that must go to get below the limit. The caller must then poll their tasks.
#[cold]
pub(super) fn abort_largest_stalled() {
    let mut holders: Vec<_> = ACCOUNTS.with(|accounts| {
        let Accounts { by_descriptor, by_task } = &*accounts.borrow();
        let all = by_descriptor.iter().zip((0..).map(Some)).chain(by_task.iter().map(|balance| (balance, None)));
        all.filter(|(balance, _)| balance.state.get() == State::Open && balance.held.get() > 0).collect()
    });
    holders.sort_by_cached_key(|(balance, _)| {
        let stall = (now() - balance.progressed_at.get()).min(LONG_STALL);
        Reverse(balance.held.get() as u128 * (1 + stall.as_millis()))
    });
    let mut excess = TOTAL.get() - (LIMIT.get() - LIMIT.get() / HEADROOM);
    for (balance, fd) in holders {
        balance.state.set(State::Aborted);
        fd.into_iter().for_each(reactor::abort);
        let Some(rest @ 1..) = excess.checked_sub(balance.held.get()) else { break };
        excess = rest;
    }
}

#[inline]
pub(super) fn is_aborted(account: AccountId) -> bool {
    account.0.is_some_and(|balance| balance.state.get() == State::Aborted)
}

/// Whether the connection of the running task has been aborted.
pub fn is_current_aborted() -> bool {
    is_aborted(current())
}

/// Runs the work of a connection, or of one of its streams. Once the connection is aborted, the work gets one more poll
/// in which it can notice that and write its log line. If it still waits then, it is dropped, and the result is `None`.
#[inline]
pub fn unless_aborted<F: Future>(mut work: Pin<&mut F>) -> impl Future<Output = Option<F::Output>> {
    poll_fn(move |context| match work.as_mut().poll(context) {
        Poll::Pending if is_aborted(current()) => Poll::Ready(None),
        poll => poll.map(Some),
    })
}

/// Records that the running task has moved this many bytes.
#[inline]
pub(super) fn note_moved(bytes: usize) {
    let Some(balance) = current().0 else { return };
    balance.moved.update(|moved| moved + bytes);
    if balance.moved.get() >= PROGRESS {
        balance.moved.set(0);
        balance.progressed_at.set(now());
    }
}

/// A connection's memory account. The task that opens it charges to it, as do the tasks which that one runs with
/// `start`.
#[must_use]
pub struct Account(&'static Balance);

impl Account {
    #[inline]
    pub fn open(socket: &Io) -> Self {
        let fd = socket.as_fd().as_raw_fd() as usize;
        Self::open_with(ACCOUNTS.with(|accounts| accounts.borrow_mut().by_descriptor.get(fd)))
    }

    /// Opens the account of a connection that has no socket of its own. If it is aborted, no wait fails, so its task
    /// must check `is_current_aborted`.
    pub fn open_for_task() -> Self {
        Self::open_with(ACCOUNTS.with(|accounts| accounts.borrow_mut().by_task.get(TaskId::current().0 as usize)))
    }

    #[inline]
    fn open_with(balance: &'static Balance) -> Self {
        balance.state.set(State::Open);
        balance.progressed_at.set(now());
        balance.moved.set(0);
        CURRENT.set(AccountId(Some(balance)));
        Self(balance)
    }

    /// Closes the account, which must happen before the socket is closed or passed on. Fails if the connection has been
    /// aborted.
    pub fn close(self) -> Result<(), Aborted> {
        if self.0.state.get() == State::Aborted {
            return Err(Aborted);
        }
        self.0.state.set(State::Closed);
        Ok(())
    }
}

/// Whether optional memory, which only improves speed, should be done without: the worker is over half its limit, or
/// the connection of the running task is over its fair share.
#[inline]
pub(super) fn is_short() -> bool {
    TOTAL.get() > LIMIT.get() / 2 || held() > FAIR_SHARE
}

/// The connection was cut off to free memory.
pub struct Aborted;

/// Counts some bytes against the account of the task that made it, until it is dropped.
#[derive(Debug)]
pub struct Charge {
    account: AccountId,
    bytes: usize,
}

impl Default for Charge {
    #[inline]
    fn default() -> Self {
        Self { account: current(), bytes: 0 }
    }
}

impl Charge {
    #[inline]
    pub fn new(bytes: usize) -> Self {
        let mut charge = Self::default();
        charge.set(bytes);
        charge
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub fn set(&mut self, bytes: usize) {
        let old = std::mem::replace(&mut self.bytes, bytes);
        if old != bytes {
            TOTAL.set(TOTAL.get() - old + bytes);
            if let Some(balance) = self.account.0 {
                balance.held.update(|held| held - old + bytes);
            }
        }
    }

    pub fn add(&mut self, bytes: usize) {
        self.set(self.bytes + bytes);
    }
}

impl Drop for Charge {
    #[inline]
    fn drop(&mut self) {
        self.set(0);
    }
}
