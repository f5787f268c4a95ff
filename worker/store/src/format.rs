//! The format of a stored response, which docs/cache-format.md describes. This module does no I/O.
//!
//! A file is the body followed by a *tail*: a record and a footer. The body comes first so that it can be written as
//! it arrives, and so that a 304 replaces the tail alone.

use xxhash_rust::xxh3::xxh3_64;

/// The version that this release writes, and the only one that it reads.
pub const VERSION: u32 = 1;
/// The length of the footer.
pub const FOOTER: usize = 40;
/// The length of the longest tail. A response that needs more is not stored.
pub const MAX_TAIL: usize = 256 << 10;
const MAGIC: &[u8; 8] = b"TURNPIKE";

/// All that is stored of a response, apart from its body.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Record {
    /// The status code, from 200 to 999.
    pub status: u16,
    /// When the request was sent to the app, in milliseconds since 1970.
    pub requested_at: u64,
    /// When the response's head arrived.
    pub received_at: u64,
    /// The URL that purges match: host, path and query, with no scheme.
    pub url: String,
    /// The cache key.
    pub key: Vec<u8>,
    /// The request's values for the fields that `Vary` names.
    pub selection: Vec<u8>,
    /// The reason phrase. It is empty for the standard one.
    pub phrase: Vec<u8>,
    /// The tags that purges match.
    pub tags: Vec<String>,
    /// The names and values of the header fields.
    pub fields: Vec<(Vec<u8>, Vec<u8>)>,
}

/// The length and checksum of a body.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct BodySum {
    /// The length in bytes.
    pub length: u64,
    /// The 64-bit XXH3 hash.
    pub hash: u64,
}

/// Returns the tail that follows a body.
pub fn encode(record: &Record, body: BodySum) -> Vec<u8> {
    fn put(tail: &mut Vec<u8>, bytes: &[u8]) {
        tail.extend((bytes.len() as u32).to_le_bytes());
        tail.extend(bytes);
    }
    let mut tail = Vec::with_capacity(1024);
    tail.extend(record.status.to_le_bytes());
    tail.extend(record.requested_at.to_le_bytes());
    tail.extend(record.received_at.to_le_bytes());
    for bytes in [record.url.as_bytes(), &record.key, &record.selection, &record.phrase] {
        put(&mut tail, bytes);
    }
    tail.extend((record.tags.len() as u32).to_le_bytes());
    record.tags.iter().for_each(|tag| put(&mut tail, tag.as_bytes()));
    tail.extend((record.fields.len() as u32).to_le_bytes());
    for (name, value) in &record.fields {
        put(&mut tail, name);
        put(&mut tail, value);
    }

    let record_length = tail.len() as u32;
    tail.extend(body.length.to_le_bytes());
    tail.extend(body.hash.to_le_bytes());
    tail.extend(record_length.to_le_bytes());
    tail.extend(xxh3_64(&tail).to_le_bytes());
    tail.extend(VERSION.to_le_bytes());
    tail.extend(MAGIC);
    tail
}

/// Returns the length of the tail with which `end`, the last bytes of a file, ends. Returns `None` for a file of
/// another kind or version.
pub fn tail_length(end: &[u8]) -> Option<usize> {
    let mut footer = Reader(end.last_chunk::<FOOTER>()?);
    footer.array::<16>()?;
    let length = FOOTER.checked_add(footer.u32()? as usize)?;
    footer.array::<8>()?;
    (footer.u32()? == VERSION && footer.0 == MAGIC && length <= MAX_TAIL).then_some(length)
}

/// Decodes a whole tail. Returns `None` if it is damaged, or holds a head that would not be safe to send.
pub fn decode(tail: &[u8]) -> Option<(Record, BodySum)> {
    tail_length(tail).filter(|&length| length == tail.len())?;
    let (summed, rest) = tail.split_at(tail.len() - 20);
    if Reader(rest).u64()? != xxh3_64(summed) {
        return None;
    }
    let (record, footer) = tail.split_at(tail.len() - FOOTER);
    let (mut input, mut footer) = (Reader(record), Reader(footer));
    let record = Record {
        status: u16::from_le_bytes(input.array()?),
        requested_at: input.u64()?,
        received_at: input.u64()?,
        url: input.text()?,
        key: input.bytes()?,
        selection: input.bytes()?,
        phrase: input.bytes()?,
        tags: input.list(Reader::text)?,
        fields: input.list(|input| Some((input.bytes()?, input.bytes()?)))?,
    };
    let body = BodySum { length: footer.u64()?, hash: footer.u64()? };
    (input.0.is_empty() && record.is_sendable()).then_some((record, body))
}

impl Record {
    /// Whether the status is a final one, and no name or value can break out of its line.
    fn is_sendable(&self) -> bool {
        let is_line = |text: &[u8]| !text.iter().any(|byte| matches!(byte, b'\r' | b'\n' | 0));
        let is_name = |name: &[u8]| !name.is_empty() && name.iter().all(|&it| it.is_ascii_graphic() && it != b':');
        (200..=999).contains(&self.status)
            && is_line(&self.phrase)
            && self.fields.iter().all(|(name, value)| is_name(name) && is_line(value))
    }
}

/// Takes values from the front of a slice. Each method returns `None` if the slice is too short.
struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    fn bytes(&mut self) -> Option<Vec<u8>> {
        let length = self.u32()? as usize;
        self.0.split_off(..length).map(Vec::from)
    }

    fn text(&mut self) -> Option<String> {
        String::from_utf8(self.bytes()?).ok()
    }

    fn list<T>(&mut self, item: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.u32()?).map(|_| item(self)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record() -> Record {
        let fields = vec![(b"ETag".into(), b"\"1\"".into())];
        Record { status: 200, url: "a.test/".into(), tags: vec!["news".into()], fields, ..Record::default() }
    }

    #[test]
    fn a_tail_with_any_bit_flipped_or_any_part_missing_is_refused() {
        let body = BodySum { length: 5, hash: 7 };
        let tail = encode(&record(), body);
        assert_eq!(decode(&tail), Some((record(), body)));
        for bit in 0..tail.len() * 8 {
            let mut damaged = tail.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(decode(&damaged), None, "bit {bit}");
        }
        assert!((1..tail.len()).all(|cut| decode(&tail[..cut]).is_none() && decode(&tail[cut..]).is_none()));
    }

    #[test]
    fn a_field_that_would_split_the_head_is_refused() {
        let record = Record { fields: vec![(b"A".into(), b"1\r\nSet-Cookie: a".into())], ..record() };
        assert_eq!(decode(&encode(&record, BodySum::default())), None);
    }
}
