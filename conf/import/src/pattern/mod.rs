//! Sets of texts, such as the paths of a location, and what can be proved about them.

mod assertions;
mod automaton;
mod compose;
mod graph;
mod groups;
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

use self::automaton::Automaton;
pub use self::{
    graph::Graph,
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

    /// Returns a text with which every text of the set starts.
    pub fn start(&self) -> &[u8] {
        let anchored_literal = |syntax: Hir| match (syntax.kind(), syntax.kind().subs()) {
            (HirKind::Concat(_), [first, second, ..]) => match (first.kind(), second.kind()) {
                (HirKind::Look(Look::Start), HirKind::Literal(text)) => Some(text.0.to_vec()),
                _ => None,
            },
            _ => None,
        };
        match &self.0.form {
            Form::Exact(text) | Form::Prefix(text) => text.as_bytes(),
            Form::Regex(_) => self.0.start.get_or_init(|| self.syntax().and_then(anchored_literal).unwrap_or_default()),
        }
    }

    /// Whether a text of the set may start with these bytes. Returns true if in doubt.
    pub fn may_start_with(&self, start: &[u8]) -> bool {
        let own = self.start();
        if own.len() < start.len() { start.starts_with(own) } else { own.starts_with(start) }
    }

    /// Whether the literal forms alone show that no text is in both sets.
    pub fn plainly_excludes(&self, other: &Self) -> bool {
        !self.may_start_with(other.start())
            || match (self.form(), other.form()) {
                (Form::Exact(text), _) => !other.is_match(text),
                (_, Form::Exact(text)) => !self.is_match(text),
                _ => false,
            }
    }

    /// Returns all texts of the set, if there are at most `limit`.
    pub fn texts(&self, limit: usize) -> Option<Vec<String>> {
        self.automaton()?.texts(limit)?.into_iter().map(|text| String::from_utf8(text).ok()).collect()
    }

    /// Returns the same regex with another literal start in place of `old`, if it starts with that.
    pub fn with_start(&self, old: &str, new: &str) -> Option<Self> {
        let text = self.to_string();
        let (literal, rest) = split_literal_start(&text)?;
        Self::regex(&format!("^{}{rest}", escape(&format!("{new}{}", literal.strip_prefix(old)?))))
    }

    /// Returns a pattern for the texts that match this one once `start` is put before them. The candidates are this
    /// regex's own endings.
    pub fn after(&self, start: &str) -> Option<Self> {
        let text = self.to_string();
        let (flags, body) = text.split_at(if text.starts_with("(?i)") { "(?i)".len() } else { 0 });
        let endings = body.char_indices().filter(|&(at, _)| body[..at].ends_with(|last| start.ends_with(last)));
        let endings = endings.map(|(at, _)| format!("{flags}^{}", &body[at..]));
        let is_equivalent = |candidate: &Self| {
            let differ =
                |holds: bool| [vec![Term::new(self, holds).around(start, "")], vec![Term::new(candidate, !holds)]];
            [true, false].iter().all(|&holds| witness(&differ(holds)) == Witness::None)
        };
        // The first two candidates match all texts, and none.
        ["", r"[^\s\S]", &text]
            .map(String::from)
            .into_iter()
            .chain(endings)
            .filter_map(|it| Self::regex(&it))
            .find(is_equivalent)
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

/// Escapes the characters that are special in a regex, and no others.
pub fn escape(text: &str) -> String {
    text.chars().flat_map(|each| [SPECIAL.contains(each).then_some('\\'), Some(each)]).flatten().collect()
}

const SPECIAL: &str = r"\.+*?()|[]{}^$";

/// Splits a regex that starts with `^` into the literal text after that, and the rest.
fn split_literal_start(regex: &str) -> Option<(String, &str)> {
    let (mut rest, mut literal) = (regex.strip_prefix('^')?, String::new());
    if matches!(parse(regex)?.kind(), HirKind::Alternation(_)) {
        return None;
    }
    loop {
        let mut chars = rest.chars();
        let each = match chars.next() {
            Some('\\') => chars.next().filter(char::is_ascii_punctuation),
            other => other.filter(|each| !SPECIAL.contains(*each)),
        };
        match each.filter(|_| !chars.as_str().starts_with(['*', '+', '?', '{'])) {
            Some(each) => literal.push(each),
            None => return Some((literal, rest)),
        }
        rest = chars.as_str();
    }
}

/// Compiles a regex with the options of Turnpike's matchers.
fn compile(text: &str) -> Option<Regex> {
    RegexBuilder::new(text).unicode(false).dot_matches_new_line(true).size_limit(1 << 20).build().ok()
}

fn parse(text: &str) -> Option<Hir> {
    ParserBuilder::new().unicode(false).utf8(false).dot_matches_new_line(true).build().parse(text).ok()
}
