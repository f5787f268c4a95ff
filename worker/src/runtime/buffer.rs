//! Byte queues whose memory comes from a pool, and returns to it while they are idle. It counts towards the worker's
//! memory limit.

use std::{
    cell::RefCell,
    mem::{self, ManuallyDrop},
    ops::Deref,
};

use super::{Charge, memory};

/// The capacity of pooled memory. A buffer may grow past it, and is then not pooled.
const CAPACITY: usize = 64 << 10;
const MAX_POOLED: usize = 32;
/// A buffer with at most this many bytes is worth copying in order to release its pooled memory.
const MAX_COPIED: usize = 4 << 10;

thread_local! {
    static POOL: ManuallyDrop<RefCell<Vec<Vec<u8>>>> = const { ManuallyDrop::new(RefCell::new(Vec::new())) };
}

/// A byte queue with pooled memory. Bytes are added at the back and consumed at the front. A new buffer holds no
/// memory.
#[derive(Debug, Default)]
pub struct Buffer {
    bytes: Vec<u8>,
    consumed: usize,
    /// Counts the capacity of `bytes` towards the memory limit.
    charge: Charge,
}

impl Buffer {
    /// Returns the underlying vector for appending, with spare capacity for at least `room` bytes.
    #[inline]
    pub fn back(&mut self, room: usize) -> &mut Vec<u8> {
        if self.consumed > 0 || self.bytes.capacity() < CAPACITY.max(self.bytes.len() + room) {
            self.make_room(room);
        }
        &mut self.bytes
    }

    /// Returns the underlying vector with no consumed prefix, for appending or for changes in place.
    #[inline]
    pub fn contiguous(&mut self) -> &mut Vec<u8> {
        if self.consumed > 0 {
            self.bytes.drain(..mem::take(&mut self.consumed));
        }
        self.back(0)
    }

    #[inline]
    pub fn push(&mut self, bytes: &[u8]) {
        self.back(bytes.len()).extend_from_slice(bytes);
    }

    /// Drops `count` bytes from the front.
    pub fn consume(&mut self, count: usize) {
        self.consumed += count;
        if self.consumed >= self.bytes.len() {
            self.clear();
        }
    }

    /// Consumes `count` bytes from the front, and returns them.
    pub fn take(&mut self, count: usize) -> &[u8] {
        self.consumed += count;
        &self.bytes[self.consumed - count..self.consumed]
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.consumed = 0;
    }

    /// Releases the pooled memory if little of it is in use. Call it before the buffer's owner waits.
    #[inline]
    pub fn shrink(&mut self) {
        match self.bytes.capacity() {
            0 => {}
            _ if self.is_empty() => self.release(),
            capacity if capacity > 2 * MAX_COPIED && self.len() <= MAX_COPIED => self.move_into(Vec::new()),
            _ => self.update_charge(),
        }
    }

    #[inline(never)]
    fn release(&mut self) {
        let bytes = mem::take(&mut self.bytes);
        self.consumed = 0;
        self.charge.set(0);
        if bytes.capacity() == CAPACITY {
            give_back(bytes);
        }
    }

    #[inline(never)]
    fn make_room(&mut self, room: usize) {
        if self.bytes.capacity() == 0
            && room <= CAPACITY
            && !memory::is_short()
            && let Some(bytes) = POOL.with(|pool| pool.borrow_mut().pop())
        {
            self.bytes = bytes;
            self.charge = Charge::new(CAPACITY);
        } else {
            self.grow(room);
        }
    }

    /// While memory is short, the buffer stays as small as its bytes and `room` allow.
    #[inline(never)]
    fn grow(&mut self, room: usize) {
        if self.bytes.capacity() < CAPACITY && !memory::is_short() {
            self.move_into(take_pooled());
        }
        if self.is_empty() || self.bytes.capacity() - self.bytes.len() < room {
            self.bytes.drain(..mem::take(&mut self.consumed));
            self.bytes.reserve(room);
        }
        self.update_charge();
    }

    /// The memory goes to the account of the task that needs it, whichever task made the buffer.
    #[inline]
    fn update_charge(&mut self) {
        if self.charge.bytes() != self.bytes.capacity() {
            self.charge = Charge::new(self.bytes.capacity());
        }
    }

    #[inline(never)]
    fn move_into(&mut self, mut bytes: Vec<u8>) {
        bytes.extend_from_slice(self);
        *self = Self { charge: Charge::new(bytes.capacity()), bytes, consumed: 0 };
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[self.consumed..]
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        if self.bytes.capacity() != 0 {
            self.release();
        }
    }
}

#[inline]
fn take_pooled() -> Vec<u8> {
    POOL.with(|pool| pool.borrow_mut().pop()).unwrap_or_else(|| Vec::with_capacity(CAPACITY))
}

#[inline]
fn give_back(mut bytes: Vec<u8>) {
    bytes.clear();
    POOL.with(|pool| {
        let mut pool = pool.borrow_mut();
        if pool.len() < MAX_POOLED {
            pool.push(bytes);
        }
    });
}
