//! Header and trailer fields.

use std::rc::Rc;

use super::{Name, scan, spares::Spares};

const SEPARATOR: &[u8] = b": ";
const LINE_END: &[u8] = b"\r\n";
/// The initial capacity in bytes and in fields, which most heads fit.
const USUAL_BYTES: usize = 1000;
const USUAL_FIELDS: usize = 24;
/// A store that has grown past this many bytes is not recycled.
const MAX_RECYCLED: usize = 4 * USUAL_BYTES;

thread_local! {
    static SPARE: Spares<Rc<Store>> = const { Spares::new() };
}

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

/// The storage of `Fields`: the lines, and the position of each.
#[derive(Debug, Clone)]
struct Store {
    lines: Vec<u8>,
    spans: Vec<Span>,
    /// How many of the first fields are known to have only letters, digits and dashes in their names.
    plain_names: usize,
}

/// Where a field's line starts, where its name ends, and where its value ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Span {
    known: Name,
    start: u32,
    colon: u32,
    end: u32,
}

impl Span {
    fn field(self, lines: &[u8]) -> Field<'_> {
        Field { known: self.known, name: &lines[self.start as usize..self.colon as usize], value: self.value(lines) }
    }

    fn value(self, lines: &[u8]) -> &[u8] {
        &lines[self.colon as usize + SEPARATOR.len()..self.end as usize]
    }

    fn moved_to(self, start: u32) -> Self {
        Self { start, colon: self.colon - self.start + start, end: self.end - self.start + start, ..self }
    }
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

/// Fills empty `Fields` from lines that are spelled as `Fields` spells them, with one copy for all.
pub struct FieldsBlock<'a> {
    store: &'a mut Store,
    /// The set of the `Name`s so far, and where it goes in the end.
    names: u64,
    present: &'a mut u64,
    /// The length of the lines so far.
    length: usize,
    /// Set by the caller if a name has other marks than dashes.
    pub has_odd_name: bool,
}

impl<'a> FieldsBlock<'a> {
    #[inline(always)]
    pub fn new(fields: &'a mut Fields) -> Self {
        let Fields { store, present } = fields;
        Self { store: Store::unshared(store), names: 0, present, length: 0, has_odd_name: false }
    }

    #[inline(always)]
    pub fn count(&self) -> usize {
        self.store.spans.len()
    }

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

    /// Removes the hop-by-hop fields, and those that `Connection` names. `Host` always stays, since the request was
    /// routed by it.
    #[inline(always)]
    pub fn remove_hop_by_hop(&mut self) {
        if !self.only_keeps_alive() {
            self.remove_connection_options();
        }
        self.remove_all(&Name::HOP_BY_HOP);
    }

    /// Whether `Connection` is absent or just `keep-alive`, as in nearly every head. Its list then needs no parsing.
    #[inline(always)]
    pub fn only_keeps_alive(&self) -> bool {
        !self.has(Name::Connection) || self.only(Name::Connection) == Some(b"keep-alive")
    }

    #[cold]
    fn remove_connection_options(&mut self) {
        let stays = |name: Name| name == Name::Host || name == Name::KeepAlive;
        let options =
            self.list(Name::Connection).filter(|it| !stays(Name::of(it)) && !it.eq_ignore_ascii_case(b"close"));
        let mut named: Vec<_> = options.map(<[u8]>::to_ascii_lowercase).collect();
        if !named.is_empty() {
            named.sort_unstable();
            self.retain(|field| named.binary_search(&field.name.to_ascii_lowercase()).is_err());
        }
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

impl Store {
    /// Returns the store in `slot`, after replacing one that is absent or shared.
    #[inline(always)]
    fn unshared(slot: &mut Option<Rc<Self>>) -> &mut Self {
        if slot.as_mut().and_then(Rc::get_mut).is_none() {
            *slot = Some(Self::take(slot.take()));
        }
        slot.as_mut().and_then(Rc::get_mut).expect("a store from `take` is not shared")
    }

    /// Returns a store of its own, with the contents of `shared`.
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

    #[inline(never)]
    fn recycle(mut self: Rc<Self>) {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn removing_hop_by_hop_fields_keeps_the_rest_in_order() {
        let lines = [("connection", "X-Hop, host"), ("Host", "a"), ("x-hop", "1"), ("B", "2"), ("TE", "x"), ("B", "3")];
        let mut fields: Fields =
            lines.iter().map(|(name, value)| Field::new(name.as_bytes(), value.as_bytes())).collect();
        fields.remove_hop_by_hop();
        assert_eq!(fields.as_lines(), b"Host: a\r\nB: 2\r\nB: 3\r\n");
        assert_eq!(fields.named("b").collect::<Vec<_>>(), [b"2", b"3"]);
        assert!(fields.has(Name::Host) && !fields.has(Name::Connection));
    }

    #[test]
    fn removing_any_choice_of_lines_leaves_what_the_others_alone_would_make() {
        let lines = [("Host", "a"), ("X", ""), ("Vary", "bcd"), ("Long-Name", "e"), ("Host", "fg"), ("Y", "h")];
        let all = || lines.iter().map(|(name, value)| Field::new(name.as_bytes(), value.as_bytes()));
        for choice in 0..1 << lines.len() {
            let chooser = || {
                let mut bits = (0..).map(move |index| choice >> index & 1 == 1);
                move || bits.next().unwrap()
            };
            let (mut fields, mut keep, mut pick) = (all().collect::<Fields>(), chooser(), chooser());
            fields.retain(|_| keep());
            let wanted: Fields = all().filter(|_| pick()).collect();
            assert_eq!((&fields, fields.spans(), fields.present), (&wanted, wanted.spans(), wanted.present));
        }
    }
}
