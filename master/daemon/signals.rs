//! Signals, read from a descriptor. They stay blocked across an upgrade, so none is lost or fatal meanwhile.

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

/// The signals that mean something to the master.
pub const SIGNALS: [Signal; 6] =
    [Signal::SIGHUP, Signal::SIGUSR1, Signal::SIGUSR2, Signal::SIGTERM, Signal::SIGQUIT, Signal::SIGINT];

pub struct Signals {
    descriptor: SignalFd,
    told_to_stop: bool,
    tied_to_terminal: bool,
}

impl Signals {
    /// A `casual` server ends when its terminal closes, as other commands do.
    pub fn new(casual: bool) -> nix::Result<Self> {
        // Left ignored by our parent, it would have the kernel reap the workers unseen.
        sys::set_ignored(Signal::SIGCHLD, false)?;
        sys::set_ignored(Signal::SIGXFSZ, true)?;
        let set: SigSet = SIGNALS.into_iter().chain([Signal::SIGCHLD]).collect();
        set.thread_block()?;
        let descriptor = SignalFd::with_flags(&set, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        Ok(Self { descriptor, told_to_stop: false, tied_to_terminal: casual && io::stderr().is_terminal() })
    }

    /// What the next pending signal asks for.
    pub fn next(&mut self) -> Option<Event> {
        let number = self.descriptor.read_signal().ok()??.ssi_signo;
        Some(match Signal::try_from(number.cast_signed()).ok()? {
            Signal::SIGHUP if self.tied_to_terminal && !io::stderr().is_terminal() => Event::Abort,
            Signal::SIGHUP => Event::Asked(Job::Reload),
            Signal::SIGUSR1 => Event::Asked(Job::Reopen),
            Signal::SIGUSR2 => Event::Asked(Job::Upgrade),
            Signal::SIGTERM | Signal::SIGQUIT if !self.told_to_stop => {
                self.told_to_stop = true;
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
