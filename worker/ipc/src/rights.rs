//! Receiving descriptors over a unix socket. nix hides those of a truncated message, which would leak them.

use std::{
    io, mem,
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
};

/// The most descriptors that the kernel passes in one message (SCM_MAX_FD in unix(7)).
pub const MAX_DESCRIPTORS: usize = 253;

/// Room for one SCM_RIGHTS control message, the only kind that a socket without SO_PASS* options gets.
#[repr(C)]
struct Control {
    header: libc::cmsghdr,
    descriptors: [RawFd; MAX_DESCRIPTORS + 1],
}

/// Reads without blocking. Returns the count of bytes and, if descriptors were sent with them, those that this
/// process had room for: the kernel closes the rest.
pub fn receive(socket: BorrowedFd<'_>, buffer: &mut [u8]) -> io::Result<(usize, Option<Vec<OwnedFd>>)> {
    // SAFETY: both are plain C structures, for which all zeros is a valid value.
    let (mut message, mut control): (libc::msghdr, Control) = unsafe { mem::zeroed() };
    let mut data = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    message.msg_iov = &raw mut data;
    message.msg_iovlen = 1;
    message.msg_control = (&raw mut control).cast();
    message.msg_controllen = size_of::<Control>() as _;

    let flags = libc::MSG_DONTWAIT | libc::MSG_CMSG_CLOEXEC;
    // SAFETY: `message` points to `buffer` and `control` with their true lengths, and both outlive the call.
    let read = unsafe { libc::recvmsg(socket.as_raw_fd(), &raw mut message, flags) };
    let read = usize::try_from(read).map_err(|_| io::Error::last_os_error())?;

    if (control.header.cmsg_level, control.header.cmsg_type) != (libc::SOL_SOCKET, libc::SCM_RIGHTS) {
        return Ok((read, (message.msg_flags & libc::MSG_CTRUNC != 0).then(Vec::new)));
    }
    // Its type differs between C libraries.
    let length: usize = control.header.cmsg_len as _;
    let count = (length - mem::offset_of!(Control, descriptors)) / size_of::<RawFd>();
    // SAFETY: the kernel has just opened these descriptors for this process, and nothing else knows them.
    let own = |&descriptor: &RawFd| unsafe { OwnedFd::from_raw_fd(descriptor) };
    Ok((read, Some(control.descriptors[..count].iter().map(own).collect())))
}
