//! Sends a whole file to a socket through the `sendfile` crate.
//!
//! The crate takes no offset or length, runs to the end of the file, and registers no waker. That suits a spool
//! file, which nobody else can change, and nothing else.

use std::{
    fs::File,
    io,
    os::fd::OwnedFd,
    pin::Pin,
    task::{Context, Poll, Waker},
};

/// A transfer in progress. It owns both descriptors, so that it can move to a thread of the offload pool.
pub struct WholeFile(sendfile::SendFile<File, OwnedFd>);

impl WholeFile {
    /// Starts a transfer. `socket` must be connected and non-blocking.
    pub fn new(file: File, socket: OwnedFd) -> Self {
        // SAFETY: the crate asks for a regular file and a stream socket that stay open, and both are owned here.
        Self(unsafe { sendfile::send_file(file, socket) })
    }

    /// Sends until the socket is full, which returns `Pending`, or the file ends. It may wait for the disk.
    pub fn advance(&mut self) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll(&mut Context::from_waker(Waker::noop()))
    }

    /// Returns how many bytes have been sent.
    pub fn sent(&self) -> u64 {
        self.0.written() as u64
    }
}
