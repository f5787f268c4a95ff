//! Reads from a file with preadv2(2), which has a flag against waiting for the disk.
//!
//! The safe wrapper in rustix takes only initialized memory, and zeroing it would slow every read down.

use std::{
    io,
    os::fd::{AsFd, AsRawFd},
};

use nix::errno::Errno;

/// What a read does about bytes that are not in the page cache.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReadMode {
    Blocking,
    /// RWF_NOWAIT: the read stops short of them, or fails with `WouldBlock`. On a file system that cannot tell, it
    /// fails with `Unsupported`.
    NoWait,
}

/// Appends up to `max` bytes from `offset` to `bytes`, as far as its spare capacity goes.
pub fn read_at(file: impl AsFd, offset: u64, bytes: &mut Vec<u8>, max: usize, mode: ReadMode) -> io::Result<usize> {
    let room = bytes.spare_capacity_mut();
    let part = libc::iovec { iov_base: room.as_mut_ptr().cast(), iov_len: room.len().min(max) };
    let offset = offset.try_into().map_err(|_| Errno::EOVERFLOW)?;
    let flags = if mode == ReadMode::NoWait { libc::RWF_NOWAIT } else { 0 };
    // SAFETY: `part` lies within the spare capacity, which stays borrowed for the call.
    let count = Errno::result(unsafe { libc::preadv2(file.as_fd().as_raw_fd(), &part, 1, offset, flags) })? as usize;
    // SAFETY: preadv2(2) returns how many bytes of `part` it has written.
    unsafe { bytes.set_len(bytes.len() + count) };
    Ok(count)
}
