//! Bounds the descriptors and memory that a worker's directory listings take.

use std::{cell::Cell, io, time::Duration};

use super::{
    FileKind, PrivateFiles, Root,
    directory::{Directory, DirectoryReader, MAX_ITEMS, Order, Progress},
    on_disk,
};
use crate::runtime::{self, CountGuard, Event, JobError};

/// The most directories that are read at once. Each holds descriptors.
const MAX_OPEN: usize = 64;
/// The most directories that may be read past `LARGE` entries at once, which bounds their memory.
const MAX_READING: usize = 2;
const LARGE: usize = 4096;
/// The most entries that a worker holds for all the listings that it is sending.
const MAX_HELD: usize = 2 * MAX_ITEMS;
/// The entries of each listing that do not count towards `MAX_HELD`, so that small listings always work.
const ALWAYS_HELD: usize = 256;

/// Counts the open directories and held entries of one worker's listings.
#[derive(Default)]
pub struct Listings {
    open: Cell<usize>,
    reading: Cell<usize>,
    held: Cell<usize>,
    freed: Event,
}

impl Listings {
    fn claim<'a>(&'a self, count: &'a Cell<usize>, amount: usize, max: usize) -> Option<CountGuard<'a>> {
        (count.get() + amount <= max).then(|| CountGuard::new(count, amount).notifying(&self.freed))
    }

    async fn wait_for<'a>(
        &'a self,
        count: &'a Cell<usize>,
        max: usize,
        timeout: Duration,
    ) -> Result<CountGuard<'a>, JobError> {
        let turn = async { io::Result::Ok(self.freed.wait_for(|| self.claim(count, 1, max)).await) };
        runtime::within(timeout, turn).await.map_err(|_| busy())
    }

    /// Reads the directory at `path`, which ends with a slash, in the offload pool. Waits at most `timeout` for its turn.
    ///
    /// Returns `None` if there is no such directory. The entries count towards the bound until the guard is dropped.
    pub async fn read(
        &self,
        root: Root,
        path: Vec<u8>,
        private: &'static PrivateFiles,
        order: Order,
        timeout: Duration,
        is_shown: impl Fn(&[u8]) -> bool + Copy + Send + 'static,
    ) -> Result<Option<(Directory, CountGuard<'_>)>, JobError> {
        if root.stat(&path).await?.kind != FileKind::Directory {
            return Ok(None);
        }
        let _open = self.wait_for(&self.open, MAX_OPEN, timeout).await?;
        let slice = move |reading: Box<DirectoryReader>| reading.advance(order, is_shown);
        let mut progress =
            on_disk(move || DirectoryReader::open(root, path, private)?.map_or(Ok(Progress::Missing), slice)).await?;
        let mut turn = None;
        let directory = loop {
            let reading = match progress {
                Progress::Partial(reading) => reading,
                Progress::Done(directory) => break directory,
                Progress::Missing => return Ok(None),
            };
            if turn.is_none() && reading.count() > LARGE {
                turn = Some(self.wait_for(&self.reading, MAX_READING, timeout).await?);
            }
            progress = on_disk(move || slice(reading)).await?;
        };
        let held = self.claim(&self.held, directory.items.len().saturating_sub(ALWAYS_HELD), MAX_HELD);
        Ok(Some((directory, held.ok_or_else(busy)?)))
    }
}

fn busy() -> JobError {
    JobError::Overloaded("too many large listings are under way".into())
}
