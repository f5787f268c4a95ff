//! Keeps the allocations of dropped heads for the next ones, which is cheaper than `malloc` and `free`.

use std::{cell::RefCell, mem::ManuallyDrop};

const MAX_SPARE: usize = 512;

/// A bounded stack of emptied values, for a thread-local. It has no destructor, so an access needs no check that the
/// thread-local is still alive. A worker's threads last as long as it does.
pub struct Spares<T>(ManuallyDrop<RefCell<Vec<T>>>);

impl<T> Spares<T> {
    pub const fn new() -> Self {
        Self(ManuallyDrop::new(RefCell::new(Vec::new())))
    }

    #[inline]
    pub fn take(&self) -> Option<T> {
        self.0.borrow_mut().pop()
    }

    #[inline]
    pub fn keep(&self, value: T) {
        let mut spares = self.0.borrow_mut();
        if spares.len() < MAX_SPARE {
            spares.push(value);
        }
    }
}
