//! The master's lines in the error log. They wait in a bounded queue while a pipe or a terminal is full.

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, ErrorKind, IsTerminal, Write},
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd},
        unix::fs::{FileTypeExt, OpenOptionsExt},
    },
};

use conf::Level;
use ipc::log::error_line;
use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::socket::{MsgFlags, send},
};

const MAX_QUEUED_LINES: usize = 4096;

/// The master's writer for the error log. It never blocks.
pub struct MasterLog {
    file: File,
    level: Level,
    lines: VecDeque<Vec<u8>>,
    dropped: u64,
}

impl MasterLog {
    /// Creates a log that writes to standard error until it is redirected.
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            file: reopen_nonblocking(io::stderr().as_fd())?,
            level: Level::Info,
            lines: VecDeque::new(),
            dropped: 0,
        })
    }

    /// Switches to another log. Keeps the old one if no descriptor is available.
    pub fn redirect(&mut self, log: BorrowedFd<'_>, level: Level) {
        self.level = level;
        if let Ok(file) = reopen_nonblocking(log) {
            self.file = file;
        }
    }

    /// Logs each line of `text`. A leading `error:` or `warning:` is removed, because the line shows its level.
    pub fn write(&mut self, level: Level, text: &str) {
        if level <= self.level {
            for line in text.lines().filter(|line| !line.is_empty()) {
                let line = line.trim_start_matches("error: ").trim_start_matches("warning: ");
                self.write_raw(error_line(level, format_args!("{line}")));
            }
        }
    }

    /// Writes one line with no timestamp or level.
    pub fn write_raw(&mut self, line: String) {
        if self.lines.len() < MAX_QUEUED_LINES {
            let is_torn = self.lines.is_empty() && super::torn_at(self.file.as_fd()).is_some();
            self.lines.push_back(format!("{}{}\n", if is_torn { "\n" } else { "" }, line.trim_end()).into_bytes());
        } else {
            self.dropped += 1;
        }
        self.flush();
    }

    /// Returns the descriptor to poll before the next [`flush`](Self::flush), if lines are queued.
    pub fn interest(&self) -> Option<PollFd<'_>> {
        (!self.lines.is_empty()).then(|| PollFd::new(self.file.as_fd(), PollFlags::POLLOUT))
    }

    pub fn flush(&mut self) {
        while let Some(line) = self.lines.front_mut() {
            match write_now(&self.file, line) {
                Ok(written) if written < line.len() => drop(line.drain(..written)),
                Ok(_) => drop(self.lines.pop_front()),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(_) => {
                    self.dropped += self.lines.drain(..).count() as u64;
                    return;
                }
            }
            if self.lines.is_empty() && self.dropped > 0 {
                let dropped = std::mem::take(&mut self.dropped);
                self.write(Level::Warn, &format!("the master dropped {dropped} lines that this log did not take"));
            }
        }
    }
}

/// Duplicates a log's descriptor. A pipe or terminal is reopened through /proc instead, if that is allowed, because
/// setting O_NONBLOCK on the shared file description would affect other processes.
fn reopen_nonblocking(log: BorrowedFd<'_>) -> io::Result<File> {
    let shared = File::from(log.try_clone_to_owned()?);
    if !shared.metadata()?.file_type().is_fifo() && !shared.is_terminal() {
        return Ok(shared);
    }
    let path = format!("/proc/self/fd/{}", shared.as_raw_fd());
    Ok(File::options().write(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path).unwrap_or(shared))
}

/// Writes without blocking, even if O_NONBLOCK is not set: a pipe that polls as writable has room for PIPE_BUF bytes.
fn write_now(mut file: &File, bytes: &[u8]) -> io::Result<usize> {
    if poll(&mut [PollFd::new(file.as_fd(), PollFlags::POLLOUT)], PollTimeout::ZERO)? == 0 {
        return Err(ErrorKind::WouldBlock.into());
    }
    let bytes = &bytes[..bytes.len().min(libc::PIPE_BUF)];
    match send(file.as_raw_fd(), bytes, MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL) {
        Err(Errno::ENOTSOCK) => file.write(bytes),
        sent => Ok(sent?),
    }
}
