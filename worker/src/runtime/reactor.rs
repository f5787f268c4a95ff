//! Edge-triggered epoll, and the readiness that it has reported for each descriptor.

use std::{
    cell::RefCell,
    collections::VecDeque,
    future::poll_fn,
    io,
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

use super::executor::{TaskId, poll_budget, spend};

const EVENTS_PER_TURN: usize = 512;

thread_local! {
    static TABLE: RefCell<Table> =
        const { RefCell::new(Table { epoll: None, entries: Vec::new(), readable: VecDeque::new(), watcher: None, had_events: false }) };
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
    entries: Vec<Entry>,
    /// Parked descriptors that have turned readable, and the task that takes them.
    readable: VecDeque<RawFd>,
    watcher: Option<TaskId>,
    had_events: bool,
}

/// The readiness of one descriptor, and the tasks that wait for it.
#[derive(Clone, Copy, Default)]
struct Entry {
    /// A bit set of `Interest`.
    ready: u8,
    registered: bool,
    parked: bool,
    /// Whether every wait on the descriptor fails.
    aborted: bool,
    /// Tells this descriptor's events from those of an earlier one with its number, which epoll goes on reporting
    /// for as long as another process holds the socket.
    generation: u32,
    reader: Option<TaskId>,
    writer: Option<TaskId>,
}

impl Table {
    fn entry(&mut self, io: &Io) -> &mut Entry {
        &mut self.entries[io.0.as_raw_fd() as usize]
    }

    /// Adds the descriptor to epoll, unless it is there. This happens at its first wait, so one that never waits saves
    /// the system call.
    fn register(&mut self, io: &Io) -> io::Result<&mut Entry> {
        if !self.entry(io).registered {
            let flags = EpollFlags::EPOLLIN
                | EpollFlags::EPOLLOUT
                | EpollFlags::EPOLLRDHUP
                | EpollFlags::EPOLLPRI
                | EpollFlags::EPOLLET;
            self.add(io, flags)?;
        }
        Ok(self.entry(io))
    }

    fn add(&mut self, io: &Io, flags: EpollFlags) -> io::Result<()> {
        let token = u64::from(self.entry(io).generation) << 32 | io.0.as_raw_fd() as u64;
        self.epoll.as_ref().expect("the loop runs").add(io, EpollEvent::new(flags, token))?;
        self.entry(io).registered = true;
        Ok(())
    }

    fn note(&mut self, event: &EpollEvent) {
        let (fd, generation) = (event.data() as u32, (event.data() >> 32) as u32);
        let entry = &mut self.entries[fd as usize];
        if entry.generation != generation || entry.aborted {
            return;
        }
        let broken = event.events().intersects(EpollFlags::EPOLLHUP | EpollFlags::EPOLLERR);
        let read_closed = broken || event.events().contains(EpollFlags::EPOLLRDHUP);
        let read = read_closed || event.events().contains(EpollFlags::EPOLLIN);
        let write = broken || event.events().contains(EpollFlags::EPOLLOUT);
        let bit = |holds: bool, interest: Interest| if holds { interest as u8 } else { 0 };
        entry.ready |= bit(read, Interest::Read)
            | bit(write, Interest::Write)
            | bit(read_closed, Interest::ReadClosed)
            | bit(broken, Interest::Broken)
            | bit(event.events().contains(EpollFlags::EPOLLPRI), Interest::Urgent);
        if write && let Some(writer) = entry.writer.take() {
            writer.wake();
        }
        if read && entry.parked {
            entry.parked = false;
            self.readable.push_back(fd as RawFd);
            self.watcher.take().into_iter().for_each(TaskId::wake);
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
        TABLE.with_borrow_mut(|table| table.epoll = Some(Rc::clone(&epoll)));
        Ok(Self { epoll, events: vec![EpollEvent::empty(); EVENTS_PER_TURN] })
    }

    /// Waits for events, and wakes the tasks that they concern.
    pub(super) fn wait(&mut self, limit: Option<Duration>) -> io::Result<()> {
        let timeout = limit.map_or(EpollTimeout::NONE, |limit| limit.try_into().unwrap_or(EpollTimeout::MAX));
        let count = match self.epoll.wait(&mut self.events, timeout) {
            Err(Errno::EINTR) => 0,
            count => count?,
        };
        TABLE.with_borrow_mut(|table| table.had_events = count > 0);
        TABLE.with_borrow_mut(|table| self.events[..count].iter().for_each(|event| table.note(event)));
        Ok(())
    }
}

/// A non-blocking descriptor that two tasks can wait on: one for writing, and one for everything else.
#[derive(Debug)]
pub struct Io(OwnedFd);

impl Io {
    /// Wraps a descriptor, which counts as readable and writable until a call would block.
    pub fn new(fd: OwnedFd) -> Self {
        TABLE.with_borrow_mut(|table| {
            let index = fd.as_raw_fd() as usize;
            if table.entries.len() <= index {
                table.entries.resize(index + 1, Entry::default());
            }
            let generation = table.entries[index].generation.wrapping_add(1);
            let ready = Interest::Read as u8 | Interest::Write as u8;
            table.entries[index] = Entry { ready, generation, ..Entry::default() };
        });
        Self(fd)
    }

    /// Wraps a descriptor on which no task waits to write. A UDP socket would otherwise wake the loop after each send.
    pub fn for_reading(fd: OwnedFd) -> io::Result<Self> {
        let io = Self::new(fd);
        TABLE.with_borrow_mut(|table| table.add(&io, EpollFlags::EPOLLIN | EpollFlags::EPOLLET))?;
        Ok(io)
    }

    /// Whether `interest` holds, as far as epoll has reported.
    pub fn is(&self, interest: Interest) -> bool {
        TABLE.with_borrow_mut(|table| table.entry(self).ready & interest as u8 != 0)
    }

    /// Records that a read or a write would block now.
    pub fn clear_ready(&self, interest: Interest) {
        TABLE.with_borrow_mut(|table| table.entry(self).ready &= !(interest as u8));
    }

    /// Marks the descriptor as ready, so that the next read or write is tried without a wait.
    pub fn set_ready(&self, interest: Interest) {
        TABLE.with_borrow_mut(|table| table.entry(self).ready |= interest as u8);
    }

    /// Returns `Ready` if `interest` holds. Otherwise the running task is woken once it does.
    pub fn poll(&self, interest: Interest) -> Poll<io::Result<()>> {
        if self.is(interest) {
            return Poll::Ready(Ok(()));
        }
        TABLE.with_borrow_mut(|table| {
            let entry = table.register(self)?;
            if entry.aborted {
                return Poll::Ready(Err(io::Error::new(
                    io::ErrorKind::ConnectionAborted,
                    "server.max_buffer_memory is reached",
                )));
            }
            let waiter = if interest == Interest::Write { &mut entry.writer } else { &mut entry.reader };
            *waiter = Some(TaskId::current());
            // A task may take over a parked descriptor before any event, and the next event is then for that task.
            entry.parked = false;
            Poll::Pending
        })
    }

    /// Waits until `interest` holds.
    pub fn until(&self, interest: Interest) -> impl Future<Output = io::Result<()>> {
        poll_fn(move |_| self.poll(interest))
    }

    /// Makes a system call once the descriptor is ready and the task has budget left. The caller must `spend` the bytes
    /// that it moved.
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
    pub fn recv(&self, bytes: &mut Vec<u8>) -> io::Result<usize> {
        let (received, _) = recv(self, spare_capacity(bytes), RecvFlags::empty())?;
        self.note_read(received, bytes.len() < bytes.capacity());
        Ok(received)
    }

    /// Records a read from a socket. A short read has drained it (epoll(7)), so the next waits for an event. The
    /// exceptions are a close that came with the data, and data behind an urgent mark: their event has been reported.
    pub fn note_read(&self, received: usize, is_short: bool) {
        if received > 0 && is_short {
            TABLE.with_borrow_mut(|table| {
                let entry = table.entry(self);
                if entry.ready & (Interest::ReadClosed as u8 | Interest::Urgent as u8) == 0 {
                    entry.ready &= !(Interest::Read as u8);
                }
            });
        }
    }

    /// Parks the descriptor: `next_readable` returns it once it is readable, so no task needs to wait for it.
    pub fn park(&self) -> io::Result<()> {
        TABLE.with_borrow_mut(|table| {
            let entry = table.register(self)?;
            entry.parked = entry.ready & Interest::Read as u8 == 0;
            if !entry.parked {
                table.readable.push_back(self.0.as_raw_fd());
                table.watcher.take().into_iter().for_each(TaskId::wake);
            }
            Ok(())
        })
    }

    /// Makes the next input wake `task`, unless another task waits for the descriptor before then.
    pub fn set_reader(&self, task: TaskId) {
        TABLE.with_borrow_mut(|table| table.entry(self).reader = Some(task));
    }

    /// Removes the descriptor from epoll and returns it. A close would not remove a socket that another process also
    /// holds.
    pub fn into_fd(self) -> OwnedFd {
        TABLE.with_borrow(|table| {
            // This fails only for a descriptor that was never added to epoll.
            let _ = table.epoll.as_ref().map(|epoll| epoll.delete(&self));
        });
        self.0
    }
}

impl AsFd for Io {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Makes every read, write and wait on an open descriptor fail from now on, and wakes the tasks that wait on it.
pub(super) fn abort(fd: usize) {
    TABLE.with_borrow_mut(|table| {
        let entry = &mut table.entries[fd];
        (entry.ready, entry.aborted) = (0, true);
        entry.reader.take().into_iter().chain(entry.writer.take()).for_each(TaskId::wake);
    });
}

/// Whether this turn began with any event, and not only because tasks were ready or timers due.
pub fn had_events() -> bool {
    TABLE.with_borrow(|table| table.had_events)
}

/// Waits for a parked descriptor to turn readable. It may have been closed since. Only one task may call this.
pub fn next_readable() -> impl Future<Output = RawFd> {
    poll_fn(|_| {
        TABLE.with_borrow_mut(|table| match table.readable.pop_front() {
            Some(fd) => Poll::Ready(fd),
            None => {
                table.watcher = Some(TaskId::current());
                Poll::Pending
            }
        })
    })
}
