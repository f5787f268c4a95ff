//! Spool files: bodies that wait on disk. They have no name, and only the pool touches them.

use std::{
    cell::Cell,
    io, mem,
    os::{fd::AsFd, unix::fs::FileExt},
    path::Path,
    rc::Rc,
    sync::Arc,
    task::Poll,
    time::Duration,
};

use super::{Extent, File};
use crate::{
    runtime::{self, Interest, Io, Lane, offload},
    sys::whole_file::WholeFile,
};

/// Where this worker's spool files go, and how much they may still grow.
pub struct SpoolSpace {
    directory: &'static Path,
    free: Cell<u64>,
}

impl SpoolSpace {
    pub fn new(server: &'static conf::Server) -> Self {
        Self { directory: &server.temp_dir, free: Cell::new(server.max_spool) }
    }
}

/// The space that one file takes, which is free again once the last holder has let go.
pub struct SpoolClaim {
    space: &'static SpoolSpace,
    bytes: Cell<u64>,
}

impl Drop for SpoolClaim {
    fn drop(&mut self) {
        self.space.free.set(self.space.free.get() + self.bytes.get());
    }
}

pub struct Spool {
    /// Made by the first `append`.
    file: Option<File>,
    length: u64,
    claim: Rc<SpoolClaim>,
}

impl Spool {
    pub fn new(space: &'static SpoolSpace) -> Self {
        Self { file: None, length: 0, claim: Rc::new(SpoolClaim { space, bytes: Cell::new(0) }) }
    }

    pub fn len(&self) -> u64 {
        self.length
    }

    pub fn claim(&self) -> Rc<SpoolClaim> {
        Rc::clone(&self.claim)
    }

    /// All that it holds, if anything.
    pub fn extent(&self) -> Option<Extent> {
        Some(Extent { file: self.file.clone()?, offset: 0, length: self.length })
    }

    /// Moves `bytes` to the end of the file, and gives their place. After a failure they are still in `bytes`, and
    /// the spool takes no more.
    pub async fn append(&mut self, bytes: &mut Vec<u8>) -> io::Result<Extent> {
        let (SpoolClaim { space, bytes: claimed }, length) = (&*self.claim, bytes.len() as u64);
        let full = || io::Error::new(io::ErrorKind::QuotaExceeded, "the spool files have reached server.max_spool");
        space.free.set(space.free.get().checked_sub(length).ok_or_else(full)?);
        claimed.set(claimed.get() + length);

        let (file, offset, directory) = (self.file.clone(), self.length, space.directory);
        let lent = Arc::new(mem::take(bytes));
        let shared = Arc::clone(&lent);
        let write = move || {
            let file = file.map_or_else(|| tempfile::tempfile_in(directory).map(File::from), Ok)?;
            file.as_std().write_all_at(&shared, offset).map(|()| file)
        };
        let written = offload(Lane::Disk, write).await.flatten();
        *bytes = Arc::unwrap_or_clone(lent);
        let file = written.map_err(|error| {
            io::Error::new(error.kind(), format!("writing in {} (server.temp_dir): {error}", directory.display()))
        })?;
        bytes.clear();
        (self.file, self.length) = (Some(file.clone()), offset + length);
        Ok(Extent { file, offset, length })
    }

    /// Sends the whole file to a plain socket, waiting at most `timeout` at a time for the peer.
    pub async fn sendfile(&self, socket: &Io, timeout: Duration) -> io::Result<()> {
        let Some(file) = &self.file else { return Ok(()) };
        // The spool's own descriptor outlives this copy, so closing the copy frees nothing and cannot block.
        let mut transfer = WholeFile::new(file.as_std().try_clone()?, socket.as_fd().try_clone_to_owned()?);
        loop {
            runtime::within(timeout, socket.until(Interest::Write)).await?;
            // Noted beforehand, since the event that says there is room again may come before the pool is back.
            socket.exhausted(Interest::Write);
            let (progress, returned) = offload(Lane::Disk, move || (transfer.advance(), transfer)).await?;
            transfer = returned;
            if let Poll::Ready(outcome) = progress {
                socket.assume(Interest::Write);
                return outcome;
            }
        }
    }
}
