//! Lets the responses that send one file at the same time share its DATA frames.
//!
//! QUIC has no `sendfile`, and keeps each byte until it is acknowledged. Without sharing, each client of a popular file
//! would cost a read, and a copy of all that it has in flight. The table is no cache: it finds only the frames that some
//! connection still holds.

use std::{
    cell::RefCell,
    sync::{Arc, Weak},
};

use super::frame::{DATA_HEADER, kind, write_frame};
use crate::{
    fs::Extent,
    proto::quic::{CHUNK, Chunk, SendMemory},
    runtime,
};

/// The payload of a shared frame, which fills a chunk. Each starts at a multiple of this in its file.
const PAYLOAD: u64 = (CHUNK - DATA_HEADER) as u64;
const SLOTS: usize = 1024;

thread_local! {
    /// A direct-mapped table, in which a newer frame replaces the one in its slot.
    static FRAMES: RefCell<Vec<(Key, Weak<Chunk>)>> = const { RefCell::new(Vec::new()) };
}

/// A file's `content_id`, and the number of a frame in it.
type Key = (u64, u64);

/// Returns how many bytes of `extent` come before the next place where a shared frame may start.
pub fn until_boundary(extent: &Extent) -> u64 {
    extent.length.min(PAYLOAD - extent.offset % PAYLOAD)
}

/// Takes a shared frame off the front of `extent`, and reads it if no connection holds it. Returns `None` if the front is
/// no such frame, is the end of the extent, or cannot be read without waiting.
pub fn take(extent: &mut Extent, memory: &SendMemory) -> Option<Arc<Chunk>> {
    if !extent.offset.is_multiple_of(PAYLOAD) || extent.length <= PAYLOAD {
        return None;
    }
    let key @ (file, number) = (extent.file.content_id()?, extent.offset / PAYLOAD);
    let frame = FRAMES.with_borrow_mut(|frames| {
        frames.resize_with(SLOTS, Default::default);
        // The odd factor spreads the first frames of successive files over the table.
        let slot = &mut frames[file.wrapping_mul(397).wrapping_add(number) as usize % SLOTS];
        if let Some(frame) = slot.1.upgrade().filter(|_| slot.0 == key) {
            runtime::spend(CHUNK);
            return Some(frame);
        }
        let frame = Arc::new(read(extent.clone(), memory)?);
        *slot = (key, Arc::downgrade(&frame));
        Some(frame)
    })?;
    extent.split_front(PAYLOAD);
    Some(frame)
}

fn read(mut extent: Extent, memory: &SendMemory) -> Option<Chunk> {
    let mut bytes = Vec::new();
    memory.reserve(&mut bytes, CHUNK);
    let count = write_frame(&mut bytes, kind::DATA, |out| extent.try_read(out, PAYLOAD as usize));
    Some(memory.chunk(bytes)).filter(|_| count as u64 == PAYLOAD)
}
