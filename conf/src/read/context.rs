//! The state that all value readers share: the base directory, the files' text and the report so far.

use std::{
    cell::{Cell, RefCell},
    path::{self, Path, PathBuf},
};

use crate::{
    model::{PrivatePaths, WatchedFiles},
    report::{Diagnostic, Report, Severity},
    source::{Origin, SourceFiles},
};

/// An invalid value's error message, and a hint on how to fix it. The hint may be empty.
#[derive(Debug)]
pub(crate) struct ValueError {
    pub message: String,
    pub hint: String,
}

impl ValueError {
    pub fn new(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { message: message.into(), hint: hint.into() }
    }
}

/// The state that all value readers share during one load.
#[derive(Default)]
pub(crate) struct Context {
    /// The absolute directory that relative paths are resolved against.
    pub base: PathBuf,
    pub sources: SourceFiles,
    private_files: RefCell<PrivatePaths>,
    pub watched: RefCell<WatchedFiles>,
    report: RefCell<Report>,
    errors: Cell<usize>,
}

impl Context {
    /// Creates a context whose relative paths start at `base`. Fails if `base` is relative and the working directory is
    /// gone.
    pub fn new(base: &Path) -> Result<Self, Report> {
        let mut context = Self::default();
        match path::absolute(Path::new(".").join(base)) {
            Ok(base) => context.base = base,
            Err(error) => {
                context.error(Origin::default(), format!("cannot find the working directory: {error}"), "");
                return Err(context.take_report());
            }
        }
        Ok(context)
    }

    pub fn error(&self, origin: Origin, message: impl Into<String>, hint: impl Into<String>) {
        self.errors.update(|count| count + 1);
        self.push(Severity::Error, origin, ValueError::new(message, hint));
    }

    pub fn warn(&self, origin: Origin, message: impl Into<String>, hint: impl Into<String>) {
        self.push(Severity::Warning, origin, ValueError::new(message, hint));
    }

    fn push(&self, severity: Severity, origin: Origin, error: ValueError) {
        self.report.borrow_mut().push(Diagnostic::new(severity, &self.sources, origin, error.message).hint(error.hint));
    }

    /// Records a file that must never be served. A relative path starts at the working directory.
    pub fn add_private_file(&self, path: &Path) {
        self.private_files.borrow_mut().files.insert(path::absolute(path).unwrap_or_else(|_| path.into()));
    }

    pub fn add_include_pattern(&self, pattern: glob::Pattern) {
        self.private_files.borrow_mut().includes.0.push(pattern);
    }

    pub fn take_private_files(&self) -> PrivatePaths {
        self.private_files.take()
    }

    pub fn error_count(&self) -> usize {
        self.errors.get()
    }

    pub fn take_report(&self) -> Report {
        self.report.take()
    }

    /// Makes a path absolute. Symbolic links are not resolved, because deploys swap them while the server runs.
    pub fn resolve(&self, path: &str) -> Result<PathBuf, ValueError> {
        if path.is_empty() {
            Err(ValueError::new("this path is empty", r#"the config file's own directory is ".""#))
        } else if path.contains('\0') {
            Err(ValueError::new("a path cannot hold a NUL", ""))
        } else if path.starts_with("~/") {
            Err(ValueError::new("`~` is not expanded in paths", "write ${HOME} in its place"))
        } else {
            Ok(self.base.join(path).components().collect())
        }
    }
}
