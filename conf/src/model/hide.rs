//! `hide`: the names that count as missing under a root.

use glob::{MatchOptions, Pattern};

/// The rules of `hide` in force at one place.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Hide {
    /// Whether the built-in rule holds, for PHP source and its backups.
    pub php_source: bool,
    /// The operator's patterns, each for one name with no slash.
    pub patterns: Vec<Pattern>,
}

impl Hide {
    /// Whether one of the patterns matches `name`. Letter case is ignored, as some file systems ignore it.
    pub fn matches(&self, name: &[u8]) -> bool {
        let options = MatchOptions { case_sensitive: false, ..MatchOptions::new() };
        self.patterns.iter().any(|pattern| pattern.matches_with(&String::from_utf8_lossy(name), options))
    }
}
