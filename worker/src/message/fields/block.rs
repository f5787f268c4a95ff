//! The fast way for a parser to build `Fields`.

use super::{
    Fields,
    store::{LINE_END, SEPARATOR, Span, Store},
};
use crate::message::Name;

/// Fills empty `Fields` from lines that are spelled as `Fields` spells them, with one copy for all.
pub struct FieldsBlock<'a> {
    store: &'a mut Store,
    /// A bit set of the `Name`s so far.
    names: u64,
    /// `Fields::present`, which `copy_from` sets to `names`.
    present: &'a mut u64,
    /// The length of the lines so far.
    length: usize,
    /// The caller must set this if a name has a byte that is not a letter, a digit or a dash.
    pub has_odd_name: bool,
}

impl<'a> FieldsBlock<'a> {
    #[inline(always)]
    pub fn new(fields: &'a mut Fields) -> Self {
        debug_assert!(fields.spans().is_empty());
        let Fields { store, present } = fields;
        Self { store: Store::unshared(store), names: 0, present, length: 0, has_odd_name: false }
    }

    #[inline(always)]
    pub fn count(&self) -> usize {
        self.store.spans.len()
    }

    /// Records the position of the next line, without copying it.
    #[inline(always)]
    pub fn add(&mut self, name: &[u8], value_length: usize) {
        let (known, colon) = (Name::of(name), self.length + name.len());
        let end = colon + SEPARATOR.len() + value_length;
        self.store.spans.push(Span { known, start: self.length as u32, colon: colon as u32, end: end as u32 });
        self.names |= known.bit();
        self.length = end + LINE_END.len();
    }

    /// Copies the lines that have been added from the start of `input`. Until then, the `Fields` must not be used.
    #[inline(always)]
    pub fn copy_from(self, input: &[u8]) {
        self.store.lines.extend_from_slice(&input[..self.length]);
        self.store.plain_names = if self.has_odd_name { 0 } else { self.count() };
        *self.present = self.names;
    }
}
