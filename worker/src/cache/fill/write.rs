//! Writes a fill's response to the file that the helper provides, and has the helper commit it.

use std::{fs, io, os::unix::fs::FileExt, time::Duration};

use ipc::{
    Bytes,
    cache::{FileName, FromStore, ToStore},
};
use store::format::{self, BodySum, MAX_TAIL, Record};
use xxhash_rust::xxh3::Xxh3Default;

use super::{Answer, Fill};
use crate::{
    cache::{
        entry::Head,
        helper::{HELPER_TIMEOUT, Helper},
    },
    fs::File,
    log::log,
    runtime::{Lane, offload},
};

/// How long a fill waits for the helper to store it. No request waits for this.
const STORE_TIMEOUT: Duration = Duration::from_secs(5 * HELPER_TIMEOUT.as_secs());
/// The most space that is reserved beyond the bytes in hand.
const MAX_RESERVED_AHEAD: u64 = 8 << 20;

impl Fill {
    /// Stores the response if it may be, and then closes the fill. Until then, requests that find no file can join it.
    pub(super) async fn store(&self) {
        let answer = self.changed.wait_for(|| self.answer()).await;
        let helper = self.helper.borrow().clone();
        let commit = match (answer, &helper) {
            (Answer::Streaming(head), Some(helper)) => self.write(&head, helper).await,
            (Answer::Revalidated(entry), _) => {
                let tail = format::encode(&entry.head.to_record(&self.target.url, &self.target.key), entry.sum);
                Some(ToStore::Refresh { fill: self.id, name: entry.name, tail: Bytes(tail) })
            }
            // With nowhere to store it, the body can still be joined for as long as it fits in memory.
            _ => {
                self.body.grown.wait_until(|| self.has_work_for_disk()).await;
                None
            }
        };
        if let (Some(commit), Some(helper)) = (commit, helper) {
            let accept = |(message, _)| matches!(message, FromStore::Committed(_)).then_some(());
            helper.call(self.id, &commit, STORE_TIMEOUT, accept).await;
            self.helper.take();
            if self.has_hit.get() {
                helper.send(&ToStore::Used(vec![self.target.name]));
            }
        }
        self.close();
    }

    fn has_work_for_disk(&self) -> bool {
        self.body.has_batch() || !self.body.is_arriving() || !self.body.is_retained()
    }

    /// Writes the body as it arrives. Returns the message that commits the file, or `None` if that is not complete.
    async fn write(&self, head: &Head, helper: &Helper) -> Option<ToStore> {
        let (body, record) = (&self.body, head.to_record(&self.target.url, &self.target.key));
        let tail_length = Some(format::encode(&record, BodySum::default()).len()).filter(|&it| it <= MAX_TAIL)? as u64;
        let (mut hasher, mut reserved) = (Box::new(Xxh3Default::new()), 0);
        loop {
            body.grown.wait_until(|| self.has_work_for_disk()).await;
            let (chunks, end, is_last) = (body.unwritten(), body.arrived(), body.is_complete());
            if !body.is_retained() || !is_last && !body.is_arriving() {
                return None;
            }
            if end + tail_length > reserved {
                // Space is taken as the body grows, so one that breaks off has evicted little.
                let ahead = if is_last { 0 } else { (end / 2).min(MAX_RESERVED_AHEAD) };
                let most = head.response.length.unwrap_or(self.cache.max_size.saturating_sub(tail_length));
                reserved = (end + ahead).min(most).max(end) + tail_length;
                self.reserve(reserved, helper).await?;
            }
            let (file, record) = (body.file.get()?.clone(), is_last.then(|| record.clone()));
            let job = move || -> io::Result<_> {
                let bytes: Vec<&[u8]> = chunks.iter().map(|(_, bytes)| &**bytes).collect();
                write_step(file.as_std(), &bytes.concat(), end, &mut hasher, record.as_ref()).map(|()| hasher)
            };
            let written = offload(Lane::Cache, job).await.and_then(|written| Ok(written?));
            hasher = written.inspect_err(|error| log!(Warn, "cannot write in server.cache_dir: {error}")).ok()?;
            if is_last {
                return Some(ToStore::Commit { fill: self.id, name: self.name_for(head) });
            }
            body.set_written(end);
        }
    }

    async fn reserve(&self, bytes: u64, helper: &Helper) -> Option<()> {
        // The helper must know of recent hits before it chooses what to evict.
        self.cache.report_use();
        let accept = |(message, file)| match message {
            FromStore::Reserved { is_granted, .. } => Some((is_granted, file)),
            _ => None,
        };
        let message = ToStore::Reserve { fill: self.id, bytes };
        let (is_granted, file) = helper.call(self.id, &message, STORE_TIMEOUT, accept).await?;
        if let Some(file) = file {
            self.body.file.get_or_init(|| File::in_lane(file, Lane::Cache));
        }
        is_granted.then_some(())
    }

    /// Returns the name to store the response under. One whose `Vary` differs from the primary variant's replaces that.
    fn name_for(&self, head: &Head) -> FileName {
        let name = self.target.name;
        if store::name::variant(name, &head.selection) == name { name } else { FileName { variant: 0, ..name } }
    }
}

/// Writes the bytes that end at offset `end`, and after the last ones the `record`. Blocks, so it is for the offload
/// pool.
fn write_step(
    file: &fs::File,
    bytes: &[u8],
    end: u64,
    hasher: &mut Xxh3Default,
    record: Option<&Record>,
) -> io::Result<()> {
    file.write_all_at(bytes, end - bytes.len() as u64)?;
    hasher.update(bytes);
    record.map_or(Ok(()), |record| store::file::finish(file, record, BodySum { length: end, hash: hasher.digest() }))
}
