//! The blocking half of logging, which runs in the offload pool.

use std::{
    fs::File,
    io::{self, ErrorKind, Write},
    os::fd::AsFd,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::syslog::Syslog;

/// A write of up to this many bytes to a pipe is never mixed with another process's (pipe(7)). A unix socket takes
/// it as one packet.
const PIPE_BUF: usize = libc::PIPE_BUF;

const WHOLE: u64 = 0;

/// The longest line in a regular file.
const MAX_LINE: usize = 64 << 10;

/// How many lines were not written, and why.
pub type Loss = (u64, String);

/// The open end of a log.
pub enum Output {
    File(LogFile),
    Syslog(Syslog),
}

impl Output {
    /// Returns the length of the longest line that is written in one piece.
    pub fn max_line(&self) -> usize {
        match self {
            Self::File(file) if file.is_regular => MAX_LINE,
            Self::File(_) => PIPE_BUF,
            Self::Syslog(_) => ipc::log::MAX_MESSAGE,
        }
    }

    /// Writes whole lines, and returns what was lost.
    pub fn write(&self, mut lines: &[u8]) -> Option<Loss> {
        match self {
            Self::Syslog(syslog) => syslog.write(lines),
            Self::File(file) => {
                let error = file.write(&mut lines).err()?;
                Some((memchr::memchr_iter(b'\n', lines).count() as u64, error.to_string()))
            }
        }
    }
}

/// An open file, pipe, stream socket or terminal.
pub struct LogFile {
    file: File,
    /// An append of any size to a regular file is atomic.
    is_regular: bool,
    /// The length at which the file was last known or feared to end in the middle of a line, or else `WHOLE`.
    torn_at: AtomicU64,
}

impl LogFile {
    pub fn new(file: File, is_regular: bool, torn_at: Option<u64>) -> Self {
        Self { file, is_regular, torn_at: AtomicU64::new(torn_at.unwrap_or(WHOLE)) }
    }

    /// Returns the same log with a new descriptor, which may refer to the same file.
    pub fn reopened(&self, file: File) -> Self {
        Self::new(file, self.is_regular, Some(self.torn_at.load(Relaxed)))
    }

    /// Writes whole lines. After a failure, `rest` holds the bytes that were not written.
    fn write(&self, rest: &mut &[u8]) -> io::Result<()> {
        if self.needs_line_break() {
            self.write_some(b"\n")?;
        }
        self.torn_at.store(WHOLE, Relaxed);
        let mut is_torn = false;
        while !rest.is_empty() {
            let fitting = if self.is_regular { *rest } else { &rest[..rest.len().min(PIPE_BUF)] };
            let length = memchr::memrchr(b'\n', fitting).map_or(fitting.len(), |end| end + 1);
            let written = self.write_some(&rest[..length]).inspect_err(|_| self.note_failure(is_torn))?;
            is_torn = rest[written - 1] != b'\n';
            *rest = &rest[written..];
        }
        Ok(())
    }

    /// Records that the log may end in a torn line. A full disk may also have torn another worker's line, and this
    /// worker cannot read the file to check.
    fn note_failure(&self, is_torn: bool) {
        let length = if self.is_regular { self.length() } else { is_torn.into() };
        self.torn_at.store(length, Relaxed);
    }

    /// Whether a torn line still needs its line break. It does not if the file was emptied, or if it has grown, since
    /// another process has then ended the line.
    fn needs_line_break(&self) -> bool {
        let torn_at = self.torn_at.load(Relaxed);
        torn_at != WHOLE && (!self.is_regular || (1..=torn_at).contains(&self.length()))
    }

    fn length(&self) -> u64 {
        self.file.metadata().map_or(0, |metadata| metadata.len())
    }

    fn write_some(&self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match (&self.file).write(bytes) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(written) => return Ok(written),
                // An inherited descriptor may be non-blocking, and changing that would affect the other processes that
                // share it.
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    // An error of poll(2) can be ignored, since the next write reports it.
                    let _ = poll(&mut [PollFd::new(self.file.as_fd(), PollFlags::POLLOUT)], PollTimeout::NONE);
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    }
}
