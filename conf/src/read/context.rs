//! The state that all value readers share: the base directory, the files' text and the report so far.

use std::{
    cell::{Cell, RefCell},
    path::{self, Path, PathBuf},
};

use crate::{
    model::PrivatePaths,
    report::{Diagnostic, Report, Severity},
    source::{Origin, SourceFiles},
};

/// What is wrong with a value, and how to mend it. The hint may be empty.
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

/// What all readers share.
#[derive(Default)]
pub(crate) struct Context {
    /// Where relative paths start. Absolute.
    pub base: PathBuf,
    pub sources: SourceFiles,
    private_files: RefCell<PrivatePaths>,
    report: RefCell<Report>,
    errors: Cell<usize>,
}

impl Context {
    /// A context whose relative paths start at `base`, or an error if there is no working directory to find it from.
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

    /// Notes a file that no client may be sent. A relative path starts at the working directory.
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

    /// Makes a path absolute. Symbolic links stay, because deploys swap them while we run.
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
