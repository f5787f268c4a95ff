//! The descriptors that stay open across the exec of an upgrade.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};

use nix::fcntl::{FcntlArg, FdFlag, fcntl};

/// Collects the descriptors that the upgrade state refers to.
#[derive(Default)]
pub struct InheritedFds<'a>(Vec<BorrowedFd<'a>>);

impl<'a> InheritedFds<'a> {
    /// Marks `descriptor` to stay open, and returns the number by which the new binary finds it.
    pub fn add(&mut self, descriptor: &'a impl AsFd) -> RawFd {
        self.0.push(descriptor.as_fd());
        descriptor.as_fd().as_raw_fd()
    }

    pub fn set_flags(&self, flags: FdFlag) -> nix::Result<()> {
        self.0.iter().try_for_each(|descriptor| fcntl(descriptor, FcntlArg::F_SETFD(flags)).map(drop))
    }
}
