//! What the pool has fetched, kept so that a hit never leaves the loop: the bytes of small files, and descriptors for
//! large ones. Misses are not kept, since the kernel knows them.

mod budget;
mod encoded;
mod head;
mod lru;
mod reread;
mod tail;

use std::{
    borrow::Cow,
    cell::{Cell, OnceCell, RefCell},
    rc::Rc,
    time::Duration,
};

use budget::Budget;
use conf::FileCache;
use head::Heads;
use lru::Lru;
use nix::sys::resource::{Resource, getrlimit};

use crate::{
    fs::{Content, Kind, Loaded, PrivateFiles, Root, Version, load, on_disk},
    message::{coding::Coding, conditional::Validators},
    net::{DescriptorQueue, is_overload},
    runtime::{self, Counted, Flight, JobError, SingleFlight, Time, now, spawn},
};

/// The most descriptors that are kept, and the share of the process's limit that they may take.
const MAX_DESCRIPTORS: u64 = 1024;
const DESCRIPTOR_SHARE: u64 = 16;
/// About what an entry takes beyond its path and content.
const OVERHEAD: u64 = 768;
/// A descriptor that nobody uses is closed after this long, since it keeps a deleted file's space.
const MAX_IDLE: Duration = Duration::from_secs(10);
/// Where the pool has made the last check, the next is due this share of `check_every` early, so that it can start
/// while the entry is still good.
const LEAD_SHARE: u32 = 8;
/// How long a writer is given to go on with a file that it has changed in place.
const RESTLESS: Duration = Duration::from_secs(10);
const NEVER: Time = Time::from_micros(u64::MAX);

/// Names an entry.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Key<P> {
    root: Root,
    path: P,
    form: Form,
}

type OwnedKey = Key<Box<[u8]>>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Form {
    Plain,
    /// The precompressed file beside it.
    Sibling(Coding),
    /// Compressed by us.
    Compressed(Coding),
}

impl<P: AsRef<[u8]>> Key<P> {
    fn borrowed(&self) -> Key<&[u8]> {
        Key { root: self.root, path: self.path.as_ref(), form: self.form }
    }

    fn owned(&self) -> OwnedKey {
        Key { root: self.root, path: self.path.as_ref().into(), form: self.form }
    }

    fn file_path(&self) -> Cow<'_, [u8]> {
        match self.form {
            Form::Sibling(coding) => [self.path.as_ref(), coding.suffix().as_bytes()].concat().into(),
            Form::Plain | Form::Compressed(_) => self.path.as_ref().into(),
        }
    }
}

/// One representation of a file under one root.
#[derive(Debug)]
pub struct Entry {
    pub version: Version,
    pub coding: Option<Coding>,
    pub validators: Validators,
    heads: Heads,
    /// When it must next be checked against its path.
    due: Cell<Time>,
    /// When `check_every` has passed since the last check.
    expires: Cell<Time>,
    /// When its bytes were last read from the file. It is `NEVER` while they are being read again.
    read_at: Cell<Time>,
    /// Until then each request checks it, since it was written over the version before and may be half done.
    restless_until: Time,
    /// Limits how many of its responses get a copied tail.
    tails: Budget,
    siblings: Cell<Option<encoded::Siblings>>,
    /// For bytes that we have compressed.
    charge: OnceCell<Counted<'static>>,
}

impl Entry {
    fn new(version: Version, form: Form, restless_until: Time) -> Rc<Self> {
        let coding = match form {
            Form::Plain => None,
            Form::Sibling(coding) | Form::Compressed(coding) => Some(coding),
        };
        Rc::new(Self {
            validators: head::validators(&version, form),
            version,
            coding,
            heads: Heads::default(),
            due: Cell::default(),
            expires: Cell::default(),
            read_at: Cell::new(now()),
            restless_until,
            tails: Budget::new(tail::FILE_BURST),
            siblings: Cell::new(None),
            charge: OnceCell::new(),
        })
    }

    /// Bytes in memory stay true to their validators. Those behind a descriptor can change under it.
    fn is_intact(&self) -> bool {
        match &self.version.content {
            Content::Held(_) => true,
            Content::Open(extent) => extent.file.is_unchanged(),
        }
    }
}

/// What a path leads to.
#[derive(Debug, Clone)]
pub enum Found {
    File(Rc<Entry>),
    Directory,
    Missing,
}

/// One worker's cache.
pub struct Cache {
    /// Look-ups of files that it has answered by itself.
    pub hits: Cell<u64>,
    /// Files that the pool had to load.
    pub misses: Cell<u64>,
    limits: FileCache,
    private: &'static PrivateFiles,
    descriptors: &'static DescriptorQueue,
    rereads: Budget,
    tails: Budget,
    /// Bounded in bytes.
    held: RefCell<Lru>,
    /// Bounded in descriptors.
    open: RefCell<Lru>,
    is_sweeping: Cell<bool>,
    /// The length of the files that are being compressed.
    compressing: Cell<usize>,
    /// The length of the compressed ones, whether they are still kept or only being sent.
    compressed_alive: Cell<usize>,
    /// The pool's queues bound their number.
    flights: SingleFlight<OwnedKey, Found>,
}

impl Cache {
    /// With no limits it keeps nothing.
    pub fn new(
        limits: Option<FileCache>,
        private: &'static PrivateFiles,
        descriptors: &'static DescriptorQueue,
    ) -> Self {
        let open_files = limits.and(getrlimit(Resource::RLIMIT_NOFILE).ok()).map_or(0, |(soft, _)| soft);
        let limits = limits.unwrap_or(FileCache { size: 0, check_every: Duration::ZERO });
        Self {
            hits: Cell::new(0),
            misses: Cell::new(0),
            limits,
            private,
            descriptors,
            rereads: Budget::new(Duration::from_secs(1)),
            tails: Budget::new(tail::WORKER_BURST),
            held: RefCell::new(Lru::new(limits.size)),
            open: RefCell::new(Lru::new(MAX_DESCRIPTORS.min(open_files / DESCRIPTOR_SHARE))),
            is_sweeping: Cell::new(false),
            compressing: Cell::new(0),
            compressed_alive: Cell::new(0),
            flights: SingleFlight::new(),
        }
    }

    /// The file at `path`, if it is kept and needs no check.
    pub fn fresh(&self, root: Root, path: &[u8]) -> Option<Rc<Entry>> {
        let entry = self.kept(Key { root, path, form: Form::Plain })?;
        (now() < entry.due.get() && entry.is_intact()).then(|| self.hit(entry))
    }

    /// Waits for the pool only if neither the cache nor the kernel's memory has the answer.
    pub async fn get(&'static self, root: Root, path: &[u8]) -> Result<Found, JobError> {
        self.find(Key { root, path, form: Form::Plain }).await
    }

    pub fn held_bytes(&self) -> u64 {
        self.held.borrow().used()
    }

    /// Closes the descriptors that no response is using.
    pub fn release(&self) {
        while self.open.borrow_mut().drop_front_if(|_| true) {}
    }

    /// Empties the cache and keeps nothing from now on. A draining worker calls this, to leave the memory to new workers.
    pub fn disable(&self) {
        spawn(self.held.replace(Lru::new(0)).dismantle());
        self.open.replace(Lru::new(0));
    }

    async fn find(&'static self, key: Key<&[u8]>) -> Result<Found, JobError> {
        let mut kept = self.kept(key).filter(|entry| entry.is_intact());
        if let Some(entry) = kept.as_ref().filter(|entry| now() < entry.due.get()) {
            return Ok(Found::File(self.hit(Rc::clone(entry))));
        }
        if let Some(entry) = &kept
            && self.reread_if_due(key, entry).await
        {
            kept = None;
        }
        let is_remote = kept.as_ref().is_some_and(|entry| !entry.version.is_local);
        let seen = if is_remote { None } else { key.root.stat_cached(&key.file_path()) };
        match (seen, &kept) {
            (Some(meta), _) if meta.kind != Kind::File => {
                self.remove(key);
                return Ok(if meta.kind == Kind::Directory { Found::Directory } else { Found::Missing });
            }
            (Some(meta), Some(entry)) if entry.version.meta == meta && entry.version.is_settled => {
                self.renew(key, entry, Duration::ZERO);
                return Ok(Found::File(self.hit(Rc::clone(entry))));
            }
            // Only the pool can tell, and it may be busy with a slow disk. So the entry serves on until it has.
            (_, Some(entry)) if seen.is_none_or(|meta| meta == entry.version.meta) && now() < entry.expires.get() => {
                entry.due.set(NEVER);
                let (entry, flight) =
                    (Rc::clone(entry), self.flights.join(key.owned(), self.fetch(key.owned(), kept.clone())));
                spawn(self.end_reprieve(key.owned(), Rc::clone(&entry), flight));
                return Ok(Found::File(self.hit(entry)));
            }
            _ => {}
        }
        self.flights.join(key.owned(), self.fetch(key.owned(), kept)).outcome().await
    }

    /// An entry outlives a check that failed for a lack of ours, since it is all that could answer.
    async fn end_reprieve(&self, key: OwnedKey, entry: Rc<Entry>, flight: Rc<Flight<Found>>) {
        let outcome = flight.outcome().await;
        self.schedule(&entry, self.lead());
        if outcome.is_err_and(|error| !is_overload(&error)) {
            self.remove(key.borrowed());
        }
    }

    async fn fetch(&'static self, key: OwnedKey, kept: Option<Rc<Entry>>) -> Result<Found, JobError> {
        let attempt = || {
            let (root, path, private) = (key.root, key.file_path().into_owned(), self.private);
            let known = kept.as_ref().filter(|entry| entry.version.is_settled).map(|entry| entry.version.meta);
            on_disk(move || load(root, &path, private, known))
        };
        let found = match (self.descriptors.open(attempt).await?, kept) {
            (Loaded::Unchanged, Some(entry)) => {
                self.renew(key.borrowed(), &entry, self.lead());
                return Ok(Found::File(entry));
            }
            (Loaded::File(version), _) => {
                self.misses.update(|misses| misses + 1);
                return Ok(Found::File(self.keep(key, version)));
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
        entry.due.set(if now() < entry.restless_until { now() } else { now() + (self.limits.check_every - lead) });
        entry.expires.set(now() + self.limits.check_every);
    }

    fn kept(&self, key: Key<&[u8]>) -> Option<Rc<Entry>> {
        self.held.borrow().get(key).cloned().or_else(|| self.open.borrow().get(key).cloned())
    }

    fn hit(&self, entry: Rc<Entry>) -> Rc<Entry> {
        self.hits.update(|hits| hits + 1);
        entry
    }

    fn renew(&self, key: Key<&[u8]>, entry: &Entry, lead: Duration) {
        self.schedule(entry, lead);
        match entry.version.content {
            Content::Held(_) => self.held.borrow_mut().move_to_back(key),
            Content::Open(_) => self.open.borrow_mut().move_to_back(key),
        }
    }

    fn keep(&'static self, key: OwnedKey, version: Version) -> Rc<Entry> {
        let restless_until = match self.kept(key.borrowed()) {
            Some(old) if old.version.meta == version.meta => old.restless_until,
            Some(old) if old.version.meta.is_same_file(&version.meta) => now() + RESTLESS,
            _ => Time::default(),
        };
        if let Content::Open(extent) = &version.content {
            extent.file.expect_writes(restless_until);
        }
        self.remove(key.borrowed());
        let entry = Entry::new(version, key.form, restless_until);
        self.schedule(&entry, self.lead());
        if let Content::Held(bytes) = &entry.version.content {
            let cost = OVERHEAD + (key.path.len() + bytes.len()) as u64;
            self.held.borrow_mut().put(key, Rc::clone(&entry), cost);
        } else {
            self.open.borrow_mut().put(key, Rc::clone(&entry), 1);
            if !self.is_sweeping.replace(true) {
                spawn(self.sweep());
            }
        }
        entry
    }

    fn remove(&self, key: Key<&[u8]>) {
        self.held.borrow_mut().remove(key);
        self.open.borrow_mut().remove(key);
    }

    /// Ends with the last descriptor, so that an idle worker has no tick.
    async fn sweep(&self) {
        while !self.open.borrow().is_empty() {
            runtime::sleep(MAX_IDLE).await;
            while self.open.borrow_mut().drop_front_if(|entry| entry.due.get() + MAX_IDLE / 2 < now()) {}
        }
        self.is_sweeping.set(false);
    }
}
