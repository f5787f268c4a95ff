//! Replaces the master's binary, keeping its process id.
//!
//! The master writes its [`UpgradeState`] to a memfd, leaves its sockets open, and executes `turnpike take-over FD`.
//! The old workers remain its children, and serve until the new binary has started its own, as at a reload. An exec
//! cannot be undone, so the new binary is first tested by a [`DryRun`] in a separate process.

mod dry_run;
#[cfg(test)]
mod tests;

use std::{
    convert::Infallible,
    ffi::CString,
    fs::File,
    io::{self, Read, Seek, Write},
    os::{fd::RawFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use nix::{
    fcntl::FdFlag,
    sys::memfd::{MFdFlags, memfd_create},
    unistd::execv,
};
use serde::{Deserialize, Serialize};

use crate::{
    child::SavedChannel,
    config::ConfigSource,
    control::SavedClient,
    inherited_fds::InheritedFds,
    listeners::SavedQuicSockets,
    shared::SharedState,
    sockets::SavedSockets,
    supervisor::{Pid, SavedSupervisor},
    sys,
};

pub use self::dry_run::{DryRun, dry_run};

/// The version of the state's format. Every later release must be able to take over from this one. So fields are only
/// added to [`UpgradeState`], each with a default, and the version changes only if an older release could not safely
/// ignore them. `formats/` pins what each release has written.
const VERSION: u32 = 1;

/// Everything that a master passes to the new binary. `S` is `&SharedState` for writing, and `SharedState` for reading.
#[derive(Serialize, Deserialize)]
pub struct UpgradeState<S = SharedState> {
    pub source: ConfigSource,
    pub binary: PathBuf,
    pub supervisor: SavedSupervisor,
    #[serde(rename = "presence")]
    pub sockets: SavedSockets,
    #[serde(default)]
    pub quic: SavedQuicSockets,
    #[serde(rename = "links")]
    pub channels: Vec<SavedChannel>,
    pub clients: Vec<SavedClient>,
    /// The certificate helper, which exits as the exec closes its channel.
    #[serde(default)]
    pub certificate_helper: Option<Pid>,
    /// The cache helper, which exits as the exec closes its channel.
    #[serde(default)]
    pub cache_helper: Option<Pid>,
    pub shared: S,
}

/// Executes the binary on disk. Returns only on failure, and then nothing has changed.
pub fn exec(state: &UpgradeState<&SharedState>, fds: InheritedFds<'_>) -> Result<Infallible> {
    let file = write_state(state)?;
    let mut fds = fds;
    let number = fds.add(&file).to_string();
    let [binary, command, number] =
        [state.binary.as_os_str().as_bytes(), b"take-over", number.as_bytes()].map(CString::new);
    let arguments = [binary?, command?, number?];

    let Err(error) = fds.set_flags(FdFlag::empty()).and_then(|()| execv(&arguments[0], &arguments));
    fds.set_flags(FdFlag::FD_CLOEXEC)?;
    Err(error).with_context(|| cannot_run(&state.binary))
}

/// Reads the state that [`exec`] has passed in `descriptor`.
pub fn inherit(descriptor: RawFd) -> Result<UpgradeState> {
    read_state(File::from(sys::inherit(descriptor)?))
}

/// Writes the state to a memfd: the version on its own line, then JSON.
fn write_state(state: &UpgradeState<&SharedState>) -> Result<File> {
    let mut file = memory_file()?;
    file.write_all(format!("{VERSION}\n{}", serde_json::to_string(state)?).as_bytes())?;
    file.rewind()?;
    Ok(file)
}

fn read_state(from: impl Read) -> Result<UpgradeState> {
    let text = io::read_to_string(from)?;
    let (version, json) = text.split_once('\n').unwrap_or_default();
    ensure!(
        version.parse() == Ok(VERSION),
        "this release cannot take over from state of version {version:?}; restart the server to change to it"
    );
    serde_json::from_str(json).context("cannot read the running master's state")
}

fn memory_file() -> io::Result<File> {
    Ok(memfd_create("turnpike-upgrade", MFdFlags::MFD_CLOEXEC)?.into())
}

fn cannot_run(binary: &Path) -> String {
    format!("cannot run {}", binary.display())
}
