//! `root` and `try_files`: where a route looks for files.

use std::{
    ffi::{OsStr, OsString},
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use smallvec::{SmallVec, smallvec};

use super::{GuardedDirs, Placeholder, Template, TemplatePart};

/// The directories of a route, and the names that it tries in them.
#[derive(Debug)]
pub struct DocumentRoot {
    /// The directories, in the order in which they are searched. There is at least one.
    pub dirs: SmallVec<[RootDir; 1]>,
    /// The candidates of `try_files`. Without any, the request's path is the only candidate.
    pub try_files: Vec<Template>,
    /// Present if a client could steer this route into a directory that another site guards.
    pub guarded_dirs: Option<Arc<GuardedDirs>>,
}

impl DocumentRoot {
    /// Returns the directory if a request needs no search: there is one directory, and one candidate.
    #[inline]
    pub fn single(&self) -> Option<&Path> {
        match &self.dirs[..] {
            [RootDir::Fixed(dir)] if self.try_files.is_empty() && self.guarded_dirs.is_none() => Some(dir),
            _ => None,
        }
    }

    /// Iterates over the [selectors](Template::selectors) of all candidates.
    pub fn selectors(&self) -> impl Iterator<Item = &Placeholder> {
        self.try_files.iter().flat_map(Template::selectors)
    }

    /// Whether a candidate of `try_files` may be the same file for every path.
    pub fn has_stand_in(&self) -> bool {
        self.try_files.iter().any(|candidate| !candidate.parts.contains(&TemplatePart::Request(Placeholder::Path)))
    }
}

impl Template {
    /// Iterates over the placeholders by which a client names a file other than through its path.
    pub fn selectors(&self) -> impl Iterator<Item = &Placeholder> {
        self.parts.iter().filter_map(|part| match part {
            TemplatePart::Request(Placeholder::Path | Placeholder::Capture(_)) => None,
            TemplatePart::Request(other) => Some(other),
            _ => None,
        })
    }
}

impl From<Arc<Path>> for DocumentRoot {
    fn from(dir: Arc<Path>) -> Self {
        Self { dirs: smallvec![RootDir::Fixed(dir)], try_files: Vec::new(), guarded_dirs: None }
    }
}

/// One entry of `root`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum RootDir {
    /// The same directory for every request.
    Fixed(Arc<Path>),
    /// A path with `{host}` in it.
    PerHost(Arc<HostDir>),
}

impl RootDir {
    /// Returns the deepest directory that does not depend on the request.
    pub fn base(&self) -> &Path {
        match self {
            Self::Fixed(dir) => dir,
            Self::PerHost(dir) => dir.base(),
        }
    }
}

/// An absolute path with `{host}` in one of its names.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct HostDir {
    /// The bytes before the placeholder.
    pub(crate) before: Vec<u8>,
    /// The bytes after it, with no final slash and no dot segment.
    pub(crate) after: Vec<u8>,
}

impl HostDir {
    /// The placeholder, as the config spells it.
    pub const PLACEHOLDER: &str = "{host}";

    /// Returns the directory that holds the directories of all hosts.
    pub fn base(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.before[..(self.name_start() - 1).max(1)]))
    }

    /// Returns the directory of `host`, or `None` unless that is a plain name that is not hidden and cannot climb.
    pub fn of(&self, host: &str) -> Option<PathBuf> {
        let is_label = |label: &str| {
            !label.is_empty() && label.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_'))
        };
        (host.len() <= 253 && host.split('.').all(is_label))
            .then(|| OsString::from_vec(self.with(host.as_bytes())).into())
    }

    /// Returns the path with `text` in place of the placeholder, whatever that text is.
    pub(crate) fn with(&self, text: &[u8]) -> Vec<u8> {
        [&self.before, text, &self.after].concat()
    }

    /// Returns the text that `path` has in place of the placeholder. What follows that name is not compared.
    pub(crate) fn host_in<'a>(&self, path: &'a [u8]) -> Option<&'a [u8]> {
        let first_name = |path: &[u8]| path.iter().position(|&byte| byte == b'/').unwrap_or(path.len());
        let rest = path.strip_prefix(&self.before[..])?;
        rest[..first_name(rest)].strip_suffix(&self.after[..first_name(&self.after)]).filter(|host| !host.is_empty())
    }

    /// Returns the same path with the links in its base resolved.
    pub(crate) fn real(&self) -> Self {
        let before = [&real_path(self.base()), &self.before[self.name_start() - 1..]].concat();
        Self { before, after: self.after.clone() }
    }

    /// Returns the offset of the name that holds the placeholder.
    pub(crate) fn name_start(&self) -> usize {
        self.before.iter().rposition(|&byte| byte == b'/').expect("the path is absolute") + 1
    }
}

/// Returns a directory's path with its links resolved, if it exists, and with no final slash.
pub(crate) fn real_path(dir: &Path) -> Vec<u8> {
    let path = dir.canonicalize().unwrap_or_else(|_| dir.into());
    let path = path.as_os_str().as_bytes();
    path.strip_suffix(b"/").unwrap_or(path).into()
}

/// Whether `path` is `dir` or lies under it. `dir` has no final slash.
pub(crate) fn lies_in(path: &[u8], dir: &[u8]) -> bool {
    matches!(path.strip_prefix(dir), Some([] | [b'/', ..]))
}
