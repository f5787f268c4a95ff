//! The text of the config files, kept so that a message can point into it.

use std::{
    fmt,
    sync::{Arc, OnceLock},
};

use crate::secrets::Secrets;

/// The position of a value in the config files. The default means no position: a built-in value, or the command line.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Origin {
    /// The file's number, starting at one.
    pub(crate) file: u32,
    pub(crate) start: u32,
    pub(crate) end: u32,
    /// For a value in a snippet: the `file`, `start` and `end` of the `use` that has brought it into a site or route.
    pub(crate) use_span: [u32; 3],
}

impl Origin {
    /// Returns the same position, as reached through the `use` at `user`.
    pub(crate) fn used_at(self, user: Self) -> Self {
        Self { use_span: [user.file, user.start, user.end], ..self }
    }

    /// Returns the position of the `use`, if the value comes from a snippet.
    pub(crate) fn user(self) -> Option<Self> {
        let [file, start, end] = self.use_span;
        (file != 0).then_some(Self { file, start, end, use_span: [0; 3] })
    }
}

/// The name and text of one config file.
pub(crate) struct SourceFile {
    pub name: String,
    pub text: String,
    /// The offset of each line. It is built for the first message, so a config without errors does not pay for it.
    line_starts: OnceLock<Vec<usize>>,
}

impl SourceFile {
    /// Returns the number, start offset and text of the line that contains `offset`.
    pub fn line_at(&self, offset: usize) -> (usize, usize, &str) {
        let starts = self.line_starts.get_or_init(|| {
            let later = self.text.match_indices('\n').map(|(at, _)| at + 1).filter(|&at| at < self.text.len());
            [0].into_iter().chain(later).collect()
        });
        let number = starts.partition_point(|&start| start <= offset);
        let start = starts[number - 1];
        let end = starts.get(number).copied().unwrap_or(self.text.len());
        (number, start, self.text[start..end].trim_end_matches('\n'))
    }
}

impl fmt::Debug for SourceFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// The files of one config, in the order in which they were read.
#[derive(Debug, Default)]
pub(crate) struct SourceFiles {
    files: Vec<Arc<SourceFile>>,
    /// Every environment variable that the files use.
    pub secrets: Arc<Secrets>,
    /// The variables that a running server masks in its error log.
    pub log_secrets: Secrets,
}

impl SourceFiles {
    /// Adds a file, and returns it with its number for [`Origin`].
    pub fn add(&mut self, name: String, text: String) -> (u32, Arc<SourceFile>) {
        let source = Arc::new(SourceFile { name, text, line_starts: OnceLock::new() });
        self.files.push(source.clone());
        (self.files.len() as u32, source)
    }

    pub fn add_variable(&mut self, name: &str, value: &str, is_address: bool) {
        Arc::make_mut(&mut self.secrets).add(name, value);
        if !is_address {
            self.log_secrets.add(name, value);
        }
    }

    /// Returns the source text at `origin`.
    pub fn written(&self, origin: Origin) -> &str {
        self.get(origin).and_then(|source| source.text.get(origin.start as usize..origin.end as usize)).unwrap_or("")
    }

    pub fn get(&self, origin: Origin) -> Option<&Arc<SourceFile>> {
        self.files.get((origin.file as usize).checked_sub(1)?)
    }

    pub fn locate(&self, origin: Origin) -> Location<'_> {
        let line = |at: Origin| self.get(at).map(|source| (source.name.as_str(), source.line_at(at.start as usize).0));
        Location { own: line(origin), user: origin.user().and_then(line) }
    }
}

/// A position that displays as `file:line`. One in a snippet also names the line that uses it.
#[derive(Debug, Clone, Copy)]
pub struct Location<'a> {
    own: Option<(&'a str, usize)>,
    user: Option<(&'a str, usize)>,
}

impl fmt::Display for Location<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.own, self.user) {
            (Some((file, line)), None) => f.pad(&format!("{file}:{line}")),
            (Some((file, line)), Some((user, at))) => f.pad(&format!("{file}:{line} (used at {user}:{at})")),
            (None, _) => f.pad("the command line"),
        }
    }
}
