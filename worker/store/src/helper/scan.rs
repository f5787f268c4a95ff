//! Builds the index from the files that an earlier helper has left. Workers serve those files meanwhile.

use std::{
    fs::{self, DirEntry, ReadDir},
    io,
    path::Path,
};

use ipc::{Time, cache::FileName};

use super::directory::{Directory, PARTIAL_EXTENSION, STEP};
use crate::{
    index::{Entry, size_on_disk},
    summary::Summary,
};

/// How many names `holds_nothing_else` looks at.
const SAMPLE: usize = 256;

/// The progress of the scan. The names come first, since they are all that a purge needs.
pub enum Scan {
    Listing(ReadDir),
    /// The files from this position of the index on have yet to be read.
    Reading(usize),
    Done,
}

impl Scan {
    pub fn new() -> io::Result<Self> {
        fs::read_dir(".").map(Self::Listing)
    }

    /// Whether the index has the name of every file.
    pub fn has_listed(&self) -> bool {
        !matches!(self, Self::Listing(_))
    }

    pub fn is_done(&self) -> bool {
        matches!(self, Self::Done)
    }

    pub fn step(&mut self, directory: &mut Directory) -> io::Result<()> {
        let deadline = Time::exact() + STEP;
        while Time::exact() < deadline {
            match self {
                Self::Listing(names) => match names.next() {
                    Some(found) => list(&found?.file_name().to_string_lossy(), directory),
                    None => *self = Self::Reading(0),
                },
                Self::Reading(position) if *position < directory.index.end() => {
                    read(*position, directory);
                    *position += 1;
                }
                Self::Reading(_) | Self::Done => {
                    *self = Self::Done;
                    break;
                }
            }
        }
        Ok(())
    }
}

/// Indexes a stored file, or deletes a partial one of an earlier helper. Any other file is left alone.
fn list(text: &str, directory: &mut Directory) {
    if let Some(name) = FileName::parse(text) {
        if directory.index.get(name).is_none() {
            directory.index.insert(Entry { name, summary: Summary::UNKNOWN, size: 0, written_at: Time::ZERO });
        }
    } else if text.ends_with(PARTIAL_EXTENSION) && !directory.owns_partial(text) {
        _ = fs::remove_file(text);
    }
}

fn read(position: usize, directory: &mut Directory) {
    let Some(&entry) = directory.index.at(position).filter(|entry| entry.size == 0) else { return };
    match Directory::read(entry.name) {
        Ok((record, length)) => {
            directory.index.insert(Entry { summary: Summary::of(&record), size: size_on_disk(length), ..entry });
        }
        Err(_) => _ = directory.remove(entry.name),
    }
}

/// Whether a directory seems to be a store, or empty, by the first names in it.
pub fn holds_nothing_else(dir: &Path) -> bool {
    let is_own =
        |name: &str| FileName::parse(name).is_some() || name.ends_with(PARTIAL_EXTENSION) || name == "lost+found";
    let is_own = |found: io::Result<DirEntry>| found.is_ok_and(|found| is_own(&found.file_name().to_string_lossy()));
    fs::read_dir(dir).is_ok_and(|names| names.take(SAMPLE).all(is_own))
}
