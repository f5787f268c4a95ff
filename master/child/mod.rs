//! The master's child processes. Each has a [`Role`], which says what it inherits, how it is confined and what it runs.
//!
//! A child is forked without exec. It closes every other descriptor, and drops its privileges before it starts a thread.

mod cache;
mod certs;
mod channels;
pub mod helper;
mod worker;

use std::{
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::{net::UnixStream, process::ExitStatusExt},
    },
    process::ExitStatus,
};

use anyhow::{Context, Result};
use ipc::{Channel, ToMaster, ToWorker};
use nix::sys::signal::{SigSet, Signal};
use rustix::process::{WaitOptions, wait};
use serde::{Serialize, de::DeserializeOwned};

pub use self::{
    cache::CacheRole,
    certs::CertsRole,
    channels::{ChildChannel, SavedChannel, WorkerChannels, WorkerInfo},
    worker::{WorkerRole, spool_file},
};
use crate::{
    account::Account,
    sandbox::{self, Writable},
    signals::SIGNALS,
    supervisor::Pid,
    sys, title,
};

/// One kind of child process.
pub trait Role {
    /// Returns the title that `ps` shows.
    fn title(&self) -> &str;

    /// Returns the descriptors that stay open in the child, beside the standard streams and its channel.
    fn descriptors(&self) -> Vec<BorrowedFd<'_>>;

    /// Returns the limits under which the child runs.
    fn confinement(&self) -> Confinement<'_>;

    /// Runs in the child while it still has the master's privileges, and takes over [`descriptors`](Self::descriptors)
    /// in their order. Returns the child's main function, which gets the channel and returns the exit status.
    fn set_up(&self, descriptors: Vec<OwnedFd>) -> impl FnOnce(OwnedFd) -> i32;
}

/// The privileges that a child keeps.
pub struct Confinement<'a> {
    /// The user to switch to. `None` keeps the master's.
    pub account: Option<&'a Account>,
    /// Where Landlock lets the child write. `None` turns the sandbox off.
    pub writable: Option<Writable<'a>>,
}

/// Forks a child, and returns its process id and the master's end of its channel.
pub fn fork<Out: Serialize, In: DeserializeOwned>(role: &impl Role) -> Result<(Pid, Channel<Out, In>)> {
    let (ours, theirs) = UnixStream::pair()?;
    theirs.set_nonblocking(true)?;
    let mut keep = role.descriptors();
    keep.push(theirs.as_fd());
    Ok((sys::fork(&keep, |kept| run(role, kept))?, Channel::new(ours.into())))
}

/// Runs in the child. `kept` holds the role's descriptors, and then the channel.
fn run(role: &impl Role, mut kept: Vec<OwnedFd>) -> i32 {
    let channel = kept.pop().expect("the channel was kept");
    let main = role.set_up(kept);
    title::set(role.title());
    if let Err(error) = confine(role.confinement()) {
        let mut channel = Channel::<ToMaster, ToWorker>::new(channel);
        _ = channel.send(&ToMaster::Failed(format!("{error:#}")), Vec::new()).and_then(|()| channel.flush());
        return 1;
    }
    main(channel)
}

fn confine(Confinement { account, writable }: Confinement<'_>) -> Result<()> {
    // A terminal or a service manager may signal the whole process group. Only the master acts on these signals.
    for signal in SIGNALS.into_iter().chain([Signal::SIGXFSZ]) {
        sys::set_ignored(signal, true)?;
    }
    SigSet::empty().thread_set_mask()?;
    account.map_or(Ok(()), Account::switch_to)?;
    if let Some(writable) = writable {
        sandbox::enter(writable).context("cannot set up Landlock; server.sandbox = false goes without")?;
    }
    Ok(())
}

/// Reaps one child that has exited, if there is one. An exit other than with status 0 is described for the log.
pub fn reap() -> Option<(Pid, Result<(), String>)> {
    // nix's `waitpid` would lose a child that a real-time signal has killed.
    let (pid, status) = wait(WaitOptions::NOHANG).ok()??;
    Some((pid.as_raw_nonzero().get(), describe_exit(ExitStatus::from_raw(status.as_raw()))))
}

fn describe_exit(status: ExitStatus) -> Result<(), String> {
    match (status.code(), status.signal().map(Signal::try_from)) {
        (Some(0), _) => Ok(()),
        (Some(code), _) => Err(format!("exited with status {code}")),
        (None, Some(Ok(signal))) => Err(format!("was killed by {signal}")),
        (None, _) => Err(format!("was killed by {status}")),
    }
}
