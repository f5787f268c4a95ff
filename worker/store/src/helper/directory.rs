//! The store's files together with their index. Every change to either goes through here, which keeps the total within
//! `server.cache_size`.

use std::{
    fs::{self, File, TryLockError},
    io::{self, ErrorKind},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    thread,
    time::{Duration, SystemTime},
};

use ipc::{Time, cache::FileName, metrics::StoreStats};
use nix::libc::{O_NOFOLLOW, O_NONBLOCK};

use crate::{
    file::{self, ReadError},
    format::{BodySum, Record},
    index::{Entry, Index, size_on_disk},
    summary::Summary,
};

/// The extension of a file that is still being written.
pub const PARTIAL_EXTENSION: &str = ".filling";
/// How long one step of a long job lasts. It is a time and not a count of files, since disks differ a thousandfold.
pub const STEP: Duration = Duration::from_millis(2);
/// How long a new helper waits for that of a killed server to exit, and how often it looks.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);
const LOCK_PAUSE: Duration = Duration::from_millis(10);

/// The file of a fill in progress. It must be passed to `commit` or `discard`.
pub struct PartialFile {
    path: String,
    reserved: u64,
}

/// The current directory, as the store.
pub struct Directory {
    pub index: Index,
    /// `server.cache_size`.
    pub limit: u64,
    /// The latest failure to change a file, for the log.
    pub error: Option<io::Error>,
    /// The space that partial files may take.
    reserved: u64,
    /// Starts the names of this helper's partial files. It is the time of the start, since process ids repeat.
    prefix: String,
    partials: u64,
    evictions: u64,
    /// The files that workers have yet to be told to forget.
    changed: Vec<FileName>,
    _lock: File,
}

impl Directory {
    /// Fails if another server uses the directory. Neither would know the other's files, so purges would miss them.
    pub fn open() -> io::Result<Self> {
        Ok(Self {
            _lock: lock()?,
            index: Index::new(),
            limit: 0,
            error: None,
            reserved: 0,
            prefix: format!("{:x}-", SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos()),
            partials: 0,
            evictions: 0,
            changed: Vec::new(),
        })
    }

    pub fn owns_partial(&self, path: &str) -> bool {
        path.starts_with(&self.prefix)
    }

    pub fn is_deleted() -> bool {
        fs::metadata(".").is_ok_and(|directory| directory.nlink() == 0)
    }

    pub fn stats(&self) -> StoreStats {
        let (entries, bytes) = (self.index.len() as u64, self.index.size());
        StoreStats { entries, bytes, max_bytes: self.limit, evictions: self.evictions }
    }

    pub fn mark_changed(&mut self, name: FileName) {
        self.changed.push(name);
    }

    pub fn take_changed(&mut self) -> Vec<FileName> {
        std::mem::take(&mut self.changed)
    }

    /// Returns a stored file's record and length.
    pub fn read(name: FileName) -> Result<(Record, u64), ReadError> {
        read_path(&name.to_string())
    }

    /// Deletes a file. Returns false if it is still there.
    pub fn remove(&mut self, name: FileName) -> bool {
        let outcome = match fs::remove_file(name.to_string()) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::IsADirectory) => Ok(()),
            outcome => outcome,
        };
        let is_gone = self.check(outcome).is_some();
        if is_gone {
            self.index.remove(name);
            self.mark_changed(name);
        }
        is_gone
    }

    /// Creates an empty partial file, with no space reserved.
    pub fn create(&mut self) -> Option<(PartialFile, File)> {
        self.partials += 1;
        let path = format!("{}{:x}{PARTIAL_EXTENSION}", self.prefix, self.partials);
        let file = self.check(File::options().read(true).write(true).create_new(true).mode(0o600).open(&path))?;
        Some((PartialFile { path, reserved: 0 }, file))
    }

    /// Lets a partial file grow to `length`, and evicts to make room. Returns false if there can be none.
    pub fn reserve(&mut self, partial: &mut PartialFile, length: u64) -> bool {
        let more = size_on_disk(length).saturating_sub(partial.reserved);
        if self.reserved.saturating_add(more) > self.limit {
            return false;
        }
        // Many misses at once must not push out the files in use. Only a response that needs their room by itself may.
        let unprotected = self.limit.saturating_sub(self.index.protected_size());
        if partial.reserved + more <= unprotected && self.reserved + more > unprotected {
            return false;
        }
        // A surplus from a lowered limit is left to `shrink_step`, so that this call stays short.
        let target = (self.limit - self.reserved).max(self.index.estimated_size()) - more;
        while self.index.estimated_size() > target {
            if !self.evict() {
                return false;
            }
        }
        self.reserved += more;
        partial.reserved += more;
        true
    }

    /// Gives a complete file its name, unless it is damaged or `is_purged` rejects its record.
    pub fn commit(&mut self, partial: PartialFile, name: FileName, is_purged: impl FnOnce(&Record) -> bool) {
        let read = read_path(&partial.path).ok();
        if let Some((record, length)) =
            read.filter(|(record, length)| *length <= partial.reserved && !is_purged(record))
            && self.make_room_for_variant(name)
            && self.check(fs::rename(&partial.path, name.to_string())).is_some()
        {
            self.reserved -= partial.reserved;
            return self.note_written(name, &record, length);
        }
        self.discard(partial);
    }

    pub fn discard(&mut self, partial: PartialFile) {
        self.reserved -= partial.reserved;
        // The next helper's scan deletes a file that is left behind.
        _ = fs::remove_file(partial.path);
    }

    /// Gives a stored file a new record, unless it has been replaced or removed.
    pub fn refresh(&mut self, name: FileName, record: &Record, body: BodySum) {
        let file = File::options().read(true).write(true).custom_flags(O_NOFOLLOW | O_NONBLOCK).open(name.to_string());
        match file.map_err(ReadError::Io).and_then(|file| file::replace_tail(&file, record, body)) {
            Ok(Some(length)) => self.note_written(name, record, length),
            Ok(None) => self.mark_changed(name),
            Err(_) => _ = self.remove(name),
        }
    }

    /// Evicts a few files if the store is over its limit. Returns whether there are more to evict.
    pub fn shrink_step(&mut self) -> bool {
        let deadline = Time::exact() + STEP;
        while self.index.size() + self.reserved > self.limit && self.evict() {
            if Time::exact() >= deadline {
                return true;
            }
        }
        false
    }

    fn note_written(&mut self, name: FileName, record: &Record, length: u64) {
        if self.index.get(name).is_some() {
            self.mark_changed(name);
        }
        let size = size_on_disk(length);
        self.index.insert(Entry { name, summary: Summary::of(record), size, written_at: Time::exact() });
    }

    fn make_room_for_variant(&mut self, name: FileName) -> bool {
        let Some(surplus) = self.index.surplus_variant(name) else { return true };
        self.evictions += 1;
        self.remove(surplus)
    }

    fn evict(&mut self) -> bool {
        let is_evicted = self.index.victim().is_some_and(|victim| self.remove(victim));
        self.evictions += u64::from(is_evicted);
        is_evicted
    }

    fn check<T>(&mut self, outcome: io::Result<T>) -> Option<T> {
        outcome.map_err(|error| self.error = Some(error)).ok()
    }
}

/// Takes flock(2) on the current directory. On a file system that has no such locks, the directory is used unlocked.
fn lock() -> io::Result<File> {
    let (directory, deadline) = (File::open(".")?, Time::exact() + LOCK_TIMEOUT);
    while let Err(TryLockError::WouldBlock) = directory.try_lock() {
        if Time::exact() >= deadline {
            return Err(io::Error::other("another server uses this directory, and each needs its own"));
        }
        thread::sleep(LOCK_PAUSE);
    }
    Ok(directory)
}

fn read_path(path: &str) -> Result<(Record, u64), ReadError> {
    let file = File::options().read(true).custom_flags(O_NOFOLLOW | O_NONBLOCK).open(path)?;
    let length = file.metadata()?.len();
    Ok((file::read_tail(&file, length)?.0, length))
}
