//! Reads a file that the config names. This blocks, and is for the master alone.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::Path,
};

pub fn bytes(path: &Path, max_mebibytes: u64) -> io::Result<Vec<u8>> {
    // Opening a FIFO would stall the master.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let (mut bytes, limit) = (Vec::new(), max_mebibytes << 20);
    if File::open(path)?.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(io::Error::other(format!("it is larger than {max_mebibytes} MiB")));
    }
    Ok(bytes)
}

/// Reads a text file, and strips its byte order mark. The text need not be valid UTF-8.
pub fn text(path: &Path, max_mebibytes: u64) -> io::Result<Vec<u8>> {
    let bytes = bytes(path, max_mebibytes)?;
    match &bytes[..] {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Err(io::Error::other("it is in UTF-16; save it as UTF-8")),
        [0xef, 0xbb, 0xbf, text @ ..] => Ok(text.into()),
        _ => Ok(bytes),
    }
}
