//! Opens the log files for the workers, and writes the master's own log lines.

mod master_log;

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

use conf::{Address, Config, Diagnostic, LogTarget, Report};
use nix::{
    errno::Errno,
    fcntl::{FcntlArg, OFlag, fcntl},
};

use crate::safe_path::{self, OpenError};

pub use self::master_log::{MasterLog, summary};

/// Reports the log files that cannot be opened. It creates none: a file made by `sudo turnpike check` would belong to
/// root, and could lock the server out.
pub fn check(config: &Config) -> impl Iterator<Item = Diagnostic> {
    config.log.targets.iter().zip(&config.log.origins).filter_map(|(target, &origin)| {
        let path = match target {
            LogTarget::File(path) => path,
            // The daemon may start later, so this is no error.
            LogTarget::Syslog(Address::Unix(path)) if !path.exists() => {
                let message = format!("there is no syslog socket at {}, so this log is lost for now", path.display());
                return Some(
                    config.warning(origin, message).hint(r#"start a syslog daemon, or write "syslog:HOST:PORT""#),
                );
            }
            _ => return None,
        };
        let cause = match path.parent().map(Path::try_exists) {
            Some(Ok(false)) => "its directory does not exist",
            _ if path.is_dir() => "it is a directory",
            _ => &safe_path::find_untrusted_link(path)?,
        };
        Some(config.error(origin, cannot_open(path, cause)))
    })
}

/// Opens one descriptor for each of the config's log targets.
pub fn open_all(config: &Config) -> Result<Vec<OwnedFd>, Report> {
    let open_target = |(target, &origin): (&LogTarget, _)| {
        let opened = match target {
            LogTarget::Stdout => io::stdout().as_fd().try_clone_to_owned().map_err(Into::into),
            LogTarget::Stderr => io::stderr().as_fd().try_clone_to_owned().map_err(Into::into),
            LogTarget::File(path) => open(path),
            LogTarget::Syslog(address) => ipc::syslog::open(address)
                .map(OwnedFd::from)
                .map_err(|error| anyhow::anyhow!("cannot make a socket for {target}: {error}")),
        };
        opened.map_err(|error| config.error(origin, error.to_string()).into())
    };
    config.log.targets.iter().zip(&config.log.origins).map(open_target).collect()
}

/// Opens a log file for appending. A FIFO with no reader is an error, and does not block.
pub fn open(path: &Path) -> anyhow::Result<OwnedFd> {
    let open = || -> Result<File, OpenError> {
        let file = safe_path::create(path, OFlag::O_WRONLY | OFlag::O_APPEND, 0o640)?;
        fcntl(&file, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
        Ok(file)
    };
    open().map(OwnedFd::from).map_err(|error| {
        let is_read_only = matches!(error, OpenError::System(Errno::EROFS));
        let advice = if is_read_only { "; under systemd, add its directory to ReadWritePaths" } else { "" };
        anyhow::Error::msg(cannot_open(path, format_args!("{error}{advice}")))
    })
}

/// Returns the length of a log file if it ends in the middle of a line, as it may after the disk was full.
pub fn torn_at(log: BorrowedFd<'_>) -> Option<u64> {
    // The descriptor is write-only, so the file is opened again through /proc.
    let path = format!("/proc/self/fd/{}", log.as_raw_fd());
    let length = std::fs::metadata(&path).ok().filter(std::fs::Metadata::is_file)?.len();
    let (offset, mut last) = (length.checked_sub(1)?, [0]);
    File::open(path).and_then(|file| file.read_exact_at(&mut last, offset)).ok()?;
    (last != *b"\n").then_some(length)
}

fn cannot_open(path: &Path, cause: impl Display) -> String {
    format!("cannot open the log file {}: {cause}", path.display())
}
