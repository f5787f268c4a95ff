//! The regular expressions of matchers.

use std::{fmt, sync::OnceLock};

use regex::bytes::{Captures, Regex, RegexBuilder};
use regex_syntax::{
    ParserBuilder,
    hir::{Hir, HirKind, Look},
};

/// The memory limit of one compiled pattern.
const MAX_BYTES: usize = 1 << 20;
/// A pattern up to this size compiles fast enough for a worker to do so on its loop.
const SMALL_BYTES: usize = 32 << 10;

/// A validated regex that may be compiled only on first use. A compiled regex takes about 10 kB, which thousands of
/// mostly idle sites would cost in the master, and again for each generation that a worker inherits.
#[derive(Debug)]
pub struct LazyRegex {
    text: Box<str>,
    captures_len: usize,
    compiled: OnceLock<Box<Regex>>,
}

impl LazyRegex {
    /// Validates a pattern. With `defer`, a small pattern is dropped after the check and compiled again on first use.
    pub(crate) fn new(text: &str, defer: bool) -> Result<Self, regex::Error> {
        let small = defer.then(|| compile(text, SMALL_BYTES).ok()).flatten();
        let (captures_len, compiled) = match small {
            Some(regex) => (regex.captures_len(), OnceLock::new()),
            None => compile(text, MAX_BYTES).map(|regex| (regex.captures_len(), Box::new(regex).into()))?,
        };
        Ok(Self { text: text.into(), captures_len, compiled })
    }

    /// Returns the pattern as it is written in the config.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Returns the number of capture groups, counting the whole match as one.
    pub fn captures_len(&self) -> usize {
        self.captures_len
    }

    /// Whether the pattern matches anywhere in `text`.
    #[inline]
    pub fn is_match(&self, text: &[u8]) -> bool {
        self.regex().is_match(text)
    }

    /// Returns the capture groups of the first match in `text`.
    pub fn captures<'a>(&self, text: &'a [u8]) -> Option<Captures<'a>> {
        self.regex().captures(text)
    }

    /// Parses the pattern into its syntax tree.
    pub(crate) fn syntax(&self) -> Option<Hir> {
        ParserBuilder::new().unicode(false).utf8(false).build().parse(&self.text).ok()
    }

    /// Returns the literal text after a leading `^`, such as `/users/` for `^/users/(\d+)`.
    pub(crate) fn literal_start(&self) -> Option<Vec<u8>> {
        let syntax = self.syntax()?;
        let HirKind::Concat(parts) = syntax.kind() else { return None };
        match parts.first_chunk()?.each_ref().map(|part| part.kind()) {
            [HirKind::Look(Look::Start), HirKind::Literal(text)] => Some(text.0.to_vec()),
            _ => None,
        }
    }

    #[inline]
    fn regex(&self) -> &Regex {
        self.compiled.get_or_init(|| compile(&self.text, MAX_BYTES).expect("it was compiled at load").into())
    }
}

impl fmt::Display for LazyRegex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

/// Compiles a pattern. `.` matches any byte, so that `%0A` or `%FF` in a path cannot evade a pattern like
/// `^/admin/.*$`.
fn compile(text: &str, max_bytes: usize) -> Result<Regex, regex::Error> {
    RegexBuilder::new(text).unicode(false).dot_matches_new_line(true).size_limit(max_bytes).build()
}
