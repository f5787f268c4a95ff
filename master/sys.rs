//! The master's system calls that need `unsafe`. Their safety mostly relies on the master having a single thread.

use std::{
    env,
    fs::File,
    io,
    os::{
        fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
        unix::ffi::OsStrExt,
    },
    panic::{self, AssertUnwindSafe},
};

use nix::{
    errno::Errno,
    fcntl::{FcntlArg, FdFlag, fcntl},
    sys::signal::{self, SigHandler, Signal},
    unistd::{self, ForkResult},
};

/// The exit status of a Rust program that has panicked.
const PANICKED: i32 = 101;

/// Forks, and runs `child` in the new process, which exits with the returned status. Returns the process id.
///
/// Only the standard streams and `keep` stay open in the child. `child` receives ownership of `keep`, in order, and
/// must not use any descriptor that it has captured.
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
        // SAFETY: the former owners are in stack frames to which this process never returns, even by a panic.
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

/// Takes ownership of a descriptor that the previous binary left open across exec, and sets FD_CLOEXEC again.
pub fn inherit(descriptor: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: F_GETFD only reads the flags, and fails on a number that is not open.
    let flags = Errno::result(unsafe { libc::fcntl(descriptor, libc::F_GETFD) })?;
    if descriptor <= libc::STDERR_FILENO || flags & libc::FD_CLOEXEC != 0 {
        return Err(io::Error::other(format!("descriptor {descriptor} was not inherited")));
    }
    // SAFETY: every descriptor that this program owns has FD_CLOEXEC. This one does not, so it has no owner yet.
    let owned = unsafe { OwnedFd::from_raw_fd(descriptor) };
    fcntl(&owned, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    Ok(owned)
}

/// Returns the heap's free pages to the kernel. By itself, glibc only shrinks the top of the heap.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `malloc_trim` has no precondition.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Sets `signal` to be ignored, or to its default action.
pub fn set_ignored(signal: Signal, ignored: bool) -> nix::Result<()> {
    let handler = if ignored { SigHandler::SigIgn } else { SigHandler::SigDfl };
    // SAFETY: neither disposition runs code of ours.
    unsafe { signal::signal(signal, handler) }.map(drop)
}

/// Makes `signal` have no effect. Unlike ignoring it, this does not pass to a program that the process executes.
pub fn catch_and_discard(signal: Signal) -> nix::Result<()> {
    extern "C" fn discard(_: libc::c_int) {}
    // SAFETY: the handler does nothing, so it is async-signal-safe.
    unsafe { signal::signal(signal, SigHandler::Handler(discard)) }.map(drop)
}

/// Copies the environment to the heap, so that the process title can overwrite its original location.
pub fn relocate_environment() {
    for (name, value) in env::vars_os().filter(|(name, _)| !name.is_empty() && !name.as_bytes().contains(&b'=')) {
        // SAFETY: there is no other thread to read the environment meanwhile.
        unsafe { env::set_var(name, value) };
    }
}

/// Whether some process has this file open for writing, in which case the kernel refuses a read lease (see fcntl(2)).
/// Returns false if the file cannot be leased at all. The lease ends as `file` is closed.
pub fn is_open_for_writing(file: File) -> bool {
    const F_SETSIG: libc::c_int = 10;
    // SAFETY: both commands take an integer, and touch no memory.
    let set = |command, value: libc::c_int| Errno::result(unsafe { libc::fcntl(file.as_raw_fd(), command, value) });
    // A writer that comes during the lease raises a signal. SIGIO would end the master, but SIGURG is ignored.
    set(F_SETSIG, libc::SIGURG).and_then(|_| set(libc::F_SETLEASE, libc::F_RDLCK)) == Err(Errno::EAGAIN)
}

/// Makes glibc look up users, groups and hosts only in the sources that are built into it. A static binary would
/// otherwise load the machine's NSS modules, which need the very version of glibc that it was linked with.
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
pub fn use_only_builtin_name_services() {
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const libc::c_char, services: *const libc::c_char) -> libc::c_int;
    }
    for (database, services) in
        [(c"passwd", c"files"), (c"group", c"files"), (c"initgroups", c"files"), (c"hosts", c"files dns")]
    {
        // SAFETY: both strings are static and end in NUL, and no other thread is in a lookup.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}
