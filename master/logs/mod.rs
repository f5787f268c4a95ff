//! Log files, which the master opens for the workers, and the master's own lines.

mod journal;

use std::{
    fmt::Display,
    fs::File,
    io,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
        unix::fs::FileExt,
    },
    path::Path,
};

use conf::{Config, Diagnostic, LogTarget, Report};
use nix::fcntl::{FcntlArg, OFlag, fcntl};

pub use self::journal::Journal;
use crate::safe_path;

/// The faults that show without creating a file: one that `sudo turnpike check` had made could lock the server out.
pub fn check(config: &Config) -> impl Iterator<Item = Diagnostic> {
    config.log.targets.iter().zip(&config.log.origins).filter_map(|(target, &origin)| {
        let LogTarget::File(path) = target else { return None };
        let cause = match path.parent().map(Path::try_exists) {
            Some(Ok(false)) => "its directory does not exist",
            _ if path.is_dir() => "it is a directory",
            _ => &safe_path::refusal(path)?,
        };
        Some(config.error(origin, cannot_open(path, cause)))
    })
}

/// One descriptor for each of the config's log targets.
pub fn open_all(config: &Config) -> Result<Vec<OwnedFd>, Report> {
    let open_target = |(target, &origin): (&LogTarget, _)| {
        let opened = match target {
            LogTarget::Stdout => io::stdout().as_fd().try_clone_to_owned(),
            LogTarget::Stderr => io::stderr().as_fd().try_clone_to_owned(),
            LogTarget::File(path) => open(path),
        };
        opened.map_err(|error| config.error(origin, error.to_string()).into())
    };
    config.log.targets.iter().zip(&config.log.origins).map(open_target).collect()
}

/// Opens a log file to append to. A named pipe that nobody reads is an error, not a wait.
pub fn open(path: &Path) -> io::Result<OwnedFd> {
    let open = || -> io::Result<File> {
        let file = safe_path::create(path, OFlag::O_WRONLY | OFlag::O_APPEND, 0o640)?;
        fcntl(&file, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
        Ok(file)
    };
    open().map(OwnedFd::from).map_err(|error| {
        let is_read_only = error.kind() == io::ErrorKind::ReadOnlyFilesystem;
        let advice = if is_read_only { "; under systemd, add its directory to ReadWritePaths" } else { "" };
        io::Error::new(error.kind(), cannot_open(path, format_args!("{error}{advice}")))
    })
}

/// The length of a log file that ends in the middle of a line, as a full disk leaves it.
pub fn torn_at(log: BorrowedFd<'_>) -> Option<u64> {
    // The descriptor is open only for writing.
    let path = format!("/proc/self/fd/{}", log.as_raw_fd());
    let length = std::fs::metadata(&path).ok().filter(std::fs::Metadata::is_file)?.len();
    let (offset, mut last) = (length.checked_sub(1)?, [0]);
    File::open(path).and_then(|file| file.read_exact_at(&mut last, offset)).ok()?;
    (last != *b"\n").then_some(length)
}

fn cannot_open(path: &Path, cause: impl Display) -> String {
    format!("cannot open the log file {}: {cause}", path.display())
}
