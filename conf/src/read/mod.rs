//! Reading single values. A reader that gives `None` has reported why, so loading goes on and finds every fault.

mod address;
mod fields;
mod node;
mod syntax;
mod template;
mod units;

use std::{
    cell::{Cell, RefCell},
    path::{self, Path, PathBuf},
};

pub(crate) use address::{Endpoint, Scheme};
pub(crate) use fields::Fields;
pub(crate) use node::Node;
pub(crate) use syntax::{INVISIBLE, encode_url, is_token};
pub(crate) use template::Place;
pub(crate) use units::MAX_DURATION;
pub use units::size_text;

use crate::{Diagnostic, Origin, PrivatePaths, Report, document::Value, report::Severity, source::Sources};

/// What is wrong with a value, and how to mend it. The hint may be empty.
#[derive(Debug)]
pub(crate) struct Fault {
    pub message: String,
    pub hint: String,
}

impl Fault {
    pub fn new(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { message: message.into(), hint: hint.into() }
    }
}

/// What all readers share.
#[derive(Default)]
pub(crate) struct Context {
    /// Where relative paths start. Absolute.
    pub base: PathBuf,
    pub sources: Sources,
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

    pub fn node<'a>(&'a self, key: &'a str, value: &'a Value) -> Node<'a> {
        Node { context: self, key, key_origin: value.origin, origin: value.origin, data: &value.data }
    }

    pub fn error(&self, origin: Origin, message: impl Into<String>, hint: impl Into<String>) {
        self.errors.update(|count| count + 1);
        self.push(Severity::Error, origin, Fault::new(message, hint));
    }

    pub fn warn(&self, origin: Origin, message: impl Into<String>, hint: impl Into<String>) {
        self.push(Severity::Warning, origin, Fault::new(message, hint));
    }

    fn push(&self, severity: Severity, origin: Origin, fault: Fault) {
        self.report.borrow_mut().push(Diagnostic::new(severity, &self.sources, origin, fault.message).hint(fault.hint));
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
}
