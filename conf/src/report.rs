//! Errors and warnings, and how they are shown.

use std::{fmt, sync::Arc};

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use foldhash::HashSet;

use crate::{
    secrets::Secrets,
    source::{Origin, SourceFile, SourceFiles},
};

/// How many errors, and how many warnings, a report prints before it only counts them.
pub(crate) const MAX_SHOWN: usize = 200;

/// A source line longer than this is not quoted in a message.
const MAX_QUOTED_LINE: usize = 4096;

/// Whether a diagnostic keeps the config from running.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Severity {
    Error,
    Warning,
}

/// One error or warning.
#[derive(Debug, Clone)]
pub struct Diagnostic {
    severity: Severity,
    message: String,
    hint: Option<String>,
    origin: Origin,
    source: Option<Arc<SourceFile>>,
    /// The file of the `use`, if `origin` lies in a snippet.
    user_source: Option<Arc<SourceFile>>,
    secrets: Arc<Secrets>,
}

impl Diagnostic {
    pub(crate) fn new(severity: Severity, sources: &SourceFiles, origin: Origin, message: String) -> Self {
        let message = sources.secrets.mask_with_parts(&message, sources.written(origin));
        let secrets = Arc::clone(&sources.secrets);
        let user_source = origin.user().and_then(|user| sources.get(user)).cloned();
        Self { severity, message, hint: None, origin, source: sources.get(origin).cloned(), user_source, secrets }
    }

    /// Adds a hint on how to fix the problem.
    #[must_use]
    pub fn hint(self, hint: impl Into<String>) -> Self {
        let hint = self.secrets.mask(&hint.into()).into_owned();
        Self { hint: Some(hint).filter(|hint| !hint.is_empty()), ..self }
    }

    /// Whether this is an error, which keeps the config from running.
    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

/// Adds the quoted source line. The renderer gets only that line, so the cost does not grow with the file.
fn quote<'a>(source: &'a SourceFile, origin: Origin, group: Group<'a>) -> Group<'a> {
    let (number, offset, line) = source.line_at(origin.start as usize);
    let within = |at: u32| line.floor_char_boundary((at as usize).saturating_sub(offset));
    let span = within(origin.start)..within(origin.end);
    if line.len() > MAX_QUOTED_LINE {
        let column = line[..span.start].chars().count() + 1;
        return group.element(annotate_snippets::Origin::path(&source.name).line(number).char_column(column));
    }
    let snippet = Snippet::source(line).path(&source.name).line_start(number).fold(false);
    group.element(snippet.annotation(AnnotationKind::Primary.span(span)))
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let level = if self.is_error() { Level::ERROR } else { Level::WARNING };
        let mut group = Group::with_title(level.primary_title(&self.message));
        if let Some(source) = &self.source {
            group = quote(source, self.origin, group);
        }
        let group = group.elements(self.hint.iter().map(|hint| Level::HELP.with_name("hint").message(hint)));
        let user = self.user_source.as_ref().zip(self.origin.user()).map(|(source, origin)| {
            quote(source, origin, Group::with_title(Level::NOTE.secondary_title("the snippet is used here")))
        });
        f.write_str(&Renderer::plain().render(&[group].into_iter().chain(user).collect::<Vec<_>>()))
    }
}

/// The errors and warnings about a config. It displays with no final newline.
#[derive(Debug, Clone, Default)]
pub struct Report(Vec<Diagnostic>);

impl Report {
    /// Whether the report has neither errors nor warnings.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the config must not run.
    pub fn has_errors(&self) -> bool {
        self.0.iter().any(Diagnostic::is_error)
    }

    /// Adds one error or warning.
    pub fn push(&mut self, diagnostic: Diagnostic) {
        self.0.push(diagnostic);
    }

    /// Iterates over the diagnostics in file order. Those without a position come last. A fault in a snippet or in a
    /// site's action comes once, however many tables use it.
    pub fn iter(&self) -> impl Iterator<Item = &Diagnostic> {
        let mut sorted: Vec<_> = self.0.iter().collect();
        sorted.sort_by_key(|each| (each.source.is_none(), each.origin.file, each.origin.start));
        let mut seen = HashSet::default();
        sorted.into_iter().filter(move |each| {
            let mut is_new = |hint| seen.insert((each.origin.file, each.origin.start, &each.message, hint));
            let is_first = is_new(None);
            if each.origin.user().is_some() { is_first } else { is_new(Some(&each.hint)) }
        })
    }
}

impl Extend<Diagnostic> for Report {
    fn extend<I: IntoIterator<Item = Diagnostic>>(&mut self, diagnostics: I) {
        self.0.extend(diagnostics);
    }
}

impl From<Diagnostic> for Report {
    fn from(diagnostic: Diagnostic) -> Self {
        Self(vec![diagnostic])
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut errors, mut warnings, mut gap) = (0, 0, "");
        for diagnostic in self.iter() {
            let count = if diagnostic.is_error() { &mut errors } else { &mut warnings };
            *count += 1;
            if *count <= MAX_SHOWN {
                write!(f, "{gap}{diagnostic}")?;
                gap = "\n\n";
            }
        }
        for (count, what) in [(errors, "errors"), (warnings, "warnings")] {
            if count > MAX_SHOWN {
                write!(f, "\n\nonly the first {MAX_SHOWN} of {count} {what} are shown")?;
            }
        }
        Ok(())
    }
}

impl std::error::Error for Report {}
