//! The body of a fill, which has one writer and any number of readers, each at its own pace.
//!
//! The newest bytes are in a window in memory. While the body is *retained*, they leave the window once they are in the
//! fill's file, so a reader can start at any time. Otherwise they leave once all readers have had them.

use std::{
    cell::{Cell, OnceCell, RefCell},
    collections::VecDeque,
    ops::Range,
    pin::pin,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use futures_lite::future;
use slab::Slab;

use crate::{
    fs::{Extent, File},
    message::{Fault, Fields, Piece, Reply, TransferError, TransferResult},
    runtime::{self, Charge, Event},
};

/// Bytes are written to the file in batches of this size. A smaller body stays in memory until it is complete.
pub const BATCH: usize = 64 << 10;
/// How far the app may run ahead of the disk.
const RETAINED_WINDOW: usize = 4 * BATCH;
/// A chunk counts for this many bytes more than it has, so that the window also bounds their number.
const CHUNK_OVERHEAD: usize = 64;
/// How long one reader may hold up the others of a body that is not retained. Then it is cut off.
const MAX_HOLDUP: Duration = Duration::from_secs(10);

/// Bytes in memory, with their offset in the body.
pub type Chunk = (u64, Arc<[u8]>);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Progress {
    #[default]
    Arriving,
    Complete,
    Failed,
}

/// A body that is arriving.
#[derive(Default)]
pub struct Body {
    window: RefCell<VecDeque<Chunk>>,
    /// The weight of the window.
    charge: RefCell<Charge>,
    arrived: Cell<u64>,
    pub file: OnceCell<File>,
    /// How much of the body is in the file.
    written: Cell<u64>,
    is_released: Cell<bool>,
    progress: Cell<Progress>,
    trailers: RefCell<Option<Fields>>,
    /// The offset of each reader.
    readers: RefCell<Slab<u64>>,
    /// Notified when there is more to read.
    pub grown: Event,
    /// Notified when the window may have more room, or a reader has left.
    pub drained: Event,
}

impl Body {
    /// Moves the empty window out of the memory account of the client that has caused the fill, which may leave first.
    pub fn charge_to_running_task(&self) {
        self.charge.replace(Charge::default());
    }

    pub fn arrived(&self) -> u64 {
        self.arrived.get()
    }

    pub fn written(&self) -> u64 {
        self.written.get()
    }

    pub fn is_retained(&self) -> bool {
        !self.is_released.get()
    }

    pub fn is_arriving(&self) -> bool {
        self.progress.get() == Progress::Arriving
    }

    pub fn is_complete(&self) -> bool {
        self.progress.get() == Progress::Complete
    }

    pub fn has_readers(&self) -> bool {
        !self.readers.borrow().is_empty()
    }

    pub fn has_batch(&self) -> bool {
        self.charge.borrow().bytes() >= BATCH
    }

    /// Returns the chunks that are not in the file yet.
    pub fn unwritten(&self) -> Vec<Chunk> {
        self.window.borrow().iter().cloned().collect()
    }

    pub fn push(&self, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.window.borrow_mut().push_back((self.arrived(), bytes.into()));
            self.arrived.update(|arrived| arrived + bytes.len() as u64);
            let mut charge = self.charge.borrow_mut();
            let weight = charge.bytes() + bytes.len() + CHUNK_OVERHEAD;
            charge.set(weight);
            self.grown.notify();
        }
    }

    /// Records that the file holds the body up to `end`.
    pub fn set_written(&self, end: u64) {
        self.written.set(end);
        self.arrived.update(|arrived| arrived.max(end));
        self.discard_to(end);
        self.notify_all();
    }

    pub fn finish(&self, trailers: Option<Fields>) {
        self.trailers.replace(trailers);
        self.progress.set(Progress::Complete);
        self.grown.notify();
    }

    /// Cuts the readers off, unless the body is complete.
    pub fn fail(&self) {
        if self.is_arriving() {
            self.progress.set(Progress::Failed);
            self.grown.notify();
        }
    }

    pub fn stop_retaining(&self) {
        self.is_released.set(true);
        self.notify_all();
    }

    /// Waits until the window has room. Returns false if the disk has taken nothing for `disk_timeout`.
    pub async fn wait_for_room(&self, disk_timeout: Duration) -> bool {
        let since = runtime::now();
        let look = || {
            if self.is_retained() {
                let has_room = self.charge.borrow().bytes() <= RETAINED_WINDOW;
                return (has_room || runtime::poll_until(since + disk_timeout).is_ready()).then_some(has_room);
            }
            let readers = self.readers.borrow();
            let offsets = readers.iter().map(|(_, &offset)| offset);
            let is_held_up = readers.len() > 1 && runtime::poll_until(since + MAX_HOLDUP).is_ready();
            self.discard_to(if is_held_up { offsets.max() } else { offsets.min() }.unwrap_or(u64::MAX));
            (!self.has_batch()).then_some(true)
        };
        self.drained.wait_for(look).await
    }

    /// Drops the chunks that end at or before `offset`.
    fn discard_to(&self, offset: u64) {
        let (mut window, mut charge) = (self.window.borrow_mut(), self.charge.borrow_mut());
        while let Some((_, bytes)) = window.pop_front_if(|(start, bytes)| *start + bytes.len() as u64 <= offset) {
            let weight = charge.bytes() - bytes.len() - CHUNK_OVERHEAD;
            charge.set(weight);
        }
    }

    fn notify_all(&self) {
        self.grown.notify();
        self.drained.notify();
    }
}

/// One reader's position in a body.
pub struct Cursor {
    body: Rc<Body>,
    slot: usize,
}

impl Cursor {
    pub(super) fn new(body: &Rc<Body>) -> Self {
        Self { body: Rc::clone(body), slot: body.readers.borrow_mut().insert(0) }
    }

    pub fn arrived(&self) -> u64 {
        self.body.arrived()
    }

    /// Returns the body's length if it is complete, and has no trailers that would need chunked framing.
    pub fn final_length(&self) -> Option<u64> {
        (self.body.is_complete() && self.body.trailers.borrow().is_none()).then(|| self.arrived())
    }

    pub(super) fn offset(&self) -> u64 {
        self.body.readers.borrow()[self.slot]
    }

    pub(super) fn seek(&mut self, offset: u64) {
        self.body.readers.borrow_mut()[self.slot] = offset;
        self.body.drained.notify();
    }

    /// Returns the chunk in memory that holds the next byte.
    pub(super) fn chunk(&self) -> Option<Chunk> {
        let (window, offset) = (self.body.window.borrow(), self.offset());
        let index = window.partition_point(|(start, bytes)| start + bytes.len() as u64 <= offset);
        window.get(index).filter(|(start, _)| *start <= offset).cloned()
    }

    /// Sends a part of the body as it arrives, up to the body's end at most, and finishes the reply.
    pub async fn send(&mut self, part: Range<u64>, reply: &mut impl Reply) -> TransferResult {
        let body = Rc::clone(&self.body);
        self.seek(part.start);
        while self.offset() < part.end {
            let offset = self.offset();
            let mut more = pin!(body.grown.wait_until(|| offset < body.arrived() || !body.is_arriving()));
            if future::poll_once(&mut more).await.is_none() {
                reply.flush().await?;
                let abandoned = async {
                    reply.abandoned().await;
                    Err(TransferError::abandoned())
                };
                let grown = async {
                    more.await;
                    Ok(())
                };
                future::or(grown, abandoned).await?;
            }
            let end = if let Some((start, bytes)) = self.chunk() {
                let end = part.end.min(start + bytes.len() as u64);
                reply.send(Piece::Bytes(&bytes[(offset - start) as usize..(end - start) as usize])).await?;
                end
            } else if let Some(file) = body.file.get().filter(|_| offset < body.written()) {
                let end = part.end.min(body.written());
                reply.send(Piece::File(Extent { file: file.clone(), offset, length: end - offset })).await?;
                end
            } else if offset >= body.arrived() && body.is_complete() {
                let trailers = body.trailers.borrow().clone();
                return reply.finish(trailers).await;
            } else {
                return Err(TransferError::new(Fault::CutOff, "the response that it was reading has broken off"));
            };
            self.seek(end);
        }
        reply.finish(None).await
    }
}

impl Drop for Cursor {
    fn drop(&mut self) {
        self.body.readers.borrow_mut().remove(self.slot);
        self.body.drained.notify();
    }
}
