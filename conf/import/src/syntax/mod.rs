//! nginx's syntax: text in, one tree of directives out, with every `include` replaced by what it names.

mod files;
mod lexer;
mod parser;

use std::{fmt, rc::Rc};

pub use self::{
    files::Files,
    lexer::{Lexer, Token},
    parser::parse,
};

/// One directive, with its block if it has one.
#[derive(Debug, Default)]
pub struct Directive {
    pub name: String,
    /// The arguments, without quotes and escapes.
    pub args: Vec<String>,
    pub block: Option<Vec<Directive>>,
    pub position: Position,
    /// The comment lines directly above the directive, and the one at the end of its first line.
    pub comments: Vec<String>,
    /// Whether the input left this block out.
    pub is_implied: bool,
}

impl Directive {
    /// Returns an argument, or the empty string if there are too few.
    pub fn arg(&self, index: usize) -> &str {
        self.args.get(index).map_or("", String::as_str)
    }

    pub fn has_arg(&self, wanted: &str) -> bool {
        self.args.iter().any(|arg| arg == wanted)
    }

    /// Returns the value of an argument of the form `name=value`.
    pub fn option(&self, name: &str) -> Option<&str> {
        self.args.iter().find_map(|arg| arg.strip_prefix(name)?.strip_prefix('='))
    }

    pub fn children(&self) -> &[Directive] {
        self.block.as_deref().unwrap_or_default()
    }

    pub fn children_named<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Directive> {
        self.children().iter().filter(move |child| child.name == name)
    }

    /// Returns all directives inside this one, at any depth, in file order.
    pub fn descendants(&self) -> Vec<&Directive> {
        self.children().iter().flat_map(|child| [child].into_iter().chain(child.descendants())).collect()
    }

    /// Wraps directives in a block that the input left out, such as the `http` around a lone `server`.
    pub fn implied(name: &str, children: Vec<Directive>) -> Self {
        let position = children.first().map(|first| first.position.clone()).unwrap_or_default();
        Self { name: name.into(), block: Some(children), position, is_implied: true, ..Self::default() }
    }
}

/// Formats the directive on one line of bounded length, without its block.
impl fmt::Display for Directive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quote = |word: &String| match word.is_empty() || word.contains([' ', ';']) {
            true => format!("\"{word}\""),
            false => word.clone(),
        };
        let line = [&self.name].into_iter().chain(&self.args).map(quote).collect::<Vec<_>>().join(" ");
        let shown: String = line.chars().take(100).map(|each| if each.is_control() { ' ' } else { each }).collect();
        write!(f, "{shown}{}", if line.chars().count() > 100 { "…" } else { "" })
    }
}

/// A line of a file.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position {
    pub file: Rc<str>,
    pub line: usize,
}

impl Position {
    pub fn error(&self, message: impl fmt::Display) -> Error {
        Error(format!("{self}: {message}"))
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// Why a config could not be read. The message starts with the file and line, if they are known.
#[derive(Debug, PartialEq, Eq)]
pub struct Error(pub(crate) String);

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}
