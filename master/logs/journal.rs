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

pub struct Journal {
    file: File,
    level: Level,
    lines: VecDeque<Vec<u8>>,
    dropped: u64,
}

impl Journal {
    /// Writes to standard error, until there is a config.
    pub fn new() -> io::Result<Self> {
        Ok(Self { file: private(io::stderr().as_fd())?, level: Level::Info, lines: VecDeque::new(), dropped: 0 })
    }

    /// Moves to another log, if there is a descriptor to spare.
    pub fn redirect(&mut self, log: BorrowedFd<'_>, level: Level) {
        self.level = level;
        if let Ok(file) = private(log) {
            self.file = file;
        }
    }

    /// Logs each line of `text`, less the word for its severity, which the log says in its own way.
    pub fn log(&mut self, level: Level, text: &str) {
        if level <= self.level {
            for line in text.lines().filter(|line| !line.is_empty()) {
                let line = line.trim_start_matches("error: ").trim_start_matches("warning: ");
                self.write(error_line(level, format_args!("{line}")));
            }
        }
    }

    /// Writes one line as it is.
    pub fn write(&mut self, line: String) {
        if self.lines.len() < MAX_QUEUED_LINES {
            let is_torn = self.lines.is_empty() && super::torn_at(self.file.as_fd()).is_some();
            self.lines.push_back(format!("{}{}\n", if is_torn { "\n" } else { "" }, line.trim_end()).into_bytes());
        } else {
            self.dropped += 1;
        }
        self.flush();
    }

    /// What to wait for before the next [`flush`](Self::flush).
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
                self.log(Level::Warn, &format!("the master dropped {dropped} lines that this log did not take"));
            }
        }
    }
}

/// O_NONBLOCK would hit every process that shares a pipe or a terminal, so these are opened anew where that is allowed.
fn private(log: BorrowedFd<'_>) -> io::Result<File> {
    let shared = File::from(log.try_clone_to_owned()?);
    if !shared.metadata()?.file_type().is_fifo() && !shared.is_terminal() {
        return Ok(shared);
    }
    let path = format!("/proc/self/fd/{}", shared.as_raw_fd());
    Ok(File::options().write(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path).unwrap_or(shared))
}

/// A pipe that polls as writable has room for PIPE_BUF bytes, which covers one that could not be opened anew.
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
