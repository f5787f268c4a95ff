//! Edge-triggered epoll, and the readiness that it has reported for each descriptor.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    future::poll_fn,
    io,
    mem::ManuallyDrop,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd},
    rc::Rc,
    task::{Poll, ready},
    time::Duration,
};

use nix::{
    errno::Errno,
    sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout},
};
use rustix::{
    buffer::spare_capacity,
    net::{RecvFlags, recv},
};

use super::{
    executor::{TaskId, poll_budget, spend},
    slots::Slots,
};

const EVENTS_PER_TURN: usize = 512;

thread_local! {
    static TABLE: ManuallyDrop<RefCell<Table>> = const { ManuallyDrop::new(RefCell::new(Table::new())) };
}

/// What a task may wait for on a descriptor.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Interest {
    /// A read may make progress.
    Read = 1,
    /// A write may make progress.
    Write = 2,
    /// The peer has shut down its sending side (EPOLLRDHUP). Data that has arrived can still be read.
    ReadClosed = 4,
    /// The connection is closed in both directions, or has failed (EPOLLHUP or EPOLLERR).
    Broken = 8,
    /// The peer has sent TCP urgent data at some time (EPOLLPRI). A read stops short at its mark, and a splice cannot
    /// pass it.
    Urgent = 16,
}

/// The reactor's record of all descriptors.
struct Table {
    epoll: Option<Rc<Epoll>>,
    /// The state of each descriptor, indexed by its number.
    entries: Slots<Entry>,
    /// Parked descriptors that have turned readable, and the task that takes them.
    readable: VecDeque<RawFd>,
    watcher: Option<TaskId>,
    had_events: bool,
}

/// The readiness of one descriptor, and the tasks that wait for it.
#[derive(Debug, Default)]
struct Entry {
    /// A bit set of `Interest`.
    ready: Cell<u8>,
    registered: Cell<bool>,
    parked: Cell<bool>,
    /// Whether every wait on the descriptor fails.
    aborted: Cell<bool>,
    /// Tells this descriptor's events from those of an earlier one with its number, which epoll goes on reporting
    /// for as long as another process holds the socket.
    generation: Cell<u32>,
    reader: Cell<Option<TaskId>>,
    writer: Cell<Option<TaskId>>,
}

impl Entry {
    /// Prepares the entry for a new descriptor with its number.
    fn renew(&self) {
        self.generation.update(|generation| generation.wrapping_add(1));
        self.ready.set(Interest::Read as u8 | Interest::Write as u8);
        for flag in [&self.registered, &self.parked, &self.aborted] {
            flag.set(false);
        }
        self.reader.set(None);
        self.writer.set(None);
    }
}

#[inline(always)]
fn with_table<T>(call: impl FnOnce(&mut Table) -> T) -> T {
    TABLE.with(|table| call(&mut table.borrow_mut()))
}

impl Table {
    const fn new() -> Self {
        Self { epoll: None, entries: Slots::new(), readable: VecDeque::new(), watcher: None, had_events: false }
    }

    /// Passes a parked descriptor on to `next_readable`.
    #[inline]
    fn report(&mut self, fd: RawFd) {
        self.readable.push_back(fd);
        self.watcher.take().into_iter().for_each(TaskId::wake);
    }

    fn note(&mut self, event: &EpollEvent) {
        let (fd, generation) = (event.data() as u32, (event.data() >> 32) as u32);
        let entry = self.entries.get(fd as usize);
        if entry.generation.get() != generation || entry.aborted.get() {
            return;
        }
        let broken = event.events().intersects(EpollFlags::EPOLLHUP | EpollFlags::EPOLLERR);
        let read_closed = broken || event.events().contains(EpollFlags::EPOLLRDHUP);
        let read = read_closed || event.events().contains(EpollFlags::EPOLLIN);
        let write = broken || event.events().contains(EpollFlags::EPOLLOUT);
        let bit = |holds: bool, interest: Interest| if holds { interest as u8 } else { 0 };
        let reported = bit(read, Interest::Read)
            | bit(write, Interest::Write)
            | bit(read_closed, Interest::ReadClosed)
            | bit(broken, Interest::Broken)
            | bit(event.events().contains(EpollFlags::EPOLLPRI), Interest::Urgent);
        entry.ready.update(|ready| ready | reported);
        if write && let Some(writer) = entry.writer.take() {
            writer.wake();
        }
        if read && entry.parked.replace(false) {
            self.report(fd as RawFd);
        } else if read && let Some(reader) = entry.reader.take() {
            reader.wake();
        }
    }
}

/// The epoll instance, which is the only place where the event loop blocks.
pub(super) struct Reactor {
    epoll: Rc<Epoll>,
    events: Vec<EpollEvent>,
}

impl Reactor {
    pub(super) fn new() -> io::Result<Self> {
        let epoll = Rc::new(Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?);
        with_table(|table| table.epoll = Some(Rc::clone(&epoll)));
        Ok(Self { epoll, events: vec![EpollEvent::empty(); EVENTS_PER_TURN] })
    }

    /// Waits for events, and wakes the tasks that they concern.
    pub(super) fn wait(&mut self, limit: Option<Duration>) -> io::Result<()> {
        let timeout = limit.map_or(EpollTimeout::NONE, |limit| limit.try_into().unwrap_or(EpollTimeout::MAX));
        let count = match self.epoll.wait(&mut self.events, timeout) {
            Err(Errno::EINTR) => 0,
            count => count?,
        };
        with_table(|table| table.had_events = count > 0);
        with_table(|table| self.events[..count].iter().for_each(|event| table.note(event)));
        Ok(())
    }
}

/// A non-blocking descriptor that two tasks can wait on: one for writing, and one for everything else.
#[derive(Debug)]
pub struct Io {
    fd: OwnedFd,
    entry: &'static Entry,
}

impl Io {
    /// Wraps a descriptor, which counts as readable and writable until a call would block.
    pub fn new(fd: OwnedFd) -> Self {
        let entry = with_table(|table| table.entries.get(fd.as_raw_fd() as usize));
        entry.renew();
        Self { fd, entry }
    }

    /// Wraps a descriptor on which no task waits to write. A UDP socket would otherwise wake the loop after each send.
    pub fn for_reading(fd: OwnedFd) -> io::Result<Self> {
        let io = Self::new(fd);
        io.add_to_epoll(EpollFlags::EPOLLIN)?;
        Ok(io)
    }

    /// Whether `interest` holds, as far as epoll has reported.
    #[inline]
    pub fn is(&self, interest: Interest) -> bool {
        self.entry.ready.get() & interest as u8 != 0
    }

    /// Records that a read or a write would block now.
    pub fn clear_ready(&self, interest: Interest) {
        self.entry.ready.update(|ready| ready & !(interest as u8));
    }

    /// Marks the descriptor as ready, so that the next read or write is tried without a wait.
    pub fn set_ready(&self, interest: Interest) {
        self.entry.ready.update(|ready| ready | interest as u8);
    }

    /// Returns `Ready` if `interest` holds. Otherwise the running task is woken once it does.
    #[inline]
    pub fn poll(&self, interest: Interest) -> Poll<io::Result<()>> {
        if self.is(interest) {
            return Poll::Ready(Ok(()));
        }
        self.register()?;
        if self.entry.aborted.get() {
            return Poll::Ready(Err(aborted()));
        }
        let waiter = if interest == Interest::Write { &self.entry.writer } else { &self.entry.reader };
        waiter.set(Some(TaskId::current()));
        // A task may take over a parked descriptor before any event, and the next event is then for that task.
        self.entry.parked.set(false);
        Poll::Pending
    }

    /// Waits until `interest` holds.
    pub fn until(&self, interest: Interest) -> impl Future<Output = io::Result<()>> {
        poll_fn(move |_| self.poll(interest))
    }

    /// Makes a system call once the descriptor is ready and the task has budget left. The caller must `spend` the bytes
    /// that it moved.
    #[inline]
    pub fn poll_call<T>(
        &self,
        interest: Interest,
        mut call: impl FnMut(BorrowedFd<'_>) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        loop {
            ready!(self.poll(interest))?;
            ready!(poll_budget());
            match call(self.as_fd()) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => self.clear_ready(interest),
                outcome => return Poll::Ready(outcome),
            }
        }
    }

    /// Like `poll_call`, for a call that returns a count of bytes. Charges them to the task's budget.
    #[inline]
    pub fn poll_transfer(
        &self,
        interest: Interest,
        call: impl FnMut(BorrowedFd<'_>) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        let moved = ready!(self.poll_call(interest, call))?;
        spend(moved);
        Poll::Ready(Ok(moved))
    }

    /// Appends what a socket has received to `bytes`, as far as its spare capacity goes.
    #[inline]
    pub fn recv(&self, bytes: &mut Vec<u8>) -> io::Result<usize> {
        let (received, _) = recv(self, spare_capacity(bytes), RecvFlags::empty())?;
        self.note_read(received, bytes.len() < bytes.capacity());
        Ok(received)
    }

    /// Records a read from a socket. A short read has drained it (epoll(7)), so the next waits for an event. The
    /// exceptions are a close that came with the data, and data behind an urgent mark: their event has been reported.
    pub fn note_read(&self, received: usize, is_short: bool) {
        if received > 0 && is_short && !self.is(Interest::ReadClosed) && !self.is(Interest::Urgent) {
            self.clear_ready(Interest::Read);
        }
    }

    /// Parks the descriptor: `next_readable` returns it once it is readable, so no task needs to wait for it.
    #[inline(always)]
    pub fn park(&self) -> io::Result<()> {
        self.register()?;
        self.entry.parked.set(!self.is(Interest::Read));
        if self.is(Interest::Read) {
            with_table(|table| table.report(self.fd.as_raw_fd()));
        }
        Ok(())
    }

    /// Makes the next input wake `task`, unless another task waits for the descriptor before then.
    pub fn set_reader(&self, task: TaskId) {
        self.entry.reader.set(Some(task));
    }

    /// Removes the descriptor from epoll and returns it. A close would not remove a socket that another process also
    /// holds.
    pub fn into_fd(self) -> OwnedFd {
        // This fails only for a descriptor that was never added to epoll.
        let _ = with_table(|table| table.epoll.as_ref().map(|epoll| epoll.delete(&self)));
        self.fd
    }

    /// Adds the descriptor to epoll, unless it is there. This happens at its first wait, so one that never waits saves
    /// the system call.
    #[inline]
    fn register(&self) -> io::Result<()> {
        if self.entry.registered.get() {
            return Ok(());
        }
        self.add_to_epoll(EpollFlags::EPOLLIN | EpollFlags::EPOLLOUT | EpollFlags::EPOLLRDHUP | EpollFlags::EPOLLPRI)
    }

    #[cold]
    fn add_to_epoll(&self, flags: EpollFlags) -> io::Result<()> {
        let token = u64::from(self.entry.generation.get()) << 32 | self.fd.as_raw_fd() as u64;
        let event = EpollEvent::new(flags | EpollFlags::EPOLLET, token);
        with_table(|table| table.epoll.as_ref().expect("the loop runs").add(self, event))?;
        self.entry.registered.set(true);
        Ok(())
    }
}

#[cold]
fn aborted() -> io::Error {
    io::Error::new(io::ErrorKind::ConnectionAborted, "server.max_buffer_memory is reached")
}

impl AsFd for Io {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// Makes every read, write and wait on an open descriptor fail from now on, and wakes the tasks that wait on it.
pub(super) fn abort(fd: usize) {
    let entry = with_table(|table| table.entries.get(fd));
    entry.ready.set(0);
    entry.aborted.set(true);
    entry.reader.take().into_iter().chain(entry.writer.take()).for_each(TaskId::wake);
}

/// Whether this turn began with any event, and not only because tasks were ready or timers due.
pub fn had_events() -> bool {
    with_table(|table| table.had_events)
}

/// Waits for a parked descriptor to turn readable. It may have been closed since. Only one task may call this.
pub fn next_readable() -> impl Future<Output = RawFd> {
    poll_fn(|_| {
        with_table(|table| match table.readable.pop_front() {
            Some(fd) => Poll::Ready(fd),
            None => {
                table.watcher = Some(TaskId::current());
                Poll::Pending
            }
        })
    })
}
