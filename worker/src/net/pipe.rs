//! Pipes for splice(2), which moves bytes from one socket to another without copying them.

use std::{
    cell::{Cell, RefCell},
    io,
    os::fd::OwnedFd,
    task::Poll,
    time::Duration,
};

use nix::{
    fcntl::{FcntlArg, OFlag, SpliceFFlags, fcntl, splice},
    unistd::pipe2,
};

use super::timed_write;
use crate::runtime::{self, Interest, Io};

const SIZE: usize = 512 << 10;
/// The most pipes of one worker. Their pages count against the user's fs.pipe-user-pages-soft, which is 64 MiB by
/// default.
const MAX_OPEN: usize = 16;

thread_local! {
    static SPARE: RefCell<Vec<PipeEnds>> = const { RefCell::new(Vec::new()) };
    static OPEN: Cell<usize> = const { Cell::new(0) };
}

/// The two descriptors of a pipe.
struct PipeEnds {
    out: OwnedFd,
    into: OwnedFd,
}

impl PipeEnds {
    fn open() -> Option<Self> {
        if OPEN.get() >= MAX_OPEN {
            return None;
        }
        let (out, into) = pipe2(OFlag::O_NONBLOCK | OFlag::O_CLOEXEC).ok()?;
        // A user past the limit keeps the smaller pipe, which works too.
        let _ = fcntl(&into, FcntlArg::F_SETPIPE_SZ(SIZE as i32));
        OPEN.set(OPEN.get() + 1);
        Some(Self { out, into })
    }
}

impl Drop for PipeEnds {
    fn drop(&mut self) {
        OPEN.set(OPEN.get() - 1);
    }
}

/// A pipe with bytes in flight. It returns to the pool once it is empty, so a few pipes serve many connections.
pub struct Pipe {
    ends: Option<PipeEnds>,
    length: usize,
}

impl Pipe {
    /// Takes up to `max` bytes from `socket`, or none at the end of the stream. Returns `None` if no pipe is free.
    pub fn poll_fill(socket: &Io, max: u64) -> Poll<io::Result<Option<Self>>> {
        socket.poll_call(Interest::Read, |socket| {
            let mut pipe = Self { ends: SPARE.with_borrow_mut(Vec::pop).or_else(PipeEnds::open), length: 0 };
            let Some(ends) = &pipe.ends else { return Ok(None) };
            pipe.length = splice(socket, None, &ends.into, None, max.min(SIZE as u64) as usize, FLAGS)?;
            runtime::spend(0);
            Ok(Some(pipe))
        })
    }

    pub fn len(&self) -> usize {
        self.length
    }

    /// Copies all bytes out of the pipe, for a sink that cannot splice.
    pub fn take_bytes(&mut self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.length];
        while let (Some(ends), length @ 1..) = (&self.ends, self.length) {
            let start = bytes.len() - length;
            self.length -= nix::unistd::read(&ends.out, &mut bytes[start..])?;
        }
        Ok(bytes)
    }

    /// Sends all bytes in the pipe to `socket`, waiting at most `timeout` at a time.
    pub async fn drain(mut self, socket: &Io, timeout: Duration) -> io::Result<()> {
        while self.length > 0 {
            timed_write(socket, timeout, || self.poll_send(socket)).await?;
        }
        Ok(())
    }

    /// Sends some of the bytes in the pipe to `socket`.
    pub fn poll_send(&mut self, socket: &Io) -> Poll<io::Result<()>> {
        let Some(ends) = &self.ends else { return Poll::Ready(Ok(())) };
        let send = |socket: std::os::fd::BorrowedFd<'_>| Ok(splice(&ends.out, None, socket, None, self.length, FLAGS)?);
        socket.poll_transfer(Interest::Write, send).map_ok(|sent| self.length -= sent)
    }

    /// Closes the pipes that are not in use.
    pub fn close_spare() {
        SPARE.take();
    }
}

const FLAGS: SpliceFFlags = SpliceFFlags::SPLICE_F_NONBLOCK;

impl Drop for Pipe {
    fn drop(&mut self) {
        if self.length == 0 {
            let _ = SPARE.try_with(|spare| spare.borrow_mut().extend(self.ends.take()));
        }
    }
}
