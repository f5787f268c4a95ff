//! Conditions on a request as the client sent it, and what follows from a set of them.

use std::{iter, rc::Rc};

use ipnet::IpNet;

use crate::{
    pattern::{Clause, Pattern, Term, Witness, witness},
    value::Value,
};

/// How many of the newest facts are tried for a quick answer. A location's own pattern is among them.
const NEWEST: usize = 4;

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

/// What is known about the requests that have come some way through the config. Clones share their older facts.
#[derive(Clone)]
pub struct Facts(Rc<Fact>);

struct Fact {
    /// At least one of these conditions holds.
    any_of: Vec<Condition>,
    older: Option<Facts>,
}

/// Frees the chain in a loop. It has a link for each location and `map` entry, which is too many to recurse on.
impl Drop for Fact {
    fn drop(&mut self) {
        let mut older = self.older.take();
        while let Some(mut fact) = older.and_then(|facts| Rc::into_inner(facts.0)) {
            older = fact.older.take();
        }
    }
}

impl Facts {
    /// Returns what holds for every request: its path is normalized.
    pub fn new() -> Self {
        let absolute = Self(Rc::new(Fact { any_of: vec![Condition::path(Pattern::prefix("/"))], older: None }));
        absolute.without(&[Condition::path(Pattern::builtin(r"//|/\.\.?(/|$)"))])
    }

    /// Adds that all these conditions hold.
    pub fn with(&self, conditions: &[Condition]) -> Self {
        conditions.iter().fold(self.clone(), |facts, condition| facts.push(vec![condition.clone()]))
    }

    /// Adds that these conditions do not all hold.
    pub fn without(&self, conditions: &[Condition]) -> Self {
        self.push(conditions.iter().map(|condition| condition.is(false)).collect())
    }

    /// Whether some request may meet all these conditions. Returns true if in doubt.
    pub fn allows(&self, conditions: &[Condition]) -> bool {
        let is_excluded = |condition: &Condition| {
            self.iter().take(NEWEST).any(|any_of| matches!(any_of, [known] if known.plainly_excludes(condition)))
        };
        if conditions.iter().any(is_excluded) {
            return false;
        }
        let facts = self.with(conditions);
        let subject_of = |condition: &Condition| match &condition.test {
            Test::Text(subject, _) => Some(subject.clone()),
            _ => None,
        };
        conditions.iter().enumerate().all(|(index, condition)| match subject_of(condition) {
            Some(subject) if conditions[..index].iter().any(|earlier| earlier.pattern_for(&subject).is_some()) => true,
            Some(subject) => witness(&facts.clauses(&subject)) != Witness::None,
            None => facts.iter().all(|any_of| *any_of != [condition.is(false)]),
        })
    }

    /// Whether every request meets all these conditions. Returns false if in doubt.
    pub fn implies(&self, conditions: &[Condition]) -> bool {
        conditions.iter().all(|condition| !self.allows(&[condition.is(false)]))
    }

    /// Returns the facts about one subject, the newest first.
    pub fn clauses(&self, subject: &Subject) -> Vec<Clause<'_>> {
        self.iter().filter_map(|any_of| any_of.iter().map(|condition| condition.term(subject)).collect()).collect()
    }

    fn push(&self, any_of: Vec<Condition>) -> Self {
        Self(Rc::new(Fact { any_of, older: Some(self.clone()) }))
    }

    fn iter(&self) -> impl Iterator<Item = &[Condition]> {
        iter::successors(Some(self), |facts| facts.0.older.as_ref()).map(|facts| &facts.0.any_of[..])
    }
}
