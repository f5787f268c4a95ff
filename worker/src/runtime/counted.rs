//! A share of a count, which is given back on drop.

use std::cell::Cell;

use super::Event;

#[derive(Debug)]
pub struct Counted<'a> {
    count: &'a Cell<usize>,
    amount: usize,
    freed: Option<&'a Event>,
}

impl<'a> Counted<'a> {
    pub fn new(count: &'a Cell<usize>, amount: usize) -> Self {
        count.update(|count| count + amount);
        Self { count, amount, freed: None }
    }

    /// Has it tell those who wait for `freed` when it goes.
    pub fn notifying(mut self, freed: &'a Event) -> Self {
        self.freed = Some(freed);
        self
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.count.update(|count| count - self.amount);
        if let Some(freed) = self.freed {
            freed.notify();
        }
    }
}
