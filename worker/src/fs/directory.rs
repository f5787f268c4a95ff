//! Reads a directory for a listing.

use std::{
    io,
    ops::Range,
    time::{Duration, Instant},
};

use nix::{
    dir::{Dir, Entry, OwningIter},
    errno::Errno,
    fcntl::{AtFlags, OFlag},
    sys::stat::{FileStat, fstatat},
};

use super::{File, FileKind, FileMeta, PrivateFiles, Root, hide};
use crate::runtime::Lane;

/// How long a directory may keep a disk thread before other jobs get their turn.
const SLICE: Duration = Duration::from_millis(10);
/// A directory with more entries is not listed.
pub const MAX_ITEMS: usize = 500_000;

/// The entries of a directory, subdirectories first.
#[derive(Default)]
pub struct Directory {
    /// All names in one allocation, so that dropping them costs the event loop little.
    names: Vec<u8>,
    pub items: Vec<Item>,
}

/// One entry of a `Directory`.
pub struct Item {
    name: Range<u32>,
    /// The file's length, or `None` for a directory.
    pub length: Option<u64>,
    /// The modification time, in seconds since 1970.
    pub modified: i64,
}

/// The column by which a listing is sorted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SortKey {
    Name,
    Size,
    Modified,
}

/// The sort order of a listing.
#[derive(Debug, Clone, Copy)]
pub struct Order {
    pub key: SortKey,
    pub descending: bool,
}

/// A directory that is being read, a slice at a time.
pub struct DirectoryReader {
    root: Root,
    private: &'static PrivateFiles,
    /// The directory's path under the root, with a final slash.
    path: Vec<u8>,
    /// `None` only during `drop`.
    entries: Option<OwningIter>,
    /// The same directory, since `entries` does not lend its descriptor.
    base: File,
    found: Directory,
}

/// The result of reading for one time slice.
pub enum Progress {
    Partial(Box<DirectoryReader>),
    Done(Directory),
    Missing,
}

impl DirectoryReader {
    /// Opens the directory at `path`, which ends with a slash. Blocks, so it is for the offload pool.
    pub fn open(root: Root, path: Vec<u8>, private: &'static PrivateFiles) -> io::Result<Option<Box<Self>>> {
        let Some(opened) = root.open(&path, OFlag::O_RDONLY | OFlag::O_DIRECTORY)? else { return Ok(None) };
        private.refresh(FileMeta::of(&opened)?.identity.0);
        let base = std::fs::File::from(opened.try_clone()?).into();
        let entries = Some(Dir::from_fd(opened)?.into_iter());
        Ok(Some(Box::new(Self { root, private, path, entries, base, found: Directory::default() })))
    }

    /// Returns the number of entries read so far.
    pub fn count(&self) -> usize {
        self.found.items.len()
    }

    /// Reads for one time slice. Keeps the entries that a request could reach and whose paths pass `is_shown`. Blocks,
    /// so it is for the offload pool.
    pub fn advance(mut self: Box<Self>, order: Order, is_shown: impl Fn(&[u8]) -> bool) -> io::Result<Progress> {
        let (start, mut path) = (Instant::now(), self.path.clone());
        while let Some(entry) = self.entries.as_mut().and_then(Iterator::next).transpose()? {
            let name = entry.file_name().to_bytes();
            path.truncate(self.path.len());
            path.extend_from_slice(name);
            if !matches!(name, b"." | b"..") && is_shown(&path) {
                match self.describe(&entry, &path) {
                    Ok((FileKind::Missing, ..)) => {}
                    Ok((kind, length, modified)) => {
                        self.found.push(name, (kind == FileKind::File).then_some(length), modified)?
                    }
                    Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
                    Err(error) => return Err(error),
                }
            }
            if start.elapsed() > SLICE {
                return Ok(Progress::Partial(self));
            }
        }
        self.found.sort(order);
        Ok(Progress::Done(std::mem::take(&mut self.found)))
    }

    /// Returns an entry's kind, length and date. Only a symbolic link is resolved from the root, which costs several
    /// times as much.
    fn describe(&self, entry: &Entry, path: &[u8]) -> io::Result<(FileKind, u64, i64)> {
        match fstatat(self.base.as_std(), entry.file_name(), AtFlags::AT_SYMLINK_NOFOLLOW) {
            Ok(link) if link.st_mode & libc::S_IFMT == libc::S_IFLNK => {
                let meta = self.root.stat_blocking(path)?;
                let kind = if hide::is_hidden_file(self.root, path, &meta, self.private) {
                    FileKind::Missing
                } else {
                    meta.kind
                };
                Ok((kind, meta.length, meta.modified.0))
            }
            Ok(file) if FileKind::of_mode(file.st_mode) == FileKind::File && self.is_hidden_file(path, &file) => {
                Ok((FileKind::Missing, 0, 0))
            }
            Ok(stat) => Ok((FileKind::of_mode(stat.st_mode), stat.st_size.cast_unsigned(), stat.st_mtime)),
            Err(Errno::ENOENT) => Ok((FileKind::Missing, 0, 0)),
            Err(error) => Err(error.into()),
        }
    }

    /// Like `hide::is_hidden_file` for a file that is no link, but with no system call for an ordinary name.
    fn is_hidden_file(&self, path: &[u8], stat: &FileStat) -> bool {
        let file = self.root.join(path);
        hide::by_name(self.root, &file, stat.st_dev, self.private).is_some()
            || self.private.has_inode(&file, (stat.st_dev, stat.st_ino))
    }
}

impl Drop for DirectoryReader {
    fn drop(&mut self) {
        let entries = self.entries.take();
        Lane::Disk.detach(move || drop(entries));
    }
}

impl Directory {
    pub fn name(&self, item: &Item) -> &[u8] {
        &self.names[item.name.start as usize..item.name.end as usize]
    }

    fn push(&mut self, name: &[u8], length: Option<u64>, modified: i64) -> io::Result<()> {
        if self.items.len() == MAX_ITEMS {
            return Err(io::Error::other(format!("a listing holds {MAX_ITEMS} entries at most")));
        }
        let start = self.names.len() as u32;
        self.names.extend_from_slice(name);
        self.items.push(Item { name: start..start + name.len() as u32, length, modified });
        Ok(())
    }

    fn sort(&mut self, order: Order) {
        let mut items = std::mem::take(&mut self.items);
        items.sort_by_cached_key(|item| {
            let value = match order.key {
                SortKey::Name => 0,
                SortKey::Size => item.length.unwrap_or(0).cast_signed(),
                SortKey::Modified => item.modified,
            };
            (item.length.is_some() != order.descending, value, natural_sort_key(self.name(item)))
        });
        if order.descending {
            items.reverse();
        }
        self.items = items;
    }
}

/// Returns a name's key for natural sorting: letter case only breaks ties, and `v9` comes before `v10`.
fn natural_sort_key(name: &[u8]) -> Vec<u8> {
    let mut key = Vec::with_capacity(2 * name.len() + 8);
    for word in name.chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit()) {
        if word[0].is_ascii_digit() {
            let digits = &word[word.iter().take_while(|&&digit| digit == b'0').count()..];
            key.extend([b'0', digits.len().try_into().unwrap_or(u8::MAX)].iter().chain(digits));
        } else {
            key.push(word[0].to_ascii_lowercase());
        }
    }
    key.push(0);
    key.extend_from_slice(name);
    key
}
