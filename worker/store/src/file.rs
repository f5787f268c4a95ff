//! Reads, verifies and finishes the file of one stored response. Every function here blocks.

use std::{
    fmt,
    fs::File,
    io,
    os::unix::fs::FileExt,
    time::{Duration, SystemTime},
};

use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use crate::format::{self, BodySum, Record};

/// A body up to this length is hashed whenever it is opened. A longer one is sealed instead: it is synced to the disk,
/// and its file gets the record's `received_at` as its modification time. Any later write breaks the seal.
const MAX_UNSEALED: u64 = 16 << 20;
/// How much of a file's end the first read takes. Most tails fit.
const FIRST_READ: u64 = 4 << 10;
const HASH_STEP: u64 = 256 << 10;

/// Why a file cannot be used.
#[derive(Debug)]
pub enum ReadError {
    /// The file is torn, or of another version. It should be deleted.
    Damaged,
    /// A system call has failed.
    Io(io::Error),
}

impl From<io::Error> for ReadError {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::UnexpectedEof { Self::Damaged } else { Self::Io(error) }
    }
}

impl fmt::Display for ReadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Damaged => f.write_str("the file is damaged, or of another version"),
            Self::Io(error) => error.fmt(f),
        }
    }
}

/// Reads the tail of a file of this length. The body is not checked.
pub fn read_tail(file: &File, length: u64) -> Result<(Record, BodySum), ReadError> {
    let last = |count: u64| -> Result<_, ReadError> {
        let mut bytes = vec![0; count as usize];
        file.read_exact_at(&mut bytes, length.checked_sub(count).ok_or(ReadError::Damaged)?)?;
        Ok(bytes)
    };
    let mut end = last(length.min(FIRST_READ))?;
    let tail_length = format::tail_length(&end).ok_or(ReadError::Damaged)?;
    if tail_length > end.len() {
        end = last(tail_length as u64)?;
    }
    let tail = format::decode(&end[end.len() - tail_length..]);
    tail.filter(|(_, body)| body.length == length - tail_length as u64).ok_or(ReadError::Damaged)
}

/// Reads a body into memory, and checks it.
pub fn read_body(file: &File, body: BodySum) -> Result<Vec<u8>, ReadError> {
    let mut bytes = vec![0; body.length as usize];
    file.read_exact_at(&mut bytes, 0)?;
    if xxh3_64(&bytes) == body.hash { Ok(bytes) } else { Err(ReadError::Damaged) }
}

/// Checks a body that stays on the disk.
pub fn verify_body(file: &File, record: &Record, body: BodySum) -> Result<(), ReadError> {
    if is_sealed(file, record, body)? {
        return Ok(());
    }
    let (mut hasher, mut buffer) = (Xxh3Default::new(), vec![0; body.length.min(HASH_STEP) as usize]);
    for offset in (0..body.length).step_by(HASH_STEP as usize) {
        let step = &mut buffer[..(body.length - offset).min(HASH_STEP) as usize];
        file.read_exact_at(step, offset)?;
        hasher.update(step);
    }
    if hasher.digest() == body.hash { Ok(()) } else { Err(ReadError::Damaged) }
}

/// Completes a file whose body has been written.
pub fn finish(file: &File, record: &Record, body: BodySum) -> io::Result<()> {
    file.write_all_at(&format::encode(record, body), body.length)?;
    if body.length > MAX_UNSEALED {
        file.sync_data()?;
        file.set_modified(seal(record))?;
    }
    Ok(())
}

/// Replaces the tail of a file, if that still holds the same response. Returns the file's new length.
///
/// A worker that reads the tail meanwhile finds it damaged, and has a miss.
pub(crate) fn replace_tail(file: &File, record: &Record, body: BodySum) -> Result<Option<u64>, ReadError> {
    let (old, old_body) = read_tail(file, file.metadata()?.len())?;
    if (old_body, old.status, &old.key, &old.selection) != (body, record.status, &record.key, &record.selection) {
        return Ok(None);
    }
    let (was_sealed, tail) = (is_sealed(file, &old, body)?, format::encode(record, body));
    let length = body.length + tail.len() as u64;
    file.write_all_at(&tail, body.length)?;
    file.set_len(length)?;
    if was_sealed {
        file.set_modified(seal(record))?;
    }
    Ok(Some(length))
}

fn is_sealed(file: &File, record: &Record, body: BodySum) -> io::Result<bool> {
    Ok(body.length > MAX_UNSEALED && file.metadata()?.modified()? == seal(record))
}

fn seal(record: &Record) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(record.received_at)
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::name;

    /// Every later release must open this file, or else have a new `VERSION` and treat it as a miss.
    #[test]
    fn the_sample_of_version_1_is_read_and_written_alike() {
        let record = Record {
            status: 200,
            requested_at: 1_767_225_600_000,
            received_at: 1_767_225_600_025,
            url: "example.com/news?page=2".into(),
            key: b"example.com -> app\nhttps://example.com/news?page=2".into(),
            selection: b"accept-language: en\n".into(),
            phrase: Vec::new(),
            tags: vec!["news".into(), "page-2".into()],
            fields: [("Cache-Control", "max-age=60"), ("Vary", "Accept-Language")]
                .map(|(name, value)| (name.into(), value.into()))
                .into(),
        };
        let name = name::primary(&record.url, &record.key).to_string();
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("formats/1").join(name);
        let (file, bytes) = (File::open(&path).unwrap(), std::fs::read(&path).unwrap());
        let (read, body) = read_tail(&file, bytes.len() as u64).unwrap();
        assert_eq!((read, read_body(&file, body).unwrap()), (record.clone(), b"Hello\n".into()));
        assert_eq!(bytes[6..], format::encode(&record, body));
    }

    #[test]
    fn a_long_body_is_trusted_only_while_its_seal_holds() {
        let (file, record) = (tempfile::tempfile().unwrap(), Record { status: 200, ..Record::default() });
        // The hash is wrong, so only the seal can let the body pass.
        let body = BodySum { length: MAX_UNSEALED + 1, hash: 0 };
        finish(&file, &record, body).unwrap();
        let refreshed = Record { received_at: 1000, ..record };
        replace_tail(&file, &refreshed, body).unwrap().unwrap();
        verify_body(&file, &refreshed, body).unwrap();
        file.write_all_at(b"x", 0).unwrap();
        assert!(matches!(verify_body(&file, &refreshed, body), Err(ReadError::Damaged)));
    }
}
