//! A listening socket that the master has bound.

use std::{
    io,
    net::SocketAddr,
    os::fd::{AsFd, OwnedFd},
};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use socket2::SockRef;

use super::Stream;
use crate::{
    runtime::{Interest, Io},
    sys,
};

/// A non-blocking listening socket, inherited from the master.
pub struct Listener(Io);

impl Listener {
    pub fn new(socket: OwnedFd) -> Self {
        Self(Io::new(socket))
    }

    /// Waits until a connection may be queued.
    pub fn readable(&self) -> impl Future<Output = io::Result<()>> {
        self.0.until(Interest::Read)
    }

    /// Whether a connection is queued. `accept` cannot tell while descriptors are short, since it fails before it looks
    /// at the queue.
    pub fn has_pending(&self) -> bool {
        let queued = poll(&mut [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) != Ok(0);
        if !queued {
            self.0.clear_ready(Interest::Read);
        }
        queued
    }

    /// Returns the next queued connection and its peer's address, which a unix socket does not have.
    pub fn accept(&self) -> io::Result<Option<(Stream, Option<SocketAddr>)>> {
        match SockRef::from(&self.0).accept4(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC) {
            Ok((socket, peer)) => Ok(Some((Stream::new(socket.into()), peer.as_socket()))),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                self.0.clear_ready(Interest::Read);
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// Turns TCP_DEFER_ACCEPT on or off. With it, the kernel queues a connection only once it has sent something, or
    /// has been silent for a second.
    pub fn set_defer_accept(&self, defers: bool) {
        // The option fails on a unix socket, which only loses an optimization.
        let _ = sys::socket::defer_accept(self.0.as_fd(), defers);
    }

    /// Removes the socket from epoll and closes it. A plain close would not remove it, since the master keeps it open.
    pub fn close(self) {
        drop(self.0.into_fd());
    }
}
