//! The fills in progress in all workers: who asks the app for which file, and which responses a purge has voided.

use std::{
    collections::{BTreeMap, HashMap},
    os::unix::net::UnixStream,
};

use ipc::cache::{Claim, ClaimOutcome, FileName, FillId, FromStore, Purge};

use super::{
    directory::{Directory, PartialFile},
    peers::{PeerId, Peers},
};
use crate::{
    format::{self, Record},
    summary,
};

/// A fill that outlasts the purges of this many tags is void, whatever its own tags.
const MAX_PURGED_TAGS: usize = 256;

/// Identifies a fill among those of all workers.
pub type FillKey = (PeerId, FillId);

/// The fills that a claim collapses: those of one file, with or without personal requests.
type ClaimKey = (FileName, bool);

/// One fill, which may lead, follow or stand alone.
struct Fill {
    name: FileName,
    url: String,
    partial: Option<PartialFile>,
    is_void: bool,
    /// The tags that have been purged since the fill began. Its own are known only when it is committed.
    purged_tags: Vec<String>,
}

/// All fills in progress. The workers bound their number.
#[derive(Default)]
pub struct Fills {
    all: BTreeMap<FillKey, Fill>,
    leaders: HashMap<ClaimKey, FillKey>,
}

impl Fills {
    pub fn begin(
        &mut self,
        key: FillKey,
        name: FileName,
        url: String,
        claim: Option<Claim>,
        directory: &mut Directory,
        peers: &mut Peers,
    ) {
        self.end(key, directory);
        let fill = Fill { name, url, partial: None, is_void: false, purged_tags: Vec::new() };
        if let Some(Claim { is_personal, looked_at }) = claim {
            let (outcome, socket) = match self.leaders.get(&(name, is_personal)) {
                _ if directory.index.get(name).is_some_and(|entry| entry.written_at > looked_at) => {
                    (ClaimOutcome::Retry, None)
                }
                Some(&(leader, led)) if let Ok((theirs, ours)) = UnixStream::pair() => {
                    peers.send(leader, &FromStore::Share(led), Some(theirs.into()));
                    (ClaimOutcome::Follow, Some(ours.into()))
                }
                Some(_) => (ClaimOutcome::Lead, None),
                None => {
                    self.leaders.insert((name, is_personal), key);
                    (ClaimOutcome::Lead, None)
                }
            };
            peers.send(key.0, &FromStore::Claimed(key.1, outcome), socket);
        }
        self.all.insert(key, fill);
    }

    pub fn reserve(&mut self, key: FillKey, bytes: u64, directory: &mut Directory, peers: &mut Peers) {
        let (mut is_granted, mut file) = (false, None);
        if let Some(fill) = self.all.get_mut(&key).filter(|fill| !fill.is_void) {
            if fill.partial.is_none() {
                (fill.partial, file) = directory.create().unzip();
                // The fill's response has turned out to be shared, so requests of either kind can follow it, claim or not.
                for is_personal in [false, true].into_iter().filter(|_| fill.purged_tags.is_empty()) {
                    self.leaders.entry((fill.name, is_personal)).or_insert(key);
                }
            }
            is_granted = fill.partial.as_mut().is_some_and(|partial| directory.reserve(partial, bytes));
        }
        peers.send(key.0, &FromStore::Reserved { fill: key.1, is_granted }, file.map(Into::into));
    }

    /// Ends a fill by storing its file, or with `tail` by refreshing the stored one.
    pub fn commit(
        &mut self,
        key: FillKey,
        name: FileName,
        tail: Option<&[u8]>,
        directory: &mut Directory,
        peers: &mut Peers,
    ) {
        if let Some(fill) = self.all.get_mut(&key) {
            let is_purged =
                |record: &Record| fill.is_void || record.tags.iter().any(|tag| fill.purged_tags.contains(tag));
            if let Some((record, body)) = tail.and_then(format::decode).filter(|(record, _)| !is_purged(record)) {
                directory.refresh(name, &record, body);
            } else if let Some(partial) = fill.partial.take() {
                directory.commit(partial, name, is_purged);
            }
        }
        self.end(key, directory);
        // The worker must drop the old response before it stops serving the new one from its fill.
        peers.announce(directory.take_changed());
        peers.send(key.0, &FromStore::Committed(key.1), None);
    }

    pub fn end(&mut self, key: FillKey, directory: &mut Directory) {
        let Some(Fill { name, partial, .. }) = self.all.remove(&key) else { return };
        release(&mut self.leaders, name, key);
        partial.into_iter().for_each(|partial| directory.discard(partial));
    }

    /// Ends the fills of the workers that pass `filter`.
    pub fn end_all(&mut self, filter: impl Fn(PeerId) -> bool, directory: &mut Directory) {
        let keys: Vec<_> = self.all.keys().copied().filter(|key| filter(key.0)).collect();
        keys.into_iter().for_each(|key| self.end(key, directory));
    }

    /// Keeps the fills that `purge` may match from being stored, and later requests from joining them.
    pub fn void(&mut self, purge: &Purge, directory: &mut Directory) {
        for (&key, fill) in self.all.iter_mut().filter(|(_, fill)| !fill.is_void) {
            match purge {
                Purge::Tag(tag) if fill.purged_tags.len() < MAX_PURGED_TAGS => fill.purged_tags.push(tag.clone()),
                Purge::Tag(_) => fill.is_void = true,
                _ if summary::matches(purge, &fill.url, &[]) => fill.is_void = true,
                _ => continue,
            }
            release(&mut self.leaders, fill.name, key);
            directory.mark_changed(fill.name);
        }
    }
}

/// Gives up the claims that a fill holds on its file.
fn release(leaders: &mut HashMap<ClaimKey, FillKey>, name: FileName, key: FillKey) {
    for claim in [(name, false), (name, true)] {
        if leaders.get(&claim) == Some(&key) {
            leaders.remove(&claim);
        }
    }
}
