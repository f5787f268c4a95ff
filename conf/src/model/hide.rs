//! The `hide` setting: file names that are treated as missing.

use glob::{MatchOptions, Pattern};

/// The effective `hide` rules of a site or route.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Hide {
    /// Whether the built-in rule applies, which hides PHP source and its backup copies.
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
