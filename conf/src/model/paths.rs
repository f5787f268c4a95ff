//! The paths of the server's own files, which no client may be sent.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use glob::{MatchOptions, Pattern};

use crate::source::Origin;

/// The config files and the files that they name, but for error pages.
#[derive(Debug, Clone, Default)]
pub struct PrivatePaths {
    /// Absolute paths. A log or pid file may not exist yet.
    pub files: BTreeSet<PathBuf>,
    /// The patterns of `include`.
    pub includes: IncludePatterns,
}

/// Absolute patterns, which also match the files that only the next reload will read.
#[derive(Debug, Clone, Default)]
pub struct IncludePatterns(pub(crate) Vec<Pattern>);

impl IncludePatterns {
    /// Compares the text of the path, and follows no link.
    pub fn matches(&self, path: &Path) -> bool {
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        self.0.iter().any(|pattern| pattern.matches_path_with(path, options))
    }
}

/// A file that the master opens at load, with the place that names it.
#[derive(Debug, Clone)]
pub struct FileRef {
    /// The absolute path.
    pub path: PathBuf,
    /// Where to point if the file is at fault.
    pub origin: Origin,
}
