//! An entry of the file cache, and the key that it is stored under.

use std::{
    borrow::Cow,
    cell::{Cell, OnceCell},
    rc::Rc,
};

use super::{
    budget::Budget,
    encoded,
    head::{self, Heads},
    tail,
};
use crate::{
    fs::{Content, FileVersion, Root},
    message::{coding::Coding, conditional::Validators},
    runtime::{CountGuard, Time, now},
};

/// The key of an entry: a path under a root, in one form.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Key<P> {
    pub root: Root,
    pub path: P,
    pub form: Form,
}

pub(super) type OwnedKey = Key<Box<[u8]>>;

/// Which representation of a file a cache entry holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Form {
    Plain,
    /// A precompressed sibling of the file.
    Sibling(Coding),
    /// The file as the cache has compressed it.
    Compressed(Coding),
}

impl<P: AsRef<[u8]>> Key<P> {
    pub fn borrowed(&self) -> Key<&[u8]> {
        Key { root: self.root, path: self.path.as_ref(), form: self.form }
    }

    pub fn owned(&self) -> OwnedKey {
        Key { root: self.root, path: self.path.as_ref().into(), form: self.form }
    }

    pub fn file_path(&self) -> Cow<'_, [u8]> {
        match self.form {
            Form::Sibling(coding) => [self.path.as_ref(), coding.suffix().as_bytes()].concat().into(),
            Form::Plain | Form::Compressed(_) => self.path.as_ref().into(),
        }
    }
}

/// One representation of a file under one root.
#[derive(Debug)]
pub struct Entry {
    pub version: FileVersion,
    pub coding: Option<Coding>,
    pub validators: Validators,
    pub(super) heads: Heads,
    /// When the entry must next be revalidated against its path.
    pub(super) due: Cell<Time>,
    /// When `check_every` has passed since the last check.
    pub(super) expires: Cell<Time>,
    /// When the bytes were last read from the file. `NEVER` while they are being read again.
    pub(super) read_at: Cell<Time>,
    /// Until this time each request revalidates the entry, since the file was overwritten in place and may be half
    /// written.
    pub(super) recently_written_until: Time,
    /// Limits how many responses with this entry get a copied tail.
    pub(super) tails: Budget,
    pub(super) siblings: Cell<Option<encoded::Siblings>>,
    /// Counts bytes that the cache has compressed towards `Cache::compressed_alive`.
    pub(super) charge: OnceCell<CountGuard<'static>>,
}

impl Entry {
    pub(super) fn new(version: FileVersion, form: Form, recently_written_until: Time) -> Rc<Self> {
        let coding = match form {
            Form::Plain => None,
            Form::Sibling(coding) | Form::Compressed(coding) => Some(coding),
        };
        Rc::new(Self {
            validators: head::validators(&version, form),
            version,
            coding,
            heads: Heads::default(),
            due: Cell::default(),
            expires: Cell::default(),
            read_at: Cell::new(now()),
            recently_written_until,
            tails: Budget::new(tail::FILE_BURST),
            siblings: Cell::new(None),
            charge: OnceCell::new(),
        })
    }

    /// Whether the content still matches the validators. Bytes in memory always do, but an open file can change.
    pub(super) fn is_intact(&self) -> bool {
        match &self.version.content {
            Content::InMemory(_) => true,
            Content::Open(extent) => extent.file.is_unchanged(),
        }
    }
}
