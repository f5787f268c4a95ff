//! Reading from a socket into memory that has not been initialised.

use std::{io, os::fd::BorrowedFd};

use socket2::SockRef;

/// Appends what the socket holds to `bytes`, as far as its spare capacity goes.
pub fn recv(socket: BorrowedFd<'_>, bytes: &mut Vec<u8>) -> io::Result<usize> {
    let received = SockRef::from(&socket).recv(bytes.spare_capacity_mut())?;
    // SAFETY: without MSG_TRUNC, recv(2) returns how many bytes of the spare capacity it has written.
    unsafe { bytes.set_len(bytes.len() + received) };
    Ok(received)
}
