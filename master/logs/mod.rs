//! Log files, which the master opens for the workers, and the master's own lines.

mod journal;

use std::{
    fs::File,
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::OpenOptionsExt,
    },
    path::Path,
};

use anyhow::{Context, Result};
use conf::{Log, LogTarget};
use nix::fcntl::{FcntlArg, OFlag, fcntl};

pub use self::journal::Journal;

/// One descriptor for each of `log.targets`.
pub fn open_all(log: &Log) -> Result<Vec<OwnedFd>> {
    let open_target = |target: &LogTarget| match target {
        LogTarget::Stdout => Ok(io::stdout().as_fd().try_clone_to_owned()?),
        LogTarget::Stderr => Ok(io::stderr().as_fd().try_clone_to_owned()?),
        LogTarget::File(path) => open(path),
    };
    log.targets.iter().map(open_target).collect()
}

/// Opens a log file to append to. A named pipe that nobody reads is an error, not a wait.
pub fn open(path: &Path) -> Result<OwnedFd> {
    let open = || -> io::Result<File> {
        let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
        let file = File::options().append(true).create(true).mode(0o640).custom_flags(flags).open(path)?;
        fcntl(&file, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
        Ok(file)
    };
    Ok(open().with_context(|| format!("cannot open the log file {}", path.display()))?.into())
}
