//! Reading files and their attributes, with the flags that keep a call from waiting for a disk.

use std::{
    io,
    mem::MaybeUninit,
    os::fd::{AsFd, AsRawFd},
};

use nix::errno::Errno;

/// What a read does about bytes that are not in memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cold {
    Wait,
    /// It stops short of them, or fails with `WouldBlock`. A file system that cannot tell fails with `Unsupported`.
    Stop,
}

/// Appends up to `most` bytes from `offset` to `bytes`, as far as its spare capacity goes.
pub fn read_at(file: impl AsFd, offset: u64, bytes: &mut Vec<u8>, most: usize, cold: Cold) -> io::Result<usize> {
    let room = bytes.spare_capacity_mut();
    let part = libc::iovec { iov_base: room.as_mut_ptr().cast(), iov_len: room.len().min(most) };
    let offset = offset.try_into().map_err(|_| Errno::EOVERFLOW)?;
    let flags = if cold == Cold::Stop { libc::RWF_NOWAIT } else { 0 };
    // SAFETY: `part` lies within the spare capacity, which stays borrowed for the call.
    let count = Errno::result(unsafe { libc::preadv2(file.as_fd().as_raw_fd(), &part, 1, offset, flags) })? as usize;
    // SAFETY: preadv2(2) returns how many bytes of `part` it has written.
    unsafe { bytes.set_len(bytes.len() + count) };
    Ok(count)
}

/// The attributes that the kernel has in memory. It asks no file server for newer ones.
pub fn cached_attributes(file: impl AsFd) -> io::Result<libc::statx> {
    statx(file, libc::AT_STATX_DONT_SYNC)
}

/// The attributes as stat(2) gives them, which may take a trip to a file server.
pub fn attributes(file: impl AsFd) -> io::Result<libc::statx> {
    statx(file, libc::AT_STATX_SYNC_AS_STAT)
}

/// The attributes as a file server has them now, whatever the kernel has cached.
pub fn current_attributes(file: impl AsFd) -> io::Result<libc::statx> {
    statx(file, libc::AT_STATX_FORCE_SYNC)
}

fn statx(file: impl AsFd, sync: libc::c_int) -> io::Result<libc::statx> {
    let mut attributes = MaybeUninit::uninit();
    let (fd, flags) = (file.as_fd().as_raw_fd(), libc::AT_EMPTY_PATH | sync);
    // SAFETY: the path is a C string, and `attributes` has room for a `statx`.
    Errno::result(unsafe { libc::statx(fd, c"".as_ptr(), flags, libc::STATX_BASIC_STATS, attributes.as_mut_ptr()) })?;
    // SAFETY: on success, statx(2) has written the whole structure.
    Ok(unsafe { attributes.assume_init() })
}
