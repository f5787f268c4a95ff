//! Counts the bytes that a connection holds until the peer acknowledges them.
//!
//! quinn does not report that figure, but it drops each chunk once all of it is acknowledged. So chunks count themselves.

use std::{
    borrow::Borrow,
    mem,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
};

use bytes::Bytes;

/// The capacity of a pooled chunk, and the most that a sink writes at once.
pub const CHUNK: usize = 64 << 10;
const MAX_POOLED: usize = 32;

/// The spare chunks of an endpoint. Without them, the allocator would return and fault in pages for each large response.
#[derive(Default)]
pub struct ChunkPool(Mutex<Vec<Vec<u8>>>);

/// The chunks of one connection. quinn requires them to be `Send`, although they stay on one thread.
pub struct SendMemory {
    pool: &'static ChunkPool,
    held: AtomicUsize,
    has_released: AtomicBool,
}

/// Bytes to send, whose memory goes back to the pool once they are dropped.
pub struct Chunk {
    bytes: Vec<u8>,
    pool: &'static ChunkPool,
}

/// A chunk, or a share in one, that is counted until it is dropped.
struct Counted<C: Borrow<Chunk>>(C, Arc<SendMemory>);

impl SendMemory {
    pub(super) fn new(pool: &'static ChunkPool) -> Arc<Self> {
        Arc::new(Self { pool, held: AtomicUsize::new(0), has_released: AtomicBool::new(false) })
    }

    /// Makes room for `count` more bytes in `chunk`, with pooled memory if they nearly fill it.
    pub fn reserve(&self, chunk: &mut Vec<u8>, count: usize) {
        if !(CHUNK * 3 / 4..=CHUNK).contains(&(chunk.len() + count)) {
            return chunk.reserve_exact(count);
        }
        let spare = self.pool.0.lock().unwrap_or_else(PoisonError::into_inner).pop();
        let start = mem::replace(chunk, spare.unwrap_or_else(|| Vec::with_capacity(CHUNK)));
        chunk.extend_from_slice(&start);
    }

    pub fn chunk(&self, bytes: Vec<u8>) -> Chunk {
        Chunk { bytes, pool: self.pool }
    }

    /// Turns a chunk into the form that quinn takes. Its capacity counts as held until the last part of it is dropped. A
    /// chunk that connections share counts in full for each.
    pub fn count(self: &Arc<Self>, chunk: impl Borrow<Chunk> + Send + 'static) -> Bytes {
        self.held.fetch_add(chunk.borrow().capacity(), Ordering::Relaxed);
        Bytes::from_owner(Counted(chunk, Arc::clone(self)))
    }

    pub fn held(&self) -> usize {
        self.held.load(Ordering::Relaxed)
    }

    /// Whether a chunk has been released since the last call.
    pub fn take_progress(&self) -> bool {
        self.has_released.swap(false, Ordering::Relaxed)
    }
}

impl Chunk {
    pub fn capacity(&self) -> usize {
        self.bytes.capacity()
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        if self.capacity() == CHUNK
            && let mut pool = self.pool.0.lock().unwrap_or_else(PoisonError::into_inner)
            && pool.len() < MAX_POOLED
        {
            self.bytes.clear();
            pool.push(mem::take(&mut self.bytes));
        }
    }
}

impl<C: Borrow<Chunk>> AsRef<[u8]> for Counted<C> {
    fn as_ref(&self) -> &[u8] {
        &self.0.borrow().bytes
    }
}

impl<C: Borrow<Chunk>> Drop for Counted<C> {
    fn drop(&mut self) {
        let Self(chunk, memory) = &*self;
        memory.held.fetch_sub(chunk.borrow().capacity(), Ordering::Relaxed);
        memory.has_released.store(true, Ordering::Relaxed);
    }
}
