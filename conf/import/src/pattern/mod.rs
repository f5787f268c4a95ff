//! Sets of texts, such as the paths of a location, and what can be proved about them.

mod assertions;
mod automaton;
mod compose;
mod graph;
mod groups;
mod literal;
mod look_around;
mod nfa;
mod pcre;
mod search;
mod starts;
mod substitution;

use std::{
    cell::{OnceCell, RefCell},
    fmt,
    rc::Rc,
};

use foldhash::HashMap;
use regex::bytes::{Regex, RegexBuilder};
use regex_syntax::{
    ParserBuilder,
    hir::{Hir, HirKind, Look},
};

use self::{automaton::Automaton, literal::split_literal_start};
pub use self::{
    graph::Graph,
    literal::escape,
    pcre::Pcre,
    search::{Clause, Term, Witness, witness, witness_lazily},
    starts::StartIndex,
    substitution::{Piece, Substitution},
};

/// A set of texts. Clones share their compiled forms.
#[derive(Clone)]
pub struct Pattern(Rc<Compiled>);

#[derive(Debug, PartialEq, Eq)]
pub enum Form {
    Exact(String),
    /// All texts that start with this one. It need not end a segment.
    Prefix(String),
    /// A valid regex in Turnpike's syntax.
    Regex(String),
}

struct Compiled {
    form: Form,
    automaton: OnceCell<Option<Automaton>>,
    start: OnceCell<Vec<u8>>,
    needs_end: OnceCell<bool>,
    starts_with_slash: OnceCell<bool>,
}

impl Pattern {
    pub fn exact(text: impl Into<String>) -> Self {
        Self::new(Form::Exact(text.into()))
    }

    pub fn prefix(text: impl Into<String>) -> Self {
        Self::new(Form::Prefix(text.into()))
    }

    /// Takes a regex in Turnpike's syntax. One that is only an anchored literal gets the simpler form.
    pub fn regex(text: &str) -> Option<Self> {
        compile(text)?;
        Some(match split_literal_start(text) {
            Some((literal, "" | ".*" | ".*$")) => Self::prefix(literal),
            Some((literal, "$")) => Self::exact(literal),
            _ if matches!(text, "" | ".*" | ".*$" | "$") => Self::prefix(""),
            _ => Self::new(Form::Regex(text.into())),
        })
    }

    /// Takes a regex that is written in the importer's own code. Each is compiled once.
    pub fn builtin(text: &'static str) -> Self {
        thread_local!(static KNOWN: RefCell<HashMap<&'static str, Pattern>> = RefCell::default());
        KNOWN.with_borrow_mut(|known| known.entry(text).or_insert_with(|| Self::new(Form::Regex(text.into()))).clone())
    }

    /// Takes a set that has no regex yet. Such a pattern can stand in a [`Term`], and nowhere else.
    pub fn unwritten(automaton: Automaton) -> Self {
        let pattern = Self::new(Form::Regex("(?<unwritten".into()));
        pattern.0.automaton.get_or_init(|| Some(automaton));
        pattern
    }

    pub fn form(&self) -> &Form {
        &self.0.form
    }

    pub fn is_match(&self, text: &str) -> bool {
        match (self.form(), self.automaton()) {
            (_, Some(automaton)) => automaton.accepts(automaton.run(automaton::START, text.as_bytes())),
            _ => self.captures(text).is_some(),
        }
    }

    /// Whether a query after a path can spoil a match of that path, as it does for `^/a$`.
    pub fn needs_end(&self) -> bool {
        let spoiled = [Term::new(self, true), Term::new(self, false).around("", "?a=b")];
        *self.0.needs_end.get_or_init(|| witness(&spoiled.map(|term| vec![term])) != Witness::None)
    }

    /// Whether every match is at the start of the text or begins with a slash, so that the pattern is meant for a path.
    pub fn starts_with_slash(&self) -> bool {
        fn is_for_path(syntax: &Hir) -> bool {
            match syntax.kind() {
                HirKind::Look(look) => *look == Look::Start,
                HirKind::Literal(text) => text.0.starts_with(b"/"),
                HirKind::Concat(parts) => is_for_path(&parts[0]),
                HirKind::Capture(_) | HirKind::Alternation(_) => syntax.kind().subs().iter().all(is_for_path),
                _ => false,
            }
        }
        *self.0.starts_with_slash.get_or_init(|| self.syntax().is_some_and(|syntax| is_for_path(&syntax)))
    }

    /// Returns all texts of the set, if there are at most `limit`.
    pub fn texts(&self, limit: usize) -> Option<Vec<String>> {
        self.automaton()?.texts(limit)?.into_iter().map(|text| String::from_utf8(text).ok()).collect()
    }

    fn new(form: Form) -> Self {
        Self(Rc::new(Compiled {
            form,
            automaton: OnceCell::new(),
            start: OnceCell::new(),
            needs_end: OnceCell::new(),
            starts_with_slash: OnceCell::new(),
        }))
    }

    fn syntax(&self) -> Option<Hir> {
        parse(&self.to_string())
    }

    fn automaton(&self) -> Option<&Automaton> {
        let build = || match self.form() {
            Form::Exact(text) => Automaton::literal(text.as_bytes(), false),
            Form::Prefix(text) => Automaton::literal(text.as_bytes(), true),
            Form::Regex(text) => Automaton::regex(text),
        };
        self.0.automaton.get_or_init(build).as_ref()
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0) || self.form() == other.form()
    }
}

impl fmt::Debug for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.form().fmt(f)
    }
}

/// Formats the pattern as a regex.
impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.form() {
            Form::Exact(text) => write!(f, "^{}$", escape(text)),
            Form::Prefix(text) => write!(f, "^{}", escape(text)),
            Form::Regex(text) => f.write_str(text),
        }
    }
}

/// Returns all texts that satisfy the clauses, if there are at most `limit`.
pub fn texts(clauses: &[Clause], limit: usize) -> Option<Vec<String>> {
    let mut found = Vec::<Pattern>::new();
    while found.len() <= limit {
        let others = found.iter().map(|known| vec![Term::new(known, false)]);
        match witness(&clauses.iter().cloned().chain(others).collect::<Vec<_>>()) {
            Witness::Found(text) => found.push(Pattern::exact(String::from_utf8(text).ok()?)),
            Witness::None => return Some(found.iter().filter_map(|known| known.form().literal()).collect()),
            Witness::Unknown => break,
        }
    }
    None
}

impl Form {
    fn literal(&self) -> Option<String> {
        if let Self::Exact(text) = self { Some(text.clone()) } else { None }
    }
}

/// Compiles a regex with the options of Turnpike's matchers.
fn compile(text: &str) -> Option<Regex> {
    RegexBuilder::new(text).unicode(false).dot_matches_new_line(true).size_limit(1 << 20).build().ok()
}

fn parse(text: &str) -> Option<Hir> {
    ParserBuilder::new().unicode(false).utf8(false).dot_matches_new_line(true).build().parse(text).ok()
}
