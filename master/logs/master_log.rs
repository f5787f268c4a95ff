//! The master's lines in the error log. They wait in a bounded queue while a pipe or a terminal is full.

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, ErrorKind, IsTerminal, Write},
    mem,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd},
        unix::fs::{FileTypeExt, OpenOptionsExt},
    },
    time::Duration,
};

use conf::{Address, Level, LogTarget};
use ipc::{
    Time,
    log::error_line,
    metrics::{ErrorLine, RecentErrors},
    syslog,
};
use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::socket::{MsgFlags, send},
};
use socket2::SockRef;

const MAX_QUEUED_LINES: usize = 4096;
/// How often lines are offered to a syslog socket that waits for a worker to resolve its host name.
const RETRY_EVERY: Duration = Duration::from_millis(200);

/// The master's writer for the error log. It never blocks.
pub struct MasterLog {
    file: File,
    /// Present if `file` is a socket to this syslog daemon.
    syslog: Option<Address>,
    /// Whether no worker has connected that socket yet. See [`ipc::syslog`].
    is_unconnected: bool,
    level: Level,
    lines: VecDeque<Vec<u8>>,
    dropped: u64,
    recent: RecentErrors,
}

impl MasterLog {
    /// Creates a log that writes to standard error until it is redirected.
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            file: reopen_nonblocking(io::stderr().as_fd())?,
            syslog: None,
            is_unconnected: false,
            level: Level::Info,
            lines: VecDeque::new(),
            dropped: 0,
            recent: RecentErrors::default(),
        })
    }

    /// Switches to another log. Keeps the old one if no descriptor is available.
    pub fn redirect(&mut self, log: BorrowedFd<'_>, target: &LogTarget, level: Level) {
        self.level = level;
        if let Ok(file) = reopen_nonblocking(log) {
            self.file = file;
            let syslog = if let LogTarget::Syslog(address) = target { Some(address.clone()) } else { None };
            // Queued lines are in the format of the old log.
            if syslog.is_some() != self.syslog.is_some() {
                self.dropped += self.lines.drain(..).count() as u64;
            }
            self.syslog = syslog;
        }
    }

    /// Logs each line of `text`. A leading `error:` or `warning:` is removed, because the line shows its level.
    pub fn write(&mut self, level: Level, text: &str) {
        if level <= self.level {
            if level <= Level::Warn && !text.trim().is_empty() {
                self.recent.push(ErrorLine::now(level, summary(text)));
            }
            for line in text.lines().filter(|line| !line.is_empty()) {
                let line = line.trim_start_matches("error: ").trim_start_matches("warning: ");
                match &self.syslog {
                    None => self.write_raw(error_line(level, format_args!("{line}"))),
                    Some(address) => {
                        let line = syslog::error_line(level, format_args!("{line}"));
                        self.enqueue(syslog::datagram(&syslog::header(address), line.as_bytes()));
                    }
                }
            }
        }
    }

    /// Writes one line with no timestamp or level.
    pub fn write_raw(&mut self, line: String) {
        let is_torn = self.lines.is_empty() && super::torn_at(self.file.as_fd()).is_some();
        self.enqueue(format!("{}{}\n", if is_torn { "\n" } else { "" }, line.trim_end()).into_bytes());
    }

    /// Returns the errors and warnings since the last call.
    pub fn take_recent(&mut self) -> RecentErrors {
        mem::take(&mut self.recent)
    }

    fn enqueue(&mut self, line: Vec<u8>) {
        if self.lines.len() < MAX_QUEUED_LINES {
            self.lines.push_back(line);
        } else {
            self.dropped += 1;
        }
        self.flush();
    }

    /// Returns the descriptor to poll before the next [`flush`](Self::flush), if lines are queued.
    pub fn interest(&self) -> Option<PollFd<'_>> {
        (!self.lines.is_empty() && !self.is_unconnected).then(|| PollFd::new(self.file.as_fd(), PollFlags::POLLOUT))
    }

    /// Returns when to [`flush`](Self::flush) again, if no descriptor will show that.
    pub fn deadline(&self) -> Option<Time> {
        self.is_unconnected.then(|| Time::exact() + RETRY_EVERY)
    }

    pub fn flush(&mut self) {
        self.is_unconnected = false;
        while let Some(line) = self.lines.front_mut() {
            let written = write_now(&self.file, line).or_else(|error| match &self.syslog {
                // The daemon may have restarted, or the error may be an ICMP answer to an earlier datagram.
                Some(address) if error.kind() != ErrorKind::WouldBlock => {
                    syslog::connect(&SockRef::from(&self.file), address).and_then(|()| write_now(&self.file, line))
                }
                _ => Err(error),
            });
            match written {
                Ok(written) if written < line.len() => drop(line.drain(..written)),
                Ok(_) => drop(self.lines.pop_front()),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(error) if error.raw_os_error() == Some(libc::EDESTADDRREQ) => {
                    self.is_unconnected = true;
                    return;
                }
                Err(_) => {
                    self.dropped += self.lines.drain(..).count() as u64;
                    return;
                }
            }
            if self.lines.is_empty() && self.dropped > 0 {
                let dropped = mem::take(&mut self.dropped);
                self.write(Level::Warn, &format!("the master dropped {dropped} lines that this log did not take"));
            }
        }
    }
}

/// Joins the lines of a report into one. The quoted lines of the config are left out, since they may hold secrets that
/// the readers of the status page must not see.
pub fn summary(report: &str) -> String {
    let is_quote =
        |line: &str| line.trim_start_matches(|digit: char| digit.is_ascii_digit() || digit == ' ').starts_with('|');
    let mut summary = String::new();
    for line in report.lines().map(str::trim).filter(|line| !line.is_empty() && !is_quote(line)) {
        let (separator, text) = match line.strip_prefix("--> ") {
            Some(place) => (", at ", place),
            None => {
                ("; ", ["error: ", "warning: ", "= "].iter().fold(line, |line, start| line.trim_start_matches(start)))
            }
        };
        summary.extend([if summary.is_empty() { "" } else { separator }, text]);
    }
    summary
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
