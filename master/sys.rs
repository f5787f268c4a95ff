//! The master's system calls that need `unsafe`. The master has one thread, and much here rests on that.

use std::{
    env,
    ffi::{CStr, OsStr},
    io,
    os::{
        fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
        unix::{ffi::OsStrExt, process::ExitStatusExt},
    },
    panic::{self, AssertUnwindSafe},
    path::PathBuf,
    process::ExitStatus,
};

use nix::{
    errno::Errno,
    sys::signal::{self, SigHandler, Signal},
    unistd::{self, ForkResult},
};

/// The exit status of a Rust program that has panicked.
const PANICKED: i32 = 101;

/// Runs `child` in a new process, which exits with the status that it returns. Returns the process's id.
///
/// The child has the standard streams and `keep` open, and nothing else. It is given `keep` to own, in order, and
/// must use no descriptor that it has captured.
pub fn fork(keep: &[BorrowedFd<'_>], child: impl FnOnce(Vec<OwnedFd>) -> i32) -> io::Result<i32> {
    let mut sorted: Vec<_> = keep.iter().map(AsRawFd::as_raw_fd).collect();
    sorted.sort_unstable();
    assert!(sorted.is_sorted_by(|a, b| a < b), "a descriptor cannot have two owners");

    // SAFETY: there is no other thread, so no lock is held and the child may call anything.
    if let ForkResult::Parent { child } = unsafe { unistd::fork() }? {
        return Ok(child.as_raw());
    }
    let status = panic::catch_unwind(AssertUnwindSafe(|| {
        close_all_but(&sorted).expect("closing descriptors needs close_range, from Linux 5.9");
        // SAFETY: the former owners lie in stack frames to which this process never returns, even by a panic.
        child(keep.iter().map(|kept| unsafe { OwnedFd::from_raw_fd(kept.as_raw_fd()) }).collect())
    }));
    // SAFETY: `_exit` has no precondition. It skips the exit handlers, which are the master's.
    unsafe { libc::_exit(status.unwrap_or(PANICKED)) }
}

fn close_all_but(sorted: &[RawFd]) -> nix::Result<()> {
    let mut first = libc::STDERR_FILENO + 1;
    for &kept in sorted.iter().chain(&[RawFd::MAX]) {
        if first < kept {
            // SAFETY: only `fork` calls this, in a child that never uses or drops the owners of these descriptors.
            Errno::result(unsafe { libc::syscall(libc::SYS_close_range, first, kept - 1, 0) })?;
        }
        first = first.max(kept.saturating_add(1));
    }
    Ok(())
}

/// Collects a child that has ended, if there is one. nix's `waitpid` loses one that a real-time signal has killed.
pub fn reap() -> Option<(i32, ExitStatus)> {
    let mut status = 0;
    // SAFETY: `status` is valid to write to.
    let pid = unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) };
    (pid > 0).then(|| (pid, ExitStatus::from_raw(status)))
}

/// Takes over a descriptor that the binary before this one left open, and makes it close on exec again.
pub fn inherit(descriptor: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: these commands touch only the flags, and fail on a number that is not open.
    let flags = Errno::result(unsafe { libc::fcntl(descriptor, libc::F_GETFD) })?;
    if descriptor <= libc::STDERR_FILENO || flags & libc::FD_CLOEXEC != 0 {
        return Err(io::Error::other(format!("descriptor {descriptor} was not inherited")));
    }
    // SAFETY: as above.
    Errno::result(unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) })?;
    // SAFETY: all that this program opens, or has taken over here, closes on exec. So this one has no owner yet.
    Ok(unsafe { OwnedFd::from_raw_fd(descriptor) })
}

/// Gives the heap's free pages back to the kernel. By itself, glibc only shortens the heap's end.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `malloc_trim` has no precondition.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Has `signal` ignored, or gives it its default effect.
pub fn set_ignored(signal: Signal, ignored: bool) -> nix::Result<()> {
    let handler = if ignored { SigHandler::SigIgn } else { SigHandler::SigDfl };
    // SAFETY: neither disposition runs code of ours.
    unsafe { signal::signal(signal, handler) }.map(drop)
}

/// The path by which this program was started. Unlike /proc/self/exe it has its symlinks, which a deploy may swap.
pub fn invoked_path() -> Option<PathBuf> {
    // SAFETY: `getauxval` has no precondition.
    let name = unsafe { libc::getauxval(libc::AT_EXECFN) } as *const libc::c_char;
    // SAFETY: the kernel puts a C string there, which lives as long as the process.
    let name = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) })?;
    Some(OsStr::from_bytes(name.to_bytes()).into())
}

/// Moves the environment to the heap, so that the process title may grow into the place where it was.
pub fn relocate_environment() {
    for (name, value) in env::vars_os().filter(|(name, _)| !name.is_empty() && !name.as_bytes().contains(&b'=')) {
        // SAFETY: there is no other thread to read the environment meanwhile.
        unsafe { env::set_var(name, value) };
    }
}
