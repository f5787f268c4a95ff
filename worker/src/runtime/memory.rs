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
    marker::PhantomData,
    os::fd::{AsFd, AsRawFd},
    pin::Pin,
    task::Poll,
    time::Duration,
};

use super::{Io, TaskId, Time, now, reactor};

/// One connection gets small buffers once it holds this much, so that its streams cannot each pin a large one.
const FAIR_SHARE: usize = 512 << 10;
/// A connection has made progress once it has moved this much.
const PROGRESS: usize = 16 << 10;
/// Connections that have been stalled for longer are ranked by their size alone.
const LONG_STALL: Duration = Duration::from_secs(1);
/// Aborting frees an extra share of the limit, one over this number, so that the accounts need not be scanned again
/// soon.
const HEADROOM: usize = 16;
/// The id of the account of task 0. No descriptor has so high a number.
const FIRST_BY_TASK: u32 = 1 << 31;

thread_local! {
    static ACCOUNTING: Accounting = const {
        Accounting {
            limit: Cell::new(usize::MAX),
            total: Cell::new(0),
            current: Cell::new(AccountId::NONE),
            accounts: RefCell::new(Accounts { by_descriptor: Vec::new(), by_task: Vec::new() }),
        }
    };
}

/// The worker's memory total and limit, with the account of each connection.
struct Accounting {
    limit: Cell<usize>,
    total: Cell<usize>,
    /// The account of the running task.
    current: Cell<AccountId>,
    accounts: RefCell<Accounts>,
}

/// The accounts of connections that have a descriptor, and of those that share one and are known by their task.
struct Accounts {
    by_descriptor: Vec<AccountState>,
    by_task: Vec<AccountState>,
}

impl Accounts {
    #[inline]
    fn get_mut(&mut self, AccountId(id): AccountId) -> Option<&mut AccountState> {
        self.by_descriptor
            .get_mut(id as usize)
            .or_else(|| self.by_task.get_mut(id.checked_sub(FIRST_BY_TASK)? as usize))
    }
}

/// Identifies a client connection's memory account, by the connection's descriptor or task.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct AccountId(u32);

impl AccountId {
    /// The account of tasks that serve no single connection. Their memory counts towards the total, but they are never
    /// aborted.
    pub(super) const NONE: Self = Self(u32::MAX);
}

/// The memory that one connection holds, and when it last made progress.
#[derive(Clone, Copy, Default)]
struct AccountState {
    held: usize,
    state: State,
    progressed_at: Time,
    /// The bytes that the connection has moved since `progressed_at`.
    moved: usize,
}

/// Whether an account is in use, and whether its connection has been aborted.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    /// No task serves the connection.
    #[default]
    Closed,
    Open,
    Aborted,
}

impl Accounting {
    #[inline]
    fn with_balance<T>(&self, account: AccountId, call: impl FnOnce(&mut AccountState) -> T) -> Option<T> {
        self.accounts.borrow_mut().get_mut(account).map(call)
    }
}

pub fn set_limit(bytes: usize) {
    ACCOUNTING.with(|accounting| accounting.limit.set(bytes));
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
    match ACCOUNTING.with(|accounting| (accounting.total.get(), accounting.limit.get() / 8)) {
        (total, eighth) if total <= 2 * eighth => Pressure::Low,
        (total, eighth) if total <= 4 * eighth => Pressure::OverQuarter,
        (total, eighth) if total <= 7 * eighth => Pressure::OverHalf,
        _ => Pressure::NearLimit,
    }
}

/// Returns the memory that the running task's connection holds.
#[inline]
pub fn held() -> usize {
    ACCOUNTING
        .with(|accounting| accounting.with_balance(accounting.current.get(), |balance| balance.held))
        .unwrap_or_default()
}

/// Makes `account` the running task's account, and returns the previous one.
#[inline]
pub(super) fn switch_to(account: AccountId) -> AccountId {
    ACCOUNTING.with(|accounting| accounting.current.replace(account))
}

#[inline]
pub(super) fn current() -> AccountId {
    ACCOUNTING.with(|accounting| accounting.current.get())
}

#[inline]
pub(super) fn is_over_limit() -> bool {
    ACCOUNTING.with(|accounting| accounting.total.get() > accounting.limit.get())
}

/// Aborts the connections that must go to get below the limit. The caller must then poll their tasks.
#[cold]
pub(super) fn abort_largest_stalled() {
    ACCOUNTING.with(|accounting| {
        let mut accounts = accounting.accounts.borrow_mut();
        let Accounts { by_descriptor, by_task } = &mut *accounts;
        let all =
            by_descriptor.iter_mut().zip((0..).map(Some)).chain(by_task.iter_mut().map(|balance| (balance, None)));
        let mut holders: Vec<_> = all.filter(|(balance, _)| balance.state == State::Open && balance.held > 0).collect();
        holders.sort_by_cached_key(|(balance, _)| {
            let stall = (now() - balance.progressed_at).min(LONG_STALL);
            Reverse(balance.held as u128 * (1 + stall.as_millis()))
        });
        let mut excess = accounting.total.get() - (accounting.limit.get() - accounting.limit.get() / HEADROOM);
        for (balance, fd) in holders {
            balance.state = State::Aborted;
            fd.into_iter().for_each(reactor::abort);
            let Some(rest @ 1..) = excess.checked_sub(balance.held) else { break };
            excess = rest;
        }
    });
}

pub(super) fn is_aborted(account: AccountId) -> bool {
    ACCOUNTING.with(|accounting| accounting.with_balance(account, |balance| balance.state)) == Some(State::Aborted)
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
    ACCOUNTING.with(|accounting| {
        accounting.with_balance(accounting.current.get(), |balance| {
            balance.moved += bytes;
            if balance.moved >= PROGRESS {
                (balance.moved, balance.progressed_at) = (0, now());
            }
        })
    });
}

/// A connection's memory account. The task that opens it charges to it, as do the tasks which that one runs with
/// `start`.
#[must_use]
pub struct Account(AccountId);

impl Account {
    pub fn open(socket: &Io) -> Self {
        Self::open_as(AccountId(socket.as_fd().as_raw_fd() as u32))
    }

    /// Opens the account of a connection that has no socket of its own. If it is aborted, no wait fails, so its task
    /// must check `is_current_aborted`.
    pub fn open_for_task() -> Self {
        Self::open_as(AccountId(FIRST_BY_TASK + TaskId::current().0))
    }

    #[inline]
    fn open_as(id: AccountId) -> Self {
        ACCOUNTING.with(|accounting| {
            let mut accounts = accounting.accounts.borrow_mut();
            let (accounts, index) = match id.0.checked_sub(FIRST_BY_TASK) {
                Some(task) => (&mut accounts.by_task, task as usize),
                None => (&mut accounts.by_descriptor, id.0 as usize),
            };
            if accounts.len() <= index {
                accounts.resize(index + 1, AccountState::default());
            }
            accounts[index] = AccountState { state: State::Open, progressed_at: now(), moved: 0, ..accounts[index] };
            accounting.current.set(id);
        });
        Self(id)
    }

    /// Closes the account, which must happen before the socket is closed or passed on. Fails if the connection has been
    /// aborted.
    pub fn close(self) -> Result<(), Aborted> {
        let close = |balance: &mut AccountState| {
            if balance.state == State::Aborted {
                return Err(Aborted);
            }
            balance.state = State::Closed;
            Ok(())
        };
        ACCOUNTING.with(|accounting| accounting.with_balance(self.0, close)).unwrap_or(Ok(()))
    }
}

/// The connection was cut off to free memory.
pub struct Aborted;

/// Counts some bytes against the account of the task that made it, until it is dropped.
#[derive(Debug)]
pub struct Charge {
    account: AccountId,
    bytes: u32,
    /// The accounts are local to the event loop's thread.
    not_send: PhantomData<*const ()>,
}

impl Default for Charge {
    #[inline]
    fn default() -> Self {
        Self { account: current(), bytes: 0, not_send: PhantomData }
    }
}

impl Charge {
    #[inline]
    pub fn new(bytes: usize) -> Self {
        let mut charge = Self::default();
        charge.set(bytes);
        charge
    }

    /// Creates a charge for optional memory, which only improves speed. Returns `None` if the worker is over half its
    /// limit, or the connection of the running task is over its fair share.
    #[inline]
    pub(super) fn unless_short(bytes: usize) -> Option<Self> {
        ACCOUNTING.with(|accounting| {
            let (account, total) = (accounting.current.get(), accounting.total.get());
            let mut accounts = accounting.accounts.borrow_mut();
            match accounts.get_mut(account) {
                _ if total > accounting.limit.get() / 2 => return None,
                Some(balance) if balance.held > FAIR_SHARE => return None,
                Some(balance) => balance.held += bytes,
                None => {}
            }
            accounting.total.set(total + bytes);
            Some(Self { account, bytes: bytes as u32, not_send: PhantomData })
        })
    }

    pub fn bytes(&self) -> usize {
        self.bytes as usize
    }

    #[inline]
    pub fn set(&mut self, bytes: usize) {
        let bytes = bytes.try_into().unwrap_or(u32::MAX);
        if bytes != self.bytes {
            self.change_to(bytes);
        }
    }

    pub fn add(&mut self, bytes: usize) {
        self.set(self.bytes as usize + bytes);
    }

    #[inline]
    fn change_to(&mut self, bytes: u32) {
        let (old, new) = (std::mem::replace(&mut self.bytes, bytes) as usize, bytes as usize);
        // The accounts may be gone already when a thread ends.
        let _ = ACCOUNTING.try_with(|accounting| {
            accounting.total.update(|total| total - old + new);
            accounting.with_balance(self.account, |balance| balance.held = balance.held - old + new);
        });
    }
}

impl Drop for Charge {
    #[inline]
    fn drop(&mut self) {
        self.set(0);
    }
}
