//! The blocking half of logging, which runs in the offload pool.

use std::{
    fs::File,
    io::{self, ErrorKind, Write},
    os::fd::AsFd,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// A write of up to this many bytes to a pipe is never mixed with another process's (pipe(7)). A unix socket takes
/// it as one packet.
pub const PIPE_BUF: usize = libc::PIPE_BUF;

/// An open log.
pub struct Descriptor {
    file: File,
    /// A regular file takes an append of any size as a whole.
    is_regular: bool,
    /// Whether a write failed in the middle of a line.
    is_torn: AtomicBool,
}

impl Descriptor {
    pub fn new(file: File, is_regular: bool) -> Arc<Self> {
        Arc::new(Self { file, is_regular, is_torn: AtomicBool::new(false) })
    }

    pub fn is_regular(&self) -> bool {
        self.is_regular
    }

    /// Writes whole lines, and leaves in `rest` what it could not.
    pub fn write(&self, rest: &mut &[u8]) -> io::Result<()> {
        if self.is_torn.load(Relaxed) {
            self.write_some(b"\n")?;
        }
        while !rest.is_empty() {
            let fitting = if self.is_regular { *rest } else { &rest[..rest.len().min(PIPE_BUF)] };
            let length = memchr::memrchr(b'\n', fitting).map_or(fitting.len(), |end| end + 1);
            *rest = &rest[self.write_some(&rest[..length])?..];
        }
        Ok(())
    }

    fn write_some(&self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match (&self.file).write(bytes) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(written) => {
                    self.is_torn.store(bytes[written - 1] != b'\n', Relaxed);
                    return Ok(written);
                }
                // The mode of an inherited descriptor belongs to whoever else has it.
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    // Whatever ends the wait, the next write tells.
                    let _ = poll(&mut [PollFd::new(self.file.as_fd(), PollFlags::POLLOUT)], PollTimeout::NONE);
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    }
}
