//! This worker's end of the channel to the master.

use std::{io, os::fd::OwnedFd};

use ipc::{ToMaster, ToWorker};

use crate::{link::Link, runtime};

/// Sends messages to the master, and receives its messages.
pub type MasterLink = Link<ToMaster, ToWorker>;

impl MasterLink {
    /// Takes the socket, and starts the task that writes to it.
    pub fn connect(socket: OwnedFd) -> io::Result<&'static Self> {
        let link: &Self = Box::leak(Box::new(Self::new(socket)?));
        runtime::spawn(link.write_queued());
        Ok(link)
    }

    /// Returns a link whose master is gone, for a worker that runs on its own, as in `explain`.
    pub fn detached() -> io::Result<&'static Self> {
        Self::connect(std::os::unix::net::UnixStream::pair()?.0.into())
    }
}
