//! The memory behind `Fields`: its layout, copy-on-write, and recycling.

use std::rc::Rc;

use super::Field;
use crate::message::{Name, spares::Spares};

pub(super) const SEPARATOR: &[u8] = b": ";
pub(super) const LINE_END: &[u8] = b"\r\n";
/// The initial capacity in bytes and in fields, which most heads fit.
const USUAL_BYTES: usize = 1000;
const USUAL_FIELDS: usize = 24;
/// A store that has grown past this many bytes is not recycled.
const MAX_RECYCLED: usize = 4 * USUAL_BYTES;

thread_local! {
    static SPARE: Spares<Rc<Store>> = const { Spares::new() };
}

/// The storage of `Fields`: the lines, and the position of each.
#[derive(Debug, Clone)]
pub(super) struct Store {
    pub lines: Vec<u8>,
    pub spans: Vec<Span>,
    /// How many of the first fields are known to have only letters, digits and dashes in their names.
    pub plain_names: usize,
}

/// Where a field's line starts, where its name ends, and where its value ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Span {
    pub known: Name,
    pub start: u32,
    pub colon: u32,
    pub end: u32,
}

impl Span {
    pub(super) fn field(self, lines: &[u8]) -> Field<'_> {
        Field { known: self.known, name: &lines[self.start as usize..self.colon as usize], value: self.value(lines) }
    }

    pub(super) fn value(self, lines: &[u8]) -> &[u8] {
        &lines[self.colon as usize + SEPARATOR.len()..self.end as usize]
    }

    pub(super) fn moved_to(self, start: u32) -> Self {
        Self { start, colon: self.colon - self.start + start, end: self.end - self.start + start, ..self }
    }
}

impl Store {
    /// Returns the store in `slot`, after replacing one that is absent or shared.
    #[inline(always)]
    pub(super) fn unshared(slot: &mut Option<Rc<Self>>) -> &mut Self {
        if slot.as_mut().and_then(Rc::get_mut).is_none() {
            *slot = Some(Self::take(slot.take()));
        }
        slot.as_mut().and_then(Rc::get_mut).expect("a store from `take` is not shared")
    }

    /// Returns an unshared store, recycled if possible, with a copy of the contents of `shared`.
    #[inline(never)]
    fn take(shared: Option<Rc<Self>>) -> Rc<Self> {
        let store = SPARE.with(Spares::take).unwrap_or_else(Self::allocate);
        match shared {
            Some(shared) => store.filled_from(shared),
            None => store,
        }
    }

    #[cold]
    fn allocate() -> Rc<Self> {
        let (lines, spans) = (Vec::with_capacity(USUAL_BYTES), Vec::with_capacity(USUAL_FIELDS));
        Rc::new(Self { lines, spans, plain_names: 0 })
    }

    #[inline(never)]
    fn filled_from(mut self: Rc<Self>, shared: Rc<Self>) -> Rc<Self> {
        let Self { lines, spans, .. } = Rc::make_mut(&mut self);
        lines.extend_from_slice(&shared.lines);
        spans.extend_from_slice(&shared.spans);
        self
    }

    /// Empties the store and keeps it for `take`, unless it is still shared or has an unusual size.
    #[inline(never)]
    pub(super) fn recycle(mut self: Rc<Self>) {
        if let Some(Self { lines, spans, plain_names }) = Rc::get_mut(&mut self)
            && (USUAL_BYTES..=MAX_RECYCLED).contains(&lines.capacity())
        {
            lines.clear();
            spans.clear();
            *plain_names = 0;
            SPARE.with(|spare| spare.keep(self));
        }
    }
}
