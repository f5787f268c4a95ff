//! Storage for buffered bodies: in memory while the worker has some to spare, and otherwise in spool files. Those are
//! unnamed temporary files, which only the offload pool reads and writes.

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
    runtime::{self, Charge, CountGuard, Event, Interest, Io, JobError},
    sys::whole_file::WholeFile,
};

/// Once all memory buffers together hold more than this, each counts as full at `ALWAYS_IN_MEMORY`.
const MAX_IN_MEMORY: usize = 16 << 20;
/// A smaller body is not worth a descriptor. So a small form never waits for a disk.
const ALWAYS_IN_MEMORY: usize = 8 << 10;
const MASTER_TIMEOUT: Duration = Duration::from_secs(10);

/// A worker's storage for buffered bodies: the spool directory, the rest of `max_spool`, and the memory in use.
pub struct SpoolSpace {
    directory: &'static Path,
    master: &'static MasterLink,
    descriptors: &'static DescriptorQueue,
    free: Cell<u64>,
    /// The part of `max_spool` that responses leave free.
    reserved_for_uploads: u64,
    in_memory: Cell<usize>,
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
            in_memory: Cell::new(0),
            from_master: RefCell::default(),
            waiting: Cell::new(0),
            answered: Event::default(),
        }
    }

    /// Whether `max_spool` allows this many more bytes.
    pub fn has_room_for(&self, bytes: u64) -> bool {
        bytes <= self.free.get()
    }

    /// Handles the master's answer to `WantSpoolFile`.
    pub fn receive_file(&self, file: Option<OwnedFd>) {
        let mut answers = self.from_master.borrow_mut();
        answers.push_front(file);
        // A request that is cancelled leaves its answer behind.
        answers.truncate(self.waiting.get());
        self.answered.notify();
    }

    /// Asks the master to create a spool file. The sandbox keeps a worker out of a `temp_dir` that was made after it
    /// started.
    async fn file_from_master(&self) -> Option<File> {
        let _waiting = CountGuard::new(&self.waiting, 1);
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
        self.in_memory.get() > MAX_IN_MEMORY
    }
}

/// The bytes of a body that are buffered in memory. They count towards the worker's total until the buffer is dropped.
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

    /// Whether the buffer should move to a spool file: past `max` bytes, or sooner if the worker's memory for bodies
    /// is used up.
    pub fn is_full(&self, max: usize) -> bool {
        self.len() > if self.space.is_short_of_memory() { ALWAYS_IN_MEMORY } else { max }
    }

    /// Returns the buffer, and leaves an empty one in its place.
    pub fn take(&mut self) -> Self {
        mem::replace(self, Self::new(self.space))
    }

    fn recount(&mut self) {
        let before = mem::replace(&mut self.counted, self.bytes.capacity());
        self.space.in_memory.update(|in_memory| in_memory - before + self.counted);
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
        self.space.in_memory.update(|in_memory| in_memory - self.counted);
    }
}

/// One spool file's share of `max_spool`, which is released when the last reference is dropped.
pub struct SpoolClaim {
    space: &'static SpoolSpace,
    bytes: Cell<u64>,
}

impl Drop for SpoolClaim {
    fn drop(&mut self) {
        self.space.free.set(self.space.free.get() + self.bytes.get());
    }
}

/// A spool file, to which a buffered body is appended.
pub struct Spool {
    /// The first `append` creates the file.
    file: Option<File>,
    length: u64,
    claim: Rc<SpoolClaim>,
    max_wait: Duration,
}

impl Spool {
    /// Creates an empty spool. `max_wait` is how long it may wait for a descriptor.
    pub fn new(space: &'static SpoolSpace, max_wait: Duration) -> Self {
        Self { file: None, length: 0, max_wait, claim: Rc::new(SpoolClaim { space, bytes: Cell::new(0) }) }
    }

    pub fn len(&self) -> u64 {
        self.length
    }

    pub fn claim(&self) -> Rc<SpoolClaim> {
        Rc::clone(&self.claim)
    }

    /// Returns the whole content, or `None` if nothing has been written.
    pub fn extent(&self) -> Option<Extent> {
        Some(Extent { file: self.file.clone()?, offset: 0, length: self.length })
    }

    /// Moves the bytes of `buffer` to the end of the file, and returns their extent. After a failure they are still in
    /// `buffer`, and the spool takes no more.
    pub async fn append(&mut self, buffer: &mut MemoryBuffer) -> io::Result<Extent> {
        let (SpoolClaim { space, bytes: claimed }, length) = (&*self.claim, buffer.len() as u64);
        let full = || io::Error::new(io::ErrorKind::QuotaExceeded, "the spool files have reached server.max_spool");
        space.free.set(space.free.get().checked_sub(length).ok_or_else(full)?);
        claimed.set(claimed.get() + length);

        let (offset, directory, max_wait) = (self.length, space.directory, self.max_wait);
        let lent = Arc::new(mem::take(&mut buffer.bytes));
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
        buffer.bytes = Arc::unwrap_or_clone(lent);
        let file = written.map_err(|error| {
            io::Error::other(format!("writing in {} (server.temp_dir): {error}", directory.display()))
        })?;
        buffer.bytes.clear();
        if space.is_short_of_memory() {
            buffer.bytes.shrink_to_fit();
        }
        buffer.recount();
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
            // Clear the readiness first, since the next writable event may come before the offload pool returns.
            socket.clear_ready(Interest::Write);
            let (progress, returned) =
                on_disk(move || Ok((transfer.advance(), transfer))).await.map_err(ExtentError::Overloaded)?;
            transfer = returned;
            if let Poll::Ready(outcome) = progress {
                socket.set_ready(Interest::Write);
                outcome.map_err(sendfile_error)?;
                return if transfer.sent() < self.length { Err(ExtentError::File(shrunk().into())) } else { Ok(()) };
            }
        }
    }
}
