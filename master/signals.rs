//! The master's signal handling. Signals stay blocked across an upgrade's exec, so none is lost or fatal meanwhile.

use std::{
    io::{self, IsTerminal},
    os::fd::{AsFd, BorrowedFd},
};

use nix::sys::{
    signal::{SigSet, Signal},
    signalfd::{SfdFlags, SignalFd},
};

use crate::{
    supervisor::{Event, Job},
    sys,
};

/// The signals that the master acts on. Its children ignore them.
pub const SIGNALS: [Signal; 6] =
    [Signal::SIGHUP, Signal::SIGUSR1, Signal::SIGUSR2, Signal::SIGTERM, Signal::SIGQUIT, Signal::SIGINT];

/// Reads the master's signals from a signalfd, and turns them into events.
pub struct Signals {
    descriptor: SignalFd,
    stop_requested: bool,
    tied_to_terminal: bool,
}

impl Signals {
    /// Blocks the signals and opens the signalfd. With `stops_with_terminal`, the server exits when its terminal
    /// closes.
    pub fn new(stops_with_terminal: bool) -> nix::Result<Self> {
        // If SIGCHLD were inherited as ignored, the kernel would reap the workers without telling the master.
        sys::set_ignored(Signal::SIGCHLD, false)?;
        sys::set_ignored(Signal::SIGXFSZ, true)?;
        let set: SigSet = SIGNALS.into_iter().chain([Signal::SIGCHLD]).collect();
        set.thread_block()?;
        let descriptor = SignalFd::with_flags(&set, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        Ok(Self {
            descriptor,
            stop_requested: false,
            tied_to_terminal: stops_with_terminal && io::stderr().is_terminal(),
        })
    }

    /// Returns the event for the next pending signal.
    pub fn next(&mut self) -> Option<Event> {
        let number = self.descriptor.read_signal().ok()??.ssi_signo;
        Some(match Signal::try_from(number.cast_signed()).ok()? {
            Signal::SIGHUP if self.tied_to_terminal && !io::stderr().is_terminal() => Event::Abort,
            Signal::SIGHUP => Event::Requested(Job::Reload),
            Signal::SIGUSR1 => Event::Requested(Job::Reopen),
            Signal::SIGUSR2 => Event::Requested(Job::Upgrade),
            Signal::SIGTERM | Signal::SIGQUIT if !self.stop_requested => {
                self.stop_requested = true;
                Event::Stop
            }
            Signal::SIGTERM | Signal::SIGQUIT | Signal::SIGINT => Event::Abort,
            // SIGCHLD only has to wake the loop.
            _ => return self.next(),
        })
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}
