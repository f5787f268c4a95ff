//! Bodies that wait: in memory while a worker has some to spare, and else in spool files, which have no name and which
//! only the pool touches.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    future::ready,
    io, mem,
    ops::Deref,
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::FileExt,
    },
    path::Path,
    rc::Rc,
    sync::Arc,
    task::Poll,
    time::Duration,
};

use ipc::ToMaster;

use super::{Extent, ExtentError, File, extent::sendfile_error, file::shrunk, on_disk};
use crate::{
    master::MasterLink,
    net::{DescriptorQueue, check_headroom, has_descriptors, writable},
    runtime::{self, Charge, Counted, Event, Interest, Io, JobError},
    sys::whole_file::WholeFile,
};

/// Once all stashes together hold more, each is full at `ALWAYS_STASHED`.
const MAX_STASHED: usize = 16 << 20;
/// Less is not worth a descriptor, and so a small form is never held up by a disk.
const ALWAYS_STASHED: usize = 8 << 10;
const MASTER_TIMEOUT: Duration = Duration::from_secs(10);

/// Where this worker's spool files go, how much they may still grow, and how much memory stands in for them.
pub struct SpoolSpace {
    directory: &'static Path,
    master: &'static MasterLink,
    descriptors: &'static DescriptorQueue,
    free: Cell<u64>,
    /// The part of `max_spool` that responses leave free.
    reserved_for_uploads: u64,
    stashed: Cell<usize>,
    /// The master's answers to `WantSpoolFile` that have not been taken yet.
    from_master: RefCell<VecDeque<Option<OwnedFd>>>,
    waiting: Cell<usize>,
    answered: Event,
}

impl SpoolSpace {
    pub fn new(
        server: &'static conf::Server,
        master: &'static MasterLink,
        descriptors: &'static DescriptorQueue,
    ) -> Self {
        Self {
            master,
            descriptors,
            directory: &server.temp_dir,
            free: Cell::new(server.max_spool),
            reserved_for_uploads: server.max_spool / 4,
            stashed: Cell::new(0),
            from_master: RefCell::default(),
            waiting: Cell::new(0),
            answered: Event::default(),
        }
    }

    /// Whether `max_spool` allows so many more bytes.
    pub fn has_room_for(&self, bytes: u64) -> bool {
        bytes <= self.free.get()
    }

    /// Takes the master's answer to `WantSpoolFile`.
    pub fn receive_file(&self, file: Option<OwnedFd>) {
        let mut answers = self.from_master.borrow_mut();
        answers.push_front(file);
        // A request that is cancelled leaves its answer behind.
        answers.truncate(self.waiting.get());
        self.answered.notify();
    }

    /// Has the master make a file. The sandbox keeps a worker out of a `temp_dir` that was made after it started.
    async fn file_from_master(&self) -> Option<File> {
        let _waiting = Counted::new(&self.waiting, 1);
        self.master.send(&ToMaster::WantSpoolFile);
        let answer =
            async { io::Result::Ok(self.answered.wait_for(|| self.from_master.borrow_mut().pop_front()).await) };
        let file = runtime::within(MASTER_TIMEOUT, answer).await.ok()??;
        Some(std::fs::File::from(file).into())
    }

    /// Fails unless a response may spool this much more. Without space a response only slows down, while an upload
    /// ties up the app, so slow downloads must not take it all.
    pub fn admit_response(&self, length: u64) -> io::Result<()> {
        match self.free.get().saturating_sub(length) > self.reserved_for_uploads {
            true => Ok(()),
            false => Err(io::Error::other("the last quarter of server.max_spool is kept for uploads")),
        }
    }

    fn is_short_of_memory(&self) -> bool {
        self.stashed.get() > MAX_STASHED
    }
}

/// The bytes of a body that wait in memory. They count against the worker's total for as long as it lives.
pub struct MemoryBuffer {
    space: &'static SpoolSpace,
    bytes: Vec<u8>,
    counted: usize,
    charge: Charge,
}

impl MemoryBuffer {
    pub fn new(space: &'static SpoolSpace) -> Self {
        Self { space, bytes: Vec::new(), counted: 0, charge: Charge::default() }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        self.recount();
    }

    /// Whether it should go to a spool file: past `most`, or sooner if the worker's memory for bodies is used up.
    pub fn is_full(&self, most: usize) -> bool {
        self.len() > if self.space.is_short_of_memory() { ALWAYS_STASHED } else { most }
    }

    /// Leaves an empty one in its place.
    pub fn take(&mut self) -> Self {
        mem::replace(self, Self::new(self.space))
    }

    fn recount(&mut self) {
        let before = mem::replace(&mut self.counted, self.bytes.capacity());
        self.space.stashed.update(|stashed| stashed - before + self.counted);
        self.charge.set(self.counted);
    }
}

impl Deref for MemoryBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for MemoryBuffer {
    fn drop(&mut self) {
        self.space.stashed.update(|stashed| stashed - self.counted);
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
    max_wait: Duration,
}

impl Spool {
    /// `max_wait` is how long it may wait for a descriptor.
    pub fn new(space: &'static SpoolSpace, max_wait: Duration) -> Self {
        Self { file: None, length: 0, max_wait, claim: Rc::new(SpoolClaim { space, bytes: Cell::new(0) }) }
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

    /// Moves the bytes of `stash` to the end of the file, and gives their place. After a failure they are still in
    /// `stash`, and the spool takes no more.
    pub async fn append(&mut self, stash: &mut MemoryBuffer) -> io::Result<Extent> {
        let (SpoolClaim { space, bytes: claimed }, length) = (&*self.claim, stash.len() as u64);
        let full = || io::Error::new(io::ErrorKind::QuotaExceeded, "the spool files have reached server.max_spool");
        space.free.set(space.free.get().checked_sub(length).ok_or_else(full)?);
        claimed.set(claimed.get() + length);

        let (offset, directory, max_wait) = (self.length, space.directory, self.max_wait);
        let lent = Arc::new(mem::take(&mut stash.bytes));
        let write = |file: Option<File>| {
            let lent = &lent;
            // Only the first write needs a descriptor.
            space.descriptors.open_low_priority(if file.is_some() { Duration::ZERO } else { max_wait }, move || {
                let (file, bytes) = (file.clone(), Arc::clone(lent));
                on_disk(move || {
                    let create = || tempfile::tempfile_in(directory).and_then(|file| check_headroom().map(|()| file));
                    let file = file.map_or_else(|| create().map(File::from), Ok)?;
                    file.as_std().write_all_at(&bytes, offset).map(|()| file)
                })
            })
        };
        let mut written = write(self.file.clone()).await;
        if self.file.is_none()
            && written.as_ref().is_err_and(JobError::is_permission_denied)
            && let Some(file) = space.file_from_master().await
        {
            written = write(Some(file)).await;
        }
        stash.bytes = Arc::unwrap_or_clone(lent);
        let file = written.map_err(|error| {
            io::Error::other(format!("writing in {} (server.temp_dir): {error}", directory.display()))
        })?;
        stash.bytes.clear();
        if space.is_short_of_memory() {
            stash.bytes.shrink_to_fit();
        }
        stash.recount();
        (self.file, self.length) = (Some(file.clone()), offset + length);
        Ok(Extent { file, offset, length })
    }

    /// Whether the two descriptors that `sendfile` needs are free. Waiting for them could deadlock, since the requests
    /// that hold the others may be waiting too.
    pub fn can_sendfile(&self) -> bool {
        !self.claim.space.descriptors.has_waiters() && has_descriptors(2)
    }

    /// Sends the whole file to a plain socket, waiting at most `timeout` at a time for the peer.
    pub async fn sendfile(&self, socket: &Io, timeout: Duration) -> Result<(), ExtentError> {
        let Some(file) = &self.file else { return Ok(()) };
        let descriptors = self.claim.space.descriptors;
        // The spool's own descriptor outlives this copy, so closing the copy frees nothing and cannot block.
        let copy = descriptors.open(|| ready(file.as_std().try_clone())).await?;
        let mut transfer = WholeFile::new(copy, descriptors.open(|| ready(socket.as_fd().try_clone_to_owned())).await?);
        loop {
            writable(socket, timeout).await?;
            // Noted beforehand, since the event that says there is room again may come before the pool is back.
            socket.exhausted(Interest::Write);
            let (progress, returned) =
                on_disk(move || Ok((transfer.advance(), transfer))).await.map_err(ExtentError::Overloaded)?;
            transfer = returned;
            if let Poll::Ready(outcome) = progress {
                socket.assume(Interest::Write);
                outcome.map_err(sendfile_error)?;
                return if transfer.sent() < self.length { Err(ExtentError::File(shrunk().into())) } else { Ok(()) };
            }
        }
    }
}
