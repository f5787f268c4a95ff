//! The calls on a socket that no crate makes safe.

use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd},
};

use nix::errno::Errno;

/// Returns how many sent bytes the peer has not acknowledged or read yet (SIOCOUTQ in tcp(7)).
pub fn unacknowledged(socket: BorrowedFd<'_>) -> io::Result<libc::c_int> {
    let mut bytes = 0;
    // SAFETY: the request writes one int, and `bytes` is one.
    Errno::result(unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) })?;
    Ok(bytes)
}

/// Sets whether a listener holds a new connection back until it has sent something, for about a second at most
/// (TCP_DEFER_ACCEPT in tcp(7)).
pub fn defer_accept(listener: BorrowedFd<'_>, defers: bool) -> io::Result<()> {
    let seconds = libc::c_int::from(defers);
    let (value, size) = ((&raw const seconds).cast(), size_of_val(&seconds) as libc::socklen_t);
    // SAFETY: the option reads one int, and `value` points to one.
    Errno::result(unsafe {
        libc::setsockopt(listener.as_raw_fd(), libc::SOL_TCP, libc::TCP_DEFER_ACCEPT, value, size)
    })?;
    Ok(())
}
