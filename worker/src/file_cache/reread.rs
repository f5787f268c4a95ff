//! Finds changes that leave a file's metadata as it was, by rereading the files that are in use.
//!
//! A write through `mmap` moves the times only if it hits a clean page, and on tmpfs it may never move them.

use std::{rc::Rc, time::Duration};

use futures_lite::future;

use super::{Cache, Entry, Key, NEVER, OwnedKey};
use crate::{
    fs::{Loaded, hashed_length, load, on_disk},
    runtime::{self, Event, Lane, now, spawn},
};

/// The shortest time between two reads of a file.
const INTERVAL: Duration = Duration::from_secs(2);
/// The cost of a read in the worker's budget, which thus allows 100 files or 20 MiB a second.
const COST_PER_FILE: Duration = Duration::from_millis(10);
const BYTES_PER_MILLISECOND: u64 = 20 << 10;
/// This long after a change, the kernel has written the file's pages back, and the next write updates its times.
const WRITEBACK: Duration = Duration::from_secs(120);
/// An entry whose check is overdue by this much has had no requests.
const IDLE: Duration = Duration::from_millis(500);
/// How long a request may wait for a read, and for how many bytes.
const MAX_WAIT: Duration = Duration::from_millis(250);
const MAX_AWAITED: u64 = 1 << 20;

impl Cache {
    /// Rereads the entry's file if that is due, and drops the entry if the file differs. Returns true if the entry was
    /// found stale while the request waited.
    ///
    /// The read runs in the background, so normally only later requests see its outcome. The first request after an
    /// idle period waits briefly for it, if the file may have had dirty pages.
    pub(super) async fn reread_if_due(&'static self, key: Key<&[u8]>, entry: &Rc<Entry>) -> bool {
        let (version, elapsed) = (&entry.version, now() - entry.read_at.get());
        if elapsed < INTERVAL || !version.is_local || !version.is_settled {
            return false;
        }
        let length = hashed_length(&version.meta, version.is_local);
        let cost = COST_PER_FILE + Duration::from_millis(length / BYTES_PER_MILLISECOND);
        // An exhausted budget must not starve a file. So each is still reread at the interval in which the budget would
        // cover all entries, which at most doubles the work.
        let count = self.in_memory.borrow().len() + self.open_files.borrow().len();
        if !self.rereads.try_spend(cost) && elapsed < cost.saturating_mul(count as u32) {
            return false;
        }
        let changed = Duration::from_secs(version.meta.changed.0.try_into().unwrap_or(0));
        let was_dirty = runtime::unix_time() < changed + WRITEBACK + elapsed;
        let waits =
            was_dirty && now() > entry.expires.get() + IDLE && length <= MAX_AWAITED && Lane::Disk.queued() == 0;

        entry.read_at.set(NEVER);
        let (done, job) = (Rc::new(Event::default()), self.reread(key.owned(), Rc::clone(entry)));
        spawn({
            let done = Rc::clone(&done);
            async move {
                job.await;
                done.notify();
            }
        });
        if !waits {
            return false;
        }
        future::or(done.wait_until(|| entry.read_at.get() != NEVER), runtime::sleep(MAX_WAIT)).await;
        !self.holds(key, entry)
    }

    /// Rereads the file, and evicts the entry if the content differs. A failed read keeps the entry: revalidation deals
    /// with a file that has become unreadable.
    async fn reread(&'static self, key: OwnedKey, entry: Rc<Entry>) {
        let (root, path, private) = (key.root, key.file_path().into_owned(), self.private);
        let hash = entry.version.hash;
        let is_same = move |loaded| matches!(loaded, Loaded::File(version) if version.hash == hash);
        let outcome = on_disk(move || load(root, &path, private, None).map(is_same)).await;
        entry.read_at.set(now());
        if outcome.is_ok_and(|is_same| !is_same) && self.holds(key.borrowed(), &entry) {
            self.remove(key.borrowed());
        }
    }

    fn holds(&self, key: Key<&[u8]>, entry: &Rc<Entry>) -> bool {
        self.cached(key).is_some_and(|cached| Rc::ptr_eq(&cached, entry))
    }
}
