//! Forking a worker: what the new process sheds before it runs the worker's loop.

mod account;
pub mod rights;
pub mod sandbox;

use std::{
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::{net::UnixStream, process::ExitStatusExt},
    },
    process::ExitStatus,
    rc::Rc,
};

use anyhow::{Context, Result};
use ipc::{Channel, ToMaster, ToWorker};
use nix::sys::signal::{SigSet, Signal};
use worker::Boot;

use crate::{daemon::SIGNALS, logs, source::Loaded, supervisor::Pid, sys, title};

pub use self::account::Account;

/// The master's end of the channel to a worker.
pub type Link = Channel<ToWorker, ToMaster>;

/// All that a worker is forked with.
pub struct Child<'a> {
    pub title: String,
    pub loaded: &'a Rc<Loaded>,
    pub listeners: Vec<(usize, BorrowedFd<'a>)>,
    pub logs: &'a [OwnedFd],
    /// What it must know before it accepts a connection. It inherits these, since a socket's buffer may not hold them.
    pub greeting: Vec<ToWorker>,
}

impl Child<'_> {
    pub fn fork(self) -> Result<(Pid, Link)> {
        let (ours, theirs) = UnixStream::pair()?;
        theirs.set_nonblocking(true)?;
        let link = Link::new(ours.into());

        let mut keep: Vec<_> = self.listeners.iter().map(|&(_, socket)| socket).collect();
        keep.extend(self.logs.iter().map(AsFd::as_fd).chain([theirs.as_fd()]));
        Ok((sys::fork(&keep, |kept| self.run(kept))?, link))
    }

    /// `kept` holds the listeners, then the logs, then the channel.
    fn run(&self, mut kept: Vec<OwnedFd>) -> i32 {
        let channel = kept.pop().expect("the channel was kept");
        let logs = kept.split_off(self.listeners.len());
        // Only the master's user may read the logs, so this comes before `confine`.
        let torn_at = logs.iter().map(|log| logs::torn_at(log.as_fd())).collect();
        let listeners = self.listeners.iter().map(|&(index, _)| index).zip(kept).collect();
        let loaded: &'static Loaded = Box::leak(Box::new(Rc::clone(self.loaded)));

        title::set(&self.title);
        if let Err(error) = confine(loaded) {
            let mut channel = Channel::<ToMaster, ToWorker>::new(channel);
            _ = channel.send(&ToMaster::Failed(format!("{error:#}")), Vec::new()).and_then(|()| channel.flush());
            return 1;
        }
        worker::run(Boot { prepared: &loaded.plan, channel, listeners, logs, greeting: self.greeting.clone(), torn_at })
    }
}

fn confine(loaded: &Loaded) -> Result<()> {
    // A terminal or a service manager may signal the whole group. Only the master decides what that means.
    for signal in SIGNALS.into_iter().chain([Signal::SIGXFSZ]) {
        sys::set_ignored(signal, true)?;
    }
    SigSet::empty().thread_set_mask()?;
    loaded.account.as_ref().map_or(Ok(()), Account::assume)?;
    let server = &loaded.plan.config.server;
    if server.sandbox {
        sandbox::enter(&server.temp_dir).context("cannot set up Landlock; server.sandbox = false goes without")?;
    }
    Ok(())
}

/// Makes a spool file for a worker, with that worker's rights. Landlock admits a directory by its inode, so a worker
/// cannot write in a `temp_dir` that was made after it started.
pub fn spool_file(loaded: &Loaded) -> Result<OwnedFd> {
    let _as_worker = loaded.account.as_ref().map(Account::borrow_rights).transpose()?;
    Ok(tempfile::tempfile_in(&loaded.plan.config.server.temp_dir)?.into())
}

/// How a process has ended, as the log says it.
pub fn ending(status: ExitStatus) -> Result<(), String> {
    match (status.code(), status.signal().map(Signal::try_from)) {
        (Some(0), _) => Ok(()),
        (Some(code), _) => Err(format!("exited with status {code}")),
        (None, Some(Ok(signal))) => Err(format!("was killed by {signal}")),
        (None, _) => Err(format!("was killed by {status}")),
    }
}
