//! The paths of the server's own files, which no client may be sent.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use glob::{MatchOptions, Pattern};

use crate::source::Origin;

/// The config files and the files that they name, except error pages.
#[derive(Debug, Clone, Default)]
pub struct PrivatePaths {
    /// Absolute paths. A log or pid file may not exist yet.
    pub files: BTreeSet<PathBuf>,
    /// The patterns of `include`.
    pub includes: IncludePatterns,
}

/// The glob patterns of `include`, as absolute paths. They also match config files that were added after the load.
#[derive(Debug, Clone, Default)]
pub struct IncludePatterns(pub(crate) Vec<Pattern>);

impl IncludePatterns {
    /// Whether a pattern matches `path`. Symbolic links are not resolved.
    pub fn matches(&self, path: &Path) -> bool {
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        self.0.iter().any(|pattern| pattern.matches_path_with(path, options))
    }
}

/// A file that the master opens at load, with the position of the setting that names it.
#[derive(Debug, Clone)]
pub struct FileRef {
    /// The absolute path.
    pub path: PathBuf,
    /// The position that an error about the file points at.
    pub origin: Origin,
}
