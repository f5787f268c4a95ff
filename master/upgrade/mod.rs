//! Replacing the master's binary under the same process id.
//!
//! The master writes its [`State`] to a memory file, leaves its sockets open, and executes `turnpike take-over FD`.
//! The old workers remain its children, and serve until the new binary has started its own, as at a reload. Since an
//! exec cannot be taken back, the new binary first goes through a [`Rehearsal`] in a process of its own.

mod rehearsal;
#[cfg(test)]
mod tests;

use std::{
    convert::Infallible,
    ffi::CString,
    fs::File,
    io::{self, Read, Seek, Write},
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, RawFd},
        unix::ffi::OsStrExt,
    },
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use nix::{
    fcntl::{FcntlArg, FdFlag, fcntl},
    sys::memfd::{MFdFlags, memfd_create},
    unistd::execv,
};
use serde::{Deserialize, Serialize};

pub use self::rehearsal::{Rehearsal, rehearse};
use crate::{control::ClientLegacy, daemon::LinkLegacy, generation, shared::Shared, source::Source, supervisor, sys};

/// Every later release must take over from this one. So the types in [`State`] only grow, a new field gets a
/// default, and this changes only when an older release could not safely ignore what is new.
/// `formats/` pins what each release has written.
const VERSION: u32 = 1;

/// All that a master passes on. It owns `Shared` when it is read, and borrows it when it is written.
#[derive(Serialize, Deserialize)]
pub struct State<S = Shared> {
    pub source: Source,
    pub binary: PathBuf,
    pub supervisor: supervisor::Legacy,
    pub presence: generation::Legacy,
    pub links: Vec<LinkLegacy>,
    pub clients: Vec<ClientLegacy>,
    pub shared: S,
}

/// The descriptors that a [`State`] names.
#[derive(Default)]
pub struct Bequest<'a>(Vec<BorrowedFd<'a>>);

impl<'a> Bequest<'a> {
    /// Notes that `descriptor` must stay open, and returns the number by which the new binary finds it.
    pub fn add(&mut self, descriptor: &'a impl AsFd) -> RawFd {
        self.0.push(descriptor.as_fd());
        descriptor.as_fd().as_raw_fd()
    }

    fn set_flags(&self, flags: FdFlag) -> nix::Result<()> {
        self.0.iter().try_for_each(|descriptor| fcntl(descriptor, FcntlArg::F_SETFD(flags)).map(drop))
    }
}

/// Becomes the binary on disk. If this returns, nothing has changed.
pub fn exec(state: &State<&Shared>, bequest: Bequest<'_>) -> Result<Infallible> {
    let file = save(state)?;
    let mut bequest = bequest;
    let number = bequest.add(&file).to_string();
    let [binary, command, number] =
        [state.binary.as_os_str().as_bytes(), b"take-over", number.as_bytes()].map(CString::new);
    let arguments = [binary?, command?, number?];

    let Err(error) = bequest.set_flags(FdFlag::empty()).and_then(|()| execv(&arguments[0], &arguments));
    bequest.set_flags(FdFlag::FD_CLOEXEC)?;
    Err(error).with_context(|| cannot_run(&state.binary))
}

/// Reads what [`exec`] has left.
pub fn inherit(descriptor: RawFd) -> Result<State> {
    restore(File::from(sys::inherit(descriptor)?))
}

/// The version on a line of its own, then JSON.
fn save(state: &State<&Shared>) -> Result<File> {
    let mut file = memory_file()?;
    file.write_all(format!("{VERSION}\n{}", serde_json::to_string(state)?).as_bytes())?;
    file.rewind()?;
    Ok(file)
}

fn restore(from: impl Read) -> Result<State> {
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
