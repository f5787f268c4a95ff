//! The static table (RFC 7541 appendix A) and the dynamic table (section 2.3.2).

use std::collections::VecDeque;

use super::{FIELD_OVERHEAD, TABLE_SIZE};

/// The names and values of indices 1 to 61.
pub const STATIC: [(&str, &str); 61] = [
    (":authority", ""),
    (":method", "GET"),
    (":method", "POST"),
    (":path", "/"),
    (":path", "/index.html"),
    (":scheme", "http"),
    (":scheme", "https"),
    (":status", "200"),
    (":status", "204"),
    (":status", "206"),
    (":status", "304"),
    (":status", "400"),
    (":status", "404"),
    (":status", "500"),
    ("accept-charset", ""),
    ("accept-encoding", "gzip, deflate"),
    ("accept-language", ""),
    ("accept-ranges", ""),
    ("accept", ""),
    ("access-control-allow-origin", ""),
    ("age", ""),
    ("allow", ""),
    ("authorization", ""),
    ("cache-control", ""),
    ("content-disposition", ""),
    ("content-encoding", ""),
    ("content-language", ""),
    ("content-length", ""),
    ("content-location", ""),
    ("content-range", ""),
    ("content-type", ""),
    ("cookie", ""),
    ("date", ""),
    ("etag", ""),
    ("expect", ""),
    ("expires", ""),
    ("from", ""),
    ("host", ""),
    ("if-match", ""),
    ("if-modified-since", ""),
    ("if-none-match", ""),
    ("if-range", ""),
    ("if-unmodified-since", ""),
    ("last-modified", ""),
    ("link", ""),
    ("location", ""),
    ("max-forwards", ""),
    ("proxy-authenticate", ""),
    ("proxy-authorization", ""),
    ("range", ""),
    ("referer", ""),
    ("refresh", ""),
    ("retry-after", ""),
    ("server", ""),
    ("set-cookie", ""),
    ("strict-transport-security", ""),
    ("transfer-encoding", ""),
    ("user-agent", ""),
    ("vary", ""),
    ("via", ""),
    ("www-authenticate", ""),
];

/// The index of the newest dynamic entry.
pub const FIRST_DYNAMIC: usize = STATIC.len() + 1;

/// A field in a table. `T` caches what the encoder or decoder has computed about the field.
pub struct Entry<T> {
    /// The name, and then the value.
    text: Box<[u8]>,
    name_len: u32,
    pub meta: T,
}

impl<T> Entry<T> {
    /// Creates an entry, with the name in lower case if `folds_case`.
    pub fn new(name: &[u8], value: &[u8], meta: T, folds_case: bool) -> Self {
        let mut text = [name, value].concat().into_boxed_slice();
        if folds_case {
            text[..name.len()].make_ascii_lowercase();
        }
        Self { text, name_len: name.len() as u32, meta }
    }

    pub fn name_and_value(&self) -> (&[u8], &[u8]) {
        self.text.split_at(self.name_len as usize)
    }

    fn size(&self) -> usize {
        self.text.len() + FIELD_OVERHEAD
    }
}

/// An HPACK dynamic table, newest entry first.
pub struct DynamicTable<T> {
    entries: VecDeque<Entry<T>>,
    size: usize,
    max_size: usize,
}

impl<T> Default for DynamicTable<T> {
    fn default() -> Self {
        Self { entries: VecDeque::new(), size: 0, max_size: TABLE_SIZE }
    }
}

impl<T> DynamicTable<T> {
    pub fn entries(&self) -> &VecDeque<Entry<T>> {
        &self.entries
    }

    pub fn max_size(&self) -> usize {
        self.max_size
    }

    pub fn set_max_size(&mut self, max_size: usize) {
        self.max_size = max_size;
        self.evict_to(max_size);
    }

    /// Adds an entry. An entry that is larger than the whole table empties the table instead (section 4.4).
    pub fn insert(&mut self, entry: Entry<T>) {
        self.evict_to(self.max_size.saturating_sub(entry.size()));
        if entry.size() <= self.max_size {
            self.size += entry.size();
            self.entries.push_front(entry);
        }
    }

    pub fn evict_oldest(&mut self) {
        self.size -= self.entries.pop_back().map_or(0, |entry| entry.size());
    }

    fn evict_to(&mut self, size: usize) {
        while self.size > size {
            self.evict_oldest();
        }
    }
}
