//! The messages about files that the master watches for the workers.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// A file that the master watches. A path that is used in two ways counts as two files.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct WatchedFile {
    /// What the config uses the file for.
    pub kind: FileKind,
    /// The absolute path.
    pub path: PathBuf,
}

/// The setting that names a watched file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileKind {
    /// `basic_auth.file`.
    Passwords,
    /// An entry of `allow`.
    Allow,
    /// An entry of `deny`.
    Deny,
    /// The matcher `exists`. Such a file has no text.
    Flag,
}

/// How much of a watched file the master could read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileState {
    /// The file is missing or unreadable.
    Missing,
    /// Another process is still writing the file. The text holds the lines that are complete.
    Partial,
    /// The text is all of the file.
    Whole,
}

/// A new version of a watched file.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FileChange {
    /// The file that has changed.
    pub file: WatchedFile,
    /// How much of the file the text is.
    pub state: FileState,
    /// The length of the text. Unless it is zero, the text is in the descriptor that comes with the message.
    pub length: usize,
}
