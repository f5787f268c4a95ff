//! A file's compressed forms: precompressed siblings such as `app.js.gz`, and those that the cache makes itself.

use std::{rc::Rc, sync::Arc, time::Duration};

use super::{Cache, Entry, Form, Found, Key, NEVER};
use crate::{
    filter::encoder,
    fs::{Content, FileKind, FileMeta, FileVersion, Root, on_disk},
    message::coding::{AcceptedCodings, Coding},
    runtime::{CountGuard, JobError, Lane, Time, now, offload, spawn},
};

/// A longer file is compressed as it is sent, since its first client would wait too long.
const MAX_COMPRESSED: u64 = 8 << 20;
/// While this many bytes wait to be compressed, every further file is compressed as it is sent.
const MAX_COMPRESSING: u64 = 2 * MAX_COMPRESSED;
/// The cache also compresses no more files while the compressed files in memory total this many times its size. Slow
/// downloads keep them there after eviction.
const MAX_ALIVE: u64 = 2;
/// A precompressed file may be this much older than its original: builds write them in any order, and archives and some
/// file systems round times.
const MAX_SIBLING_LAG_SECONDS: i64 = 2;

/// Which precompressed siblings a file has, in the order of `Coding::BY_SIZE`.
#[derive(Debug, Clone, Copy)]
pub(super) struct Siblings {
    present: [bool; 3],
    due: Time,
}

impl Entry {
    /// Whether the file is known to have no precompressed sibling.
    pub fn has_no_siblings(&self) -> bool {
        self.siblings.get().is_some_and(|siblings| siblings.present == [false; 3] && now() < siblings.due)
    }

    /// Whether the times of a precompressed file suggest that it was made from another version.
    ///
    /// A rollback restores an old modification time, so only the change time shows that the original was put in place
    /// after the precompressed file. A `chmod` of the original alone looks the same, which costs only the compression.
    fn outdates(&self, sibling: &FileMeta) -> bool {
        let original = &self.version.meta;
        let is_well_before = |(seconds, nanoseconds): (i64, u32), other| {
            (seconds.saturating_add(MAX_SIBLING_LAG_SECONDS), nanoseconds) < other
        };
        is_well_before(sibling.modified, original.modified)
            || is_well_before(original.modified, sibling.modified) && is_well_before(sibling.changed, original.changed)
    }
}

impl Cache {
    /// Returns the best precompressed sibling of `plain`. Skips siblings that are unreadable or out of date.
    pub async fn sibling(
        &'static self,
        root: Root,
        path: &[u8],
        plain: &Rc<Entry>,
        accepted: AcceptedCodings,
    ) -> Option<Rc<Entry>> {
        accepted.best(Coding::BY_SIZE)?;
        let present = self.siblings(root, path, plain).await;
        let mut offered: [_; 3] = std::array::from_fn(|index| present[index].then_some(Coding::BY_SIZE[index]));
        loop {
            let coding = accepted.best(offered.into_iter().flatten())?;
            if let Ok(Found::File(entry)) = self.find(Key { root, path, form: Form::Sibling(coding) }).await
                && !plain.outdates(&entry.version.meta)
            {
                return Some(entry);
            }
            offered = offered.map(|offer| offer.filter(|&other| other != coding));
        }
    }

    /// Returns `plain` compressed, which is done once for each version. Returns `None` if the result could not be made
    /// or cached.
    pub async fn compressed(
        &'static self,
        root: Root,
        path: &[u8],
        plain: &Entry,
        coding: Coding,
    ) -> Option<Rc<Entry>> {
        let FileVersion { ref content, hash, modified, meta, .. } = plain.version;
        if content.len() > MAX_COMPRESSED.min(self.limits.size / 4) {
            return None;
        }
        let key = Key { root, path, form: Form::Compressed(coding) };
        let is_current = |entry: &Rc<Entry>| (entry.version.hash, entry.version.modified) == (hash, modified);
        if let Some(entry) = self.cached(key).filter(is_current) {
            self.renew(key, &entry, Duration::ZERO);
            return Some(entry);
        }
        let (owned, content) = (key.owned(), content.clone());
        let job = async move {
            let content = Content::InMemory(self.compress(content, coding).await?);
            let charge = CountGuard::new(&self.compressed_alive, content.len() as usize);
            let entry =
                self.insert(owned, FileVersion { content, hash, modified, meta, is_settled: true, is_local: true });
            entry.charge.get_or_init(|| charge);
            Ok(Found::File(entry))
        };
        match self.flights.join(key.owned(), job).outcome().await {
            Ok(Found::File(entry)) => Some(entry).filter(is_current),
            _ => None,
        }
    }

    async fn compress(&'static self, content: Content, coding: Coding) -> Result<Arc<[u8]>, JobError> {
        let length = content.len();
        if self.compressing.get() as u64 + length > MAX_COMPRESSING
            || self.compressed_alive.get() as u64 / MAX_ALIVE >= self.limits.size
        {
            return Err(JobError::Overloaded("too much is being compressed".into()));
        }
        let _charge = CountGuard::new(&self.compressing, length as usize);
        let bytes = match content {
            Content::InMemory(bytes) => bytes,
            Content::Open(extent) => on_disk(move || extent.read_whole().map(Arc::from)).await?,
        };
        Ok(offload(Lane::Cpu, move || encoder::whole(coding, &bytes).map(Arc::from)).await??)
    }

    /// Returns which siblings exist. It runs only for clients that accept a coding, and only the first of them waits
    /// for the disk.
    async fn siblings(&self, root: Root, path: &[u8], plain: &Rc<Entry>) -> [bool; 3] {
        let known = plain.siblings.get();
        if let Some(known) = known.filter(|known| now() < known.due) {
            return known.present;
        }
        let paths = Coding::BY_SIZE.map(|coding| [path, coding.suffix().as_bytes()].concat());
        let seen = paths.each_ref().map(|path| root.stat_cached(path));
        let (entry, check_every) = (Rc::clone(plain), self.limits.check_every);
        let is_seen = seen.iter().all(Option::is_some);
        let look = async move {
            let ask = move || Ok(paths.map(|path| root.stat_blocking(&path).ok()));
            let metas = if is_seen { seen } else { on_disk(ask).await.unwrap_or(seen) };
            let present =
                metas.map(|meta| meta.is_some_and(|meta| meta.kind == FileKind::File && !entry.outdates(&meta)));
            entry.siblings.set(Some(Siblings { present, due: now() + check_every }));
            present
        };
        match known {
            Some(known) if !is_seen && !check_every.is_zero() => {
                plain.siblings.set(Some(Siblings { due: NEVER, ..known }));
                spawn(async {
                    look.await;
                });
                known.present
            }
            _ => look.await,
        }
    }
}
