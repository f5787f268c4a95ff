//! Conditions on a request as the client sent it, and what follows from a set of them.

mod clauses;
mod facts;

use ipnet::IpNet;

pub use self::facts::Facts;
use crate::{
    pattern::{Pattern, Term},
    value::Value,
};

/// A text of the request that a route can match.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Subject {
    Path,
    Method,
    Query,
    /// A query parameter. Like a header, it matches no pattern if it is absent.
    Parameter(String),
    Header(String),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Test {
    Text(Subject, Pattern),
    Client(Vec<IpNet>),
    /// A file with a fixed path exists.
    Exists(String),
    /// A file whose name depends on the request exists. No matcher can say this, but a route with `try_next` can if it
    /// serves that file.
    RequestedFile {
        name: Value,
        kind: FileKind,
    },
}

/// What `-f`, `-d` and `-e` test for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum FileKind {
    File,
    Directory,
    Any,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Condition {
    pub test: Test,
    pub holds: bool,
}

impl Condition {
    pub fn new(test: Test) -> Self {
        Self { test, holds: true }
    }

    pub fn text(subject: Subject, pattern: Pattern) -> Self {
        Self::new(Test::Text(subject, pattern))
    }

    pub fn path(pattern: Pattern) -> Self {
        Self::text(Subject::Path, pattern)
    }

    /// Returns the condition itself, or its negation if `holds` is false.
    pub fn is(&self, holds: bool) -> Self {
        Self { test: self.test.clone(), holds: self.holds == holds }
    }

    /// Returns the pattern, if this is a condition on `subject`.
    pub fn pattern_for(&self, subject: &Subject) -> Option<&Pattern> {
        match &self.test {
            Test::Text(own, pattern) if own == subject => Some(pattern),
            _ => None,
        }
    }

    fn plainly_excludes(&self, other: &Self) -> bool {
        let (Test::Text(subject, own), true) = (&self.test, self.holds && other.holds) else { return false };
        other.pattern_for(subject).is_some_and(|pattern| own.plainly_excludes(pattern))
    }

    fn term(&self, subject: &Subject) -> Option<Term<'_>> {
        Some(Term::new(self.pattern_for(subject)?, self.holds))
    }
}
