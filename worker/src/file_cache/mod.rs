//! The cache of static files, whose hits never leave the event loop. It keeps the bytes of small files, and descriptors
//! for large ones. Missing paths are left to the kernel, apart from those that a search meets (`misses`).

mod budget;
mod encoded;
mod entry;
mod head;
mod lru;
mod misses;
mod reread;
mod tail;
#[cfg(test)]
mod tests;

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    time::Duration,
};

use budget::Budget;
use conf::FileCache;
pub use entry::Entry;
use entry::{Form, Key, OwnedKey};
use lru::Lru;
use nix::sys::resource::{Resource, getrlimit};

use crate::{
    fs::{Content, FileKind, FileVersion, HostDirs, Loaded, PrivateFiles, Root, load, on_disk},
    net::{DescriptorQueue, is_overload},
    runtime::{self, Flight, JobError, SingleFlight, Time, now, spawn},
};

/// The most descriptors that are kept, and the share of the process's limit that they may take.
const MAX_DESCRIPTORS: u64 = 1024;
const DESCRIPTOR_SHARE: u64 = 16;
/// The approximate size of an entry, apart from its path and content.
const OVERHEAD: u64 = 768;
/// A descriptor that nobody uses is closed after this long, since it keeps a deleted file's space.
const MAX_IDLE: Duration = Duration::from_secs(10);
/// After a check in the offload pool, the next is due early by `check_every` divided by this. So it can finish while
/// the entry is still fresh.
const LEAD_SHARE: u32 = 8;
/// How long further writes are expected after a file was changed in place.
const WRITE_GRACE: Duration = Duration::from_secs(10);
const NEVER: Time = Time::from_micros(u64::MAX);

/// The result of looking a path up.
#[derive(Debug, Clone)]
pub enum Found {
    File(Rc<Entry>),
    Directory,
    Missing,
}

/// One worker's cache.
pub struct Cache {
    /// Lookups that the cache has answered.
    pub hits: Cell<u64>,
    /// Files that the offload pool had to load.
    pub misses: Cell<u64>,
    /// The directories of hosts, which the keys of entries refer to.
    pub host_dirs: HostDirs,
    limits: FileCache,
    private: &'static PrivateFiles,
    descriptors: &'static DescriptorQueue,
    rereads: Budget,
    tails: Budget,
    /// The entries whose bytes are in memory. The bound is in bytes.
    in_memory: RefCell<Lru>,
    /// The entries that hold an open file. The bound is in descriptors.
    open_files: RefCell<Lru>,
    known_misses: RefCell<misses::Misses>,
    is_sweeping: Cell<bool>,
    /// The length of the files that are being compressed.
    compressing: Cell<usize>,
    /// The length of all compressed forms in memory, whether they are still cached or only being sent.
    compressed_alive: Cell<usize>,
    /// The loads in flight. The queues of the offload pool bound their number.
    flights: SingleFlight<OwnedKey, Found>,
}

impl Cache {
    /// Creates a cache. With no `limits` it keeps nothing.
    pub fn new(
        limits: Option<FileCache>,
        private: &'static PrivateFiles,
        descriptors: &'static DescriptorQueue,
    ) -> Self {
        let fd_limit = limits.and(getrlimit(Resource::RLIMIT_NOFILE).ok()).map_or(0, |(soft, _)| soft);
        let limits = limits.unwrap_or(FileCache { size: 0, check_every: Duration::ZERO });
        Self {
            hits: Cell::new(0),
            misses: Cell::new(0),
            host_dirs: HostDirs::default(),
            limits,
            private,
            descriptors,
            rereads: Budget::new(Duration::from_secs(1)),
            tails: Budget::new(tail::WORKER_BURST),
            in_memory: RefCell::new(Lru::new(limits.size)),
            open_files: RefCell::new(Lru::new(MAX_DESCRIPTORS.min(fd_limit / DESCRIPTOR_SHARE))),
            known_misses: RefCell::default(),
            is_sweeping: Cell::new(false),
            compressing: Cell::new(0),
            compressed_alive: Cell::new(0),
            flights: SingleFlight::new(),
        }
    }

    /// Returns the file at `path` if it is cached and needs no revalidation.
    pub fn fresh(&self, root: Root, path: &[u8]) -> Option<Rc<Entry>> {
        let entry = self.cached(Key { root, path, form: Form::Plain })?;
        (now() < entry.due.get() && entry.is_intact()).then(|| self.hit(entry))
    }

    /// Looks `path` up. Waits for the offload pool only if neither this cache nor the kernel's has the answer.
    pub async fn get(&'static self, root: Root, path: &[u8]) -> Result<Found, JobError> {
        self.find(Key { root, path, form: Form::Plain }).await
    }

    /// Returns how old an answer of the cache may be.
    pub fn check_every(&self) -> Duration {
        self.limits.check_every
    }

    pub fn bytes_in_memory(&self) -> u64 {
        self.in_memory.borrow().used()
    }

    /// Closes the descriptors that no response is using.
    pub fn release(&self) {
        while self.open_files.borrow_mut().drop_front_if(|_| true) {}
    }

    /// Empties the cache and keeps nothing from now on. A draining worker calls this, to leave the memory to new workers.
    pub fn disable(&self) {
        spawn(self.in_memory.replace(Lru::new(0)).drop_gradually());
        self.open_files.replace(Lru::new(0));
    }

    async fn find(&'static self, key: Key<&[u8]>) -> Result<Found, JobError> {
        let mut cached = self.cached(key).filter(|entry| entry.is_intact());
        if let Some(entry) = cached.as_ref().filter(|entry| now() < entry.due.get()) {
            return Ok(Found::File(self.hit(Rc::clone(entry))));
        }
        if let Some(entry) = &cached
            && self.reread_if_due(key, entry).await
        {
            cached = None;
        }
        let is_remote = cached.as_ref().is_some_and(|entry| !entry.version.is_local);
        let seen = if is_remote { None } else { key.root.stat_cached(&key.file_path()) };
        match (seen, &cached) {
            (Some(meta), _) if meta.kind != FileKind::File => {
                self.remove(key);
                return Ok(if meta.kind == FileKind::Directory { Found::Directory } else { Found::Missing });
            }
            (Some(meta), Some(entry)) if entry.version.meta == meta && entry.version.is_settled => {
                self.renew(key, entry, Duration::ZERO);
                return Ok(Found::File(self.hit(Rc::clone(entry))));
            }
            // Only the offload pool can revalidate, and it may be busy with a slow disk. So the entry is served
            // meanwhile.
            (_, Some(entry)) if seen.is_none_or(|meta| meta == entry.version.meta) && now() < entry.expires.get() => {
                entry.due.set(NEVER);
                let (entry, flight) =
                    (Rc::clone(entry), self.flights.join(key.owned(), self.fetch(key.owned(), cached.clone())));
                spawn(self.finish_revalidation(key.owned(), Rc::clone(&entry), flight));
                return Ok(Found::File(self.hit(entry)));
            }
            _ => {}
        }
        self.flights.join(key.owned(), self.fetch(key.owned(), cached)).outcome().await
    }

    /// Waits for a background revalidation. If that fails from overload, the entry stays, since nothing else could
    /// answer.
    async fn finish_revalidation(&self, key: OwnedKey, entry: Rc<Entry>, flight: Rc<Flight<Found>>) {
        let outcome = flight.outcome().await;
        self.schedule(&entry, self.lead());
        if outcome.is_err_and(|error| !is_overload(&error)) {
            self.remove(key.borrowed());
        }
    }

    async fn fetch(&'static self, key: OwnedKey, cached: Option<Rc<Entry>>) -> Result<Found, JobError> {
        let attempt = || {
            let (root, path, private) = (key.root, key.file_path().into_owned(), self.private);
            let known = cached.as_ref().filter(|entry| entry.version.is_settled).map(|entry| entry.version.meta);
            on_disk(move || load(root, &path, private, known))
        };
        let found = match (self.descriptors.open(attempt).await?, cached) {
            (Loaded::Unchanged, Some(entry)) => {
                self.renew(key.borrowed(), &entry, self.lead());
                return Ok(Found::File(entry));
            }
            (Loaded::File(version), _) => {
                self.misses.update(|misses| misses + 1);
                return Ok(Found::File(self.insert(key, version)));
            }
            (Loaded::Directory, _) => Found::Directory,
            (Loaded::Missing | Loaded::Unchanged, _) => Found::Missing,
        };
        self.remove(key.borrowed());
        Ok(found)
    }

    fn lead(&self) -> Duration {
        self.limits.check_every / LEAD_SHARE
    }

    fn schedule(&self, entry: &Entry, lead: Duration) {
        entry.due.set(if now() < entry.recently_written_until {
            now()
        } else {
            now() + (self.limits.check_every - lead)
        });
        entry.expires.set(now() + self.limits.check_every);
    }

    fn cached(&self, key: Key<&[u8]>) -> Option<Rc<Entry>> {
        self.in_memory.borrow().get(key).cloned().or_else(|| self.open_files.borrow().get(key).cloned())
    }

    fn hit(&self, entry: Rc<Entry>) -> Rc<Entry> {
        self.hits.update(|hits| hits + 1);
        entry
    }

    fn renew(&self, key: Key<&[u8]>, entry: &Entry, lead: Duration) {
        self.schedule(entry, lead);
        match entry.version.content {
            Content::InMemory(_) => self.in_memory.borrow_mut().move_to_back(key),
            Content::Open(_) => self.open_files.borrow_mut().move_to_back(key),
        }
    }

    fn insert(&'static self, key: OwnedKey, version: FileVersion) -> Rc<Entry> {
        let recently_written_until = match self.cached(key.borrowed()) {
            Some(old) if old.version.meta == version.meta => old.recently_written_until,
            Some(old) if old.version.meta.is_same_file(&version.meta) => now() + WRITE_GRACE,
            _ => Time::default(),
        };
        if let Content::Open(extent) = &version.content {
            extent.file.expect_writes(recently_written_until);
        }
        self.remove(key.borrowed());
        let entry = Entry::new(version, key.form, recently_written_until);
        self.schedule(&entry, self.lead());
        if let Content::InMemory(bytes) = &entry.version.content {
            let cost = OVERHEAD + (key.path.len() + bytes.len()) as u64;
            self.in_memory.borrow_mut().put(key, Rc::clone(&entry), cost);
        } else {
            self.open_files.borrow_mut().put(key, Rc::clone(&entry), 1);
            if !self.is_sweeping.replace(true) {
                spawn(self.sweep());
            }
        }
        entry
    }

    fn remove(&self, key: Key<&[u8]>) {
        self.in_memory.borrow_mut().remove(key);
        self.open_files.borrow_mut().remove(key);
    }

    /// Closes idle descriptors at intervals. Ends when none is left, so that an idle worker has no timer.
    async fn sweep(&self) {
        while !self.open_files.borrow().is_empty() {
            runtime::sleep(MAX_IDLE).await;
            while self.open_files.borrow_mut().drop_front_if(|entry| entry.due.get() + MAX_IDLE / 2 < now()) {}
        }
        self.is_sweeping.set(false);
    }
}
