//! Loads a stored response from the disk, in the offload pool.

use std::{
    cell::{OnceCell, RefCell},
    io::ErrorKind,
    os::fd::OwnedFd,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use conf::CacheSettings;
use futures_lite::future;
use hashlink::LinkedHashMap;
use ipc::cache::{FileName, ToStore};
use nix::{
    fcntl::{OFlag, openat},
    sys::stat::Mode,
};
use store::{
    file::{self, ReadError},
    format::{BodySum, Record},
};

use super::{
    Cache,
    entry::{Entry, Head},
    memory::BEFORE_SELECTION,
};
use crate::{
    fs::{Content, Extent, File, FileMeta},
    log::log,
    runtime::{self, Buffer, Event, Lane, Time, offload, spawn},
};

/// A body up to this length is kept in memory. For longer ones `sendfile` is cheaper than a copy.
const MAX_IN_MEMORY: u64 = 64 << 10;
/// How long a request waits for the disk. While a load is older, others do not wait at all.
pub const DISK_TIMEOUT: Duration = Duration::from_secs(2);
/// How long an open file is sent without a `probe`.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

/// What the store has under one name.
#[derive(Clone)]
pub enum Loaded {
    Entry(Rc<Entry>),
    /// There was nothing usable when the worker looked, which was at this time or later.
    Missing(Time),
    /// The disk has failed or is too slow.
    Unavailable,
}

/// One load in flight, which all requests for its file share.
struct Load {
    /// The lookup key that the file must hold.
    key: Rc<[u8]>,
    started_at: Time,
    outcome: OnceCell<Loaded>,
    done: Event,
}

/// The loads in flight, oldest first. The offload pool's queue bounds their number.
#[derive(Default)]
pub struct Loads(RefCell<LinkedHashMap<FileName, Rc<Load>>>);

impl Loads {
    /// Keeps a load that may have read an old file from being joined, and its entry from being kept.
    pub fn forget(&self, name: FileName) {
        self.0.borrow_mut().remove(&name);
    }

    pub fn forget_all(&self) {
        self.0.borrow_mut().clear();
    }

    fn is_stalled(&self) -> bool {
        self.0.borrow().front().is_some_and(|(_, oldest)| oldest.started_at + DISK_TIMEOUT <= runtime::now())
    }
}

impl Cache {
    /// Returns the entry for a lookup key, from memory or else from the file with this name.
    pub(super) async fn load(&'static self, name: FileName, key: &[u8], settings: &'static CacheSettings) -> Loaded {
        if let Some(entry) = self.in_memory(key) {
            return Loaded::Entry(entry);
        }
        let Some(directory) = self.helper().await.map(|helper| Arc::clone(&helper.directory)) else {
            return Loaded::Missing(runtime::now());
        };
        if self.is_suspended.get() || self.loads.is_stalled() {
            return Loaded::Unavailable;
        }
        let load = Rc::clone(self.loads.0.borrow_mut().entry(name).or_insert_with(|| {
            let load = Rc::new(Load {
                key: key.into(),
                started_at: runtime::now(),
                outcome: OnceCell::new(),
                done: Event::default(),
            });
            spawn(self.run_load(Rc::clone(&load), directory, name, settings));
            load
        }));
        match within_disk_timeout(load.done.wait_for(|| load.outcome.get().cloned())).await {
            Some(Loaded::Entry(entry)) if *load.key != *key => Loaded::Missing(entry.loaded_at),
            loaded => loaded.unwrap_or(Loaded::Unavailable),
        }
    }

    /// Whether the first byte of an entry's open file can be read in time. Once a response has begun, it is too late to
    /// ask the app.
    pub(super) async fn probe(&self, entry: &Entry, mut extent: Extent) -> bool {
        let mut buffer = Buffer::default();
        let is_readable = !self.loads.is_stalled()
            && within_disk_timeout(extent.read(&mut buffer, 1)).await.is_some_and(|read| read.is_ok());
        if is_readable {
            entry.probe_at.set(runtime::now() + PROBE_INTERVAL);
        } else {
            self.memory.borrow_mut().remove(entry.name);
        }
        is_readable
    }

    async fn run_load(
        &'static self,
        load: Rc<Load>,
        directory: Arc<OwnedFd>,
        name: FileName,
        settings: &'static CacheSettings,
    ) {
        let read = offload(Lane::Cache, move || read(&directory, name)).await;
        let is_current = self.loads.0.borrow().get(&name).is_some_and(|current| Rc::ptr_eq(current, &load));
        if is_current {
            self.loads.forget(name);
        }
        let missing = Loaded::Missing(load.started_at);
        let outcome = match read {
            Ok(Ok((record, ..))) if lookup_key(name, &record) != *load.key => missing,
            Ok(Ok((record, sum, content, meta))) => {
                let head = Head::of_record(record, Some(sum.length), settings);
                let entry = Rc::new(Entry::new(name, head, content, sum, meta, load.started_at));
                let is_superseded = self.fills.joinable(name, false).is_some_and(|fill| fill.is_complete());
                if is_current && !is_superseded && !self.is_draining.get() {
                    self.memory.borrow_mut().insert(Rc::clone(&load.key), Rc::clone(&entry));
                }
                self.note_use(&entry);
                Loaded::Entry(entry)
            }
            Ok(Err(ReadError::Io(error))) if error.kind() == ErrorKind::NotFound => missing,
            Ok(Err(ReadError::Damaged)) => {
                // A file that has changed meanwhile may only have been read in the middle of a refresh.
                if is_current {
                    self.send_to_helper(&ToStore::Remove(name));
                }
                missing
            }
            Ok(Err(error)) => {
                log!(Warn, "cannot read {name} in server.cache_dir: {error}");
                missing
            }
            Err(_) => Loaded::Unavailable,
        };
        load.outcome.get_or_init(|| outcome);
        load.done.notify();
    }
}

async fn within_disk_timeout<T>(work: impl Future<Output = T>) -> Option<T> {
    let timeout = async {
        runtime::sleep(DISK_TIMEOUT).await;
        log!(Warn, "server.cache_dir is too slow, so requests bypass the cache");
        None
    };
    future::or(async { Some(work.await) }, timeout).await
}

fn lookup_key(name: FileName, record: &Record) -> Vec<u8> {
    match name.variant {
        0 => record.key.clone(),
        _ => [&record.key[..], &record.selection].join(&BEFORE_SELECTION),
    }
}

/// Opens and verifies a file. Blocks, so it is for the offload pool.
fn read(directory: &OwnedFd, name: FileName) -> Result<(Record, BodySum, Content, FileMeta), ReadError> {
    let flags = OFlag::O_RDONLY | OFlag::O_CLOEXEC | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK;
    let opened = openat(directory, &*name.to_string(), flags, Mode::empty()).map_err(std::io::Error::from)?;
    let file = File::in_lane(opened, Lane::Cache);
    let meta = file.meta()?;
    let (record, sum) = file::read_tail(file.as_std(), meta.length)?;
    let content = if sum.length <= MAX_IN_MEMORY {
        Content::InMemory(file::read_body(file.as_std(), sum)?.into())
    } else {
        file::verify_body(file.as_std(), &record, sum)?;
        Content::Open(Extent { file, offset: 0, length: sum.length })
    };
    Ok((record, sum, content, meta))
}
