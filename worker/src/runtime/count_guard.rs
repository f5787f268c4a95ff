//! A guard that adds to a counter, and subtracts the same amount when it is dropped.

use std::cell::Cell;

use super::Event;

/// Adds an amount to a counter for as long as the guard lives.
#[derive(Debug)]
pub struct CountGuard<'a> {
    count: &'a Cell<usize>,
    amount: usize,
    freed: Option<&'a Event>,
}

impl<'a> CountGuard<'a> {
    pub fn new(count: &'a Cell<usize>, amount: usize) -> Self {
        count.update(|count| count + amount);
        Self { count, amount, freed: None }
    }

    /// Notifies `freed` when the guard is dropped.
    pub fn notifying(mut self, freed: &'a Event) -> Self {
        self.freed = Some(freed);
        self
    }
}

impl Drop for CountGuard<'_> {
    fn drop(&mut self) {
        self.count.update(|count| count - self.amount);
        if let Some(freed) = self.freed {
            freed.notify();
        }
    }
}
