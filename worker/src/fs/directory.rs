//! Reads a directory for a listing.

use std::{io, ops::Range};

use nix::{dir::Dir, fcntl::OFlag};

use super::{Kind, Root};

/// A directory with more entries is not listed.
pub const MAX_ITEMS: usize = 500_000;

/// The files and directories in one, directories first.
#[derive(Default)]
pub struct Directory {
    /// In one allocation, so that dropping them is no work for the loop.
    names: Vec<u8>,
    pub items: Vec<Item>,
}

pub struct Item {
    name: Range<u32>,
    /// `None` for a directory.
    pub length: Option<u64>,
    /// In seconds since 1970.
    pub modified: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SortKey {
    Name,
    Size,
    Modified,
}

#[derive(Debug, Clone, Copy)]
pub struct Order {
    pub key: SortKey,
    pub descending: bool,
}

impl Directory {
    /// Holds the names that `is_shown` lets through and that a request could reach. `path` ends with a slash. For the pool.
    pub fn read(root: Root, path: &[u8], order: Order, is_shown: impl Fn(&[u8]) -> bool) -> io::Result<Option<Self>> {
        let Some(opened) = root.open(path, OFlag::O_RDONLY | OFlag::O_DIRECTORY)? else { return Ok(None) };
        let mut directory = Self::default();
        for entry in Dir::from_fd(opened)? {
            let entry = entry?;
            let name = entry.file_name().to_bytes();
            let path = [path, name].concat();
            if matches!(name, b"." | b"..") || !is_shown(&path) {
                continue;
            }
            let stamp = match root.stamp(&path) {
                Ok(stamp) if stamp.kind != Kind::Missing => stamp,
                Err(error) if error.kind() != io::ErrorKind::PermissionDenied => return Err(error),
                _ => continue,
            };
            if directory.items.len() == MAX_ITEMS {
                return Err(io::Error::other(format!("a listing holds {MAX_ITEMS} entries at most")));
            }
            let start = directory.names.len() as u32;
            directory.names.extend_from_slice(name);
            let length = (stamp.kind == Kind::File).then_some(stamp.length);
            directory.items.push(Item { name: start..start + name.len() as u32, length, modified: stamp.modified.0 });
        }
        directory.sort(order);
        Ok(Some(directory))
    }

    pub fn name(&self, item: &Item) -> &[u8] {
        &self.names[item.name.start as usize..item.name.end as usize]
    }

    fn sort(&mut self, order: Order) {
        let mut items = std::mem::take(&mut self.items);
        items.sort_by_cached_key(|item| {
            let value = match order.key {
                SortKey::Name => 0,
                SortKey::Size => item.length.unwrap_or(0).cast_signed(),
                SortKey::Modified => item.modified,
            };
            (item.length.is_some() != order.descending, value, collation(self.name(item)))
        });
        if order.descending {
            items.reverse();
        }
        self.items = items;
    }
}

/// What a name sorts by, so that letter case only breaks ties and `v9` comes before `v10`.
fn collation(name: &[u8]) -> Vec<u8> {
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
