//! Header and trailer fields.

mod block;
mod hop_by_hop;
mod store;
#[cfg(test)]
mod tests;

use std::rc::Rc;

pub use block::FieldsBlock;
use store::{LINE_END, SEPARATOR, Span, Store};

use super::{Name, scan};

/// Fields in order, kept as the lines that HTTP/1 sends, so that writing them is one copy.
///
/// The caller that adds a field must ensure that its name is a token and its value holds no CR, LF or NUL.
#[derive(Debug, Default)]
pub struct Fields {
    /// Absent until the first field is added. It is copied on write if `share` has given it to others.
    store: Option<Rc<Store>>,
    /// A bit set of the `Name`s that occur.
    present: u64,
}

/// One field line.
#[derive(Debug, Clone, Copy)]
pub struct Field<'a> {
    pub known: Name,
    /// The name as the sender spelled it.
    pub name: &'a [u8],
    pub value: &'a [u8],
}

impl<'a> Field<'a> {
    pub fn new(name: &'a [u8], value: &'a [u8]) -> Self {
        Self { known: Name::of(name), name, value }
    }

    pub fn is(&self, name: impl AsRef<[u8]>) -> bool {
        self.name.eq_ignore_ascii_case(name.as_ref())
    }

    /// Whether an app might take this field for `name`. CGI, WSGI and Rack do not tell `-`, `_` and `.` apart.
    pub fn is_like(&self, name: &str) -> bool {
        let fold = |byte: &u8| if byte.is_ascii_alphanumeric() { byte.to_ascii_lowercase() } else { b'-' };
        self.name.len() == name.len() && self.name.iter().map(fold).eq(name.as_bytes().iter().map(fold))
    }
}

impl Fields {
    /// Returns the same fields without copying them. Unlike a clone, it keeps the spare capacity of these alive.
    #[inline]
    pub fn share(&self) -> Self {
        Self { store: self.store.clone(), present: self.present }
    }

    pub fn has(&self, name: Name) -> bool {
        self.present & name.bit() != 0
    }

    #[inline]
    pub fn has_any(&self, names: &[Name]) -> bool {
        self.present & Name::set(names) != 0
    }

    /// Returns the value of the first line with this name.
    pub fn get(&self, name: Name) -> Option<&[u8]> {
        self.all(name).next()
    }

    /// Returns the value of the line with this name, if there is exactly one.
    #[inline(always)]
    pub fn only(&self, name: Name) -> Option<&[u8]> {
        let Store { lines, spans, .. } = self.store.as_deref()?;
        let mut named = spans.iter().filter(|span| span.known == name);
        named.next().filter(|_| named.next().is_none()).map(|span| span.value(lines))
    }

    /// Returns the value of each line with this name.
    pub fn all(&self, name: Name) -> impl DoubleEndedIterator<Item = &[u8]> {
        let spans = if self.has(name) { self.spans() } else { &[] };
        spans.iter().filter(move |span| span.known == name).map(|span| span.value(self.as_lines()))
    }

    /// Like `all`, for a name that is given as text.
    pub fn named(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        self.iter().filter(move |field| field.is(name)).map(|field| field.value)
    }

    /// Returns the members of a comma-separated list, over all its lines.
    pub fn list(&self, name: Name) -> impl DoubleEndedIterator<Item = &[u8]> {
        let members = self.all(name).flat_map(|value| value.split(|&byte| byte == b','));
        members.map(<[u8]>::trim_ascii).filter(|member| !member.is_empty())
    }

    /// Whether a list holds this token, in any letter case.
    pub fn lists(&self, name: Name, token: impl AsRef<[u8]>) -> bool {
        self.has(name) && self.list(name).any(|member| member.eq_ignore_ascii_case(token.as_ref()))
    }

    pub fn iter(&self) -> impl Iterator<Item = Field<'_>> {
        self.spans().iter().map(|span| span.field(self.as_lines()))
    }

    /// Returns the lines whose name `Name` does not list.
    pub fn others(&self) -> impl Iterator<Item = Field<'_>> {
        let lines = self.as_lines();
        self.spans().iter().filter(|span| span.known == Name::Other).map(|span| span.field(lines))
    }

    /// Whether some name has a byte that is not a letter, a digit or a dash.
    pub fn has_odd_name(&self) -> bool {
        let unchecked = self.store.as_ref().map_or(&[][..], |store| &store.spans[store.plain_names..]);
        let from_name = |span: &Span| &self.as_lines()[span.start as usize..];
        let is_odd = |span: &Span| !scan::split(from_name(span), scan::ends_plain_name).1.starts_with(SEPARATOR);
        unchecked.iter().any(|span| span.known == Name::Other && is_odd(span))
    }

    /// Returns all lines, each with its CRLF.
    pub fn as_lines(&self) -> &[u8] {
        self.store.as_ref().map_or(&[], |store| &store.lines)
    }

    #[inline(always)]
    pub fn push(&mut self, name: Name, value: impl AsRef<[u8]>) {
        self.push_with(name, |line| line.extend_from_slice(value.as_ref()));
    }

    /// Adds a field whose value `write` appends to the lines so far.
    #[inline(always)]
    pub fn push_with(&mut self, name: Name, write: impl FnOnce(&mut Vec<u8>)) {
        self.push_line(name, name.as_str().len(), |line| {
            line.extend_from_slice(name.line_start().as_bytes());
            write(line);
        });
    }

    /// Like `push_with`, for a name that `Name` does not list.
    #[inline]
    pub fn push_other_with(&mut self, name: &str, write: impl FnOnce(&mut Vec<u8>)) {
        self.push_line(Name::Other, name.len(), |line| {
            line.extend_from_slice(name.as_bytes());
            line.extend_from_slice(SEPARATOR);
            write(line);
        });
    }

    pub fn push_field(&mut self, field: Field<'_>) {
        self.push_line(field.known, field.name.len(), |line| {
            line.extend_from_slice(field.name);
            line.extend_from_slice(SEPARATOR);
            line.extend_from_slice(field.value);
        });
    }

    /// Adds a field in place of any with its name.
    pub fn set(&mut self, name: Name, value: impl AsRef<[u8]>) {
        self.remove(name);
        self.push(name, value);
    }

    pub fn append(&mut self, other: &Self) {
        let Store { lines, spans, .. } = self.store();
        let offset = lines.len() as u32;
        lines.extend_from_slice(other.as_lines());
        match offset {
            0 => spans.extend_from_slice(other.spans()),
            _ => spans.extend(other.spans().iter().map(|span| span.moved_to(span.start + offset))),
        }
        self.present |= other.present;
    }

    #[inline]
    pub fn remove(&mut self, name: Name) {
        self.remove_all(&[name]);
    }

    /// Removes every line that has one of these names.
    #[inline]
    pub fn remove_all(&mut self, names: &[Name]) {
        if self.has_any(names) {
            self.remove_set(Name::set(names));
        }
    }

    fn remove_set(&mut self, set: u64) {
        self.retain_spans(|span, _| span.known.bit() & set == 0);
    }

    pub fn retain(&mut self, mut keep: impl FnMut(Field<'_>) -> bool) {
        self.retain_spans(|span, lines| keep(span.field(lines)));
    }

    /// Moves each run of kept lines with one copy.
    #[inline]
    fn retain_spans(&mut self, mut keep: impl FnMut(Span, &[u8]) -> bool) {
        if self.store.is_none() {
            return;
        }
        let Store { lines, spans, plain_names } = self.store();
        *plain_names = 0;
        let (mut run_start, mut removed, mut present) = (0, 0, 0);
        spans.retain_mut(|span| {
            if keep(*span, lines) {
                *span = span.moved_to(span.start - removed as u32);
                present |= span.known.bit();
                return true;
            }
            let start = span.start as usize;
            if removed > 0 && run_start < start {
                lines.copy_within(run_start..start, run_start - removed);
            }
            run_start = span.end as usize + LINE_END.len();
            removed += run_start - start;
            false
        });
        if removed > 0 {
            lines.drain(run_start - removed..run_start);
        }
        self.present = present;
    }

    /// Adds a line, all of which but its CRLF `write` appends.
    #[inline(always)]
    fn push_line(&mut self, known: Name, name_length: usize, write: impl FnOnce(&mut Vec<u8>)) {
        let Store { lines, spans, .. } = self.store();
        let start = lines.len() as u32;
        write(lines);
        spans.push(Span { known, start, colon: start + name_length as u32, end: lines.len() as u32 });
        lines.extend_from_slice(LINE_END);
        self.present |= known.bit();
    }

    fn spans(&self) -> &[Span] {
        self.store.as_ref().map_or(&[], |store| &store.spans)
    }

    #[inline(always)]
    fn store(&mut self) -> &mut Store {
        Store::unshared(&mut self.store)
    }
}

/// A clone has no spare capacity, so it suits fields that are kept for long.
impl Clone for Fields {
    fn clone(&self) -> Self {
        Self { store: self.store.as_deref().cloned().map(Rc::new), present: self.present }
    }
}

impl Drop for Fields {
    #[inline]
    fn drop(&mut self) {
        if let Some(store) = self.store.take() {
            store.recycle();
        }
    }
}

impl PartialEq for Fields {
    fn eq(&self, other: &Self) -> bool {
        self.as_lines() == other.as_lines()
    }
}

impl Eq for Fields {}

impl<'a> FromIterator<Field<'a>> for Fields {
    fn from_iter<I: IntoIterator<Item = Field<'a>>>(fields: I) -> Self {
        let mut all = Self::default();
        fields.into_iter().for_each(|field| all.push_field(field));
        all
    }
}
