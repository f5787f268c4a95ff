//! Builds the tree of directives from tokens, and follows includes.

use std::{
    mem,
    path::{Path, PathBuf},
    rc::Rc,
};

use super::{Directive, Error, Files, Lexer, Position, Token};

/// How deep blocks and includes may nest, counted together.
const MAX_DEPTH: usize = 32;
/// The most directives in a config. A file counts each time that it is included.
const MAX_DIRECTIVES: usize = 500_000;

/// Parses the main file and all that it includes.
pub fn parse(files: &mut Files) -> Result<Vec<Directive>, Error> {
    let main = files.main().to_owned();
    Parser { files, open_files: Vec::new(), directives: 0 }.file(&main, None, 0)
}

struct Parser<'a> {
    files: &'a mut Files,
    /// The chain of includes that leads to the current file, for finding cycles.
    open_files: Vec<PathBuf>,
    directives: usize,
}

impl Parser<'_> {
    fn file(&mut self, path: &Path, included_at: Option<&Position>, depth: usize) -> Result<Vec<Directive>, Error> {
        let error = |message: String| included_at.map_or_else(|| Error(message.clone()), |at| at.error(&message));
        let identity = self.files.identity(path);
        if self.open_files.contains(&identity) {
            return Err(error(format!("include cycle: {} includes itself", path.display())));
        }
        let text = self.files.read(path).map_err(|cause| error(format!("cannot read {}: {cause}", path.display())))?;
        self.open_files.push(identity);
        let name = path.display().to_string().replace(char::is_control, "?").into();
        let directives = self.block(&mut Lexer::new(&text), &name, None, depth);
        self.open_files.pop();
        directives
    }

    /// Parses directives up to the `}` of `parent`, or to the end of the file if there is no parent.
    fn block(
        &mut self,
        lexer: &mut Lexer,
        file: &Rc<str>,
        mut parent: Option<&mut Directive>,
        depth: usize,
    ) -> Result<Vec<Directive>, Error> {
        let (mut directives, mut current) = (Vec::new(), None::<Directive>);
        let mut comments = Comments::default();
        while let Some((line, token)) = lexer.next() {
            let position = Position { file: file.clone(), line };
            match (token.map_err(|cause| position.error(cause))?, current.take()) {
                (Token::Comment(text), unfinished) => {
                    match &mut parent {
                        Some(parent) if parent.position.line == line => parent.comments.push(text),
                        _ if unfinished.is_none() => comments.push(line, text),
                        _ => {}
                    }
                    current = unfinished;
                }
                (Token::Word(name), None) => {
                    self.count(&position, depth)?;
                    current = Some(Directive { name, position, comments: comments.take(), ..Directive::default() });
                }
                (Token::Word(arg), Some(mut directive)) => {
                    directive.args.push(arg);
                    current = Some(directive);
                }
                (Token::End, Some(directive)) => {
                    comments.code_line = line;
                    match directive.name.as_str() {
                        "include" => directives.extend(self.include(&directive, depth)?),
                        _ => directives.push(directive),
                    }
                }
                (Token::Open, Some(mut directive)) => {
                    directive.block = Some(match directive.name.ends_with("_by_lua_block") {
                        true if lexer.skip_lua() => Vec::new(),
                        _ => self.block(lexer, file, Some(&mut directive), depth + 1)?,
                    });
                    comments.code_line = line;
                    directives.push(directive);
                }
                (Token::Close, None) if parent.is_some() => return Ok(directives),
                (Token::Close, Some(directive)) => return Err(lacks_semicolon(&directive)),
                (Token::Close, None) => return Err(position.error("this `}` closes no block")),
                (Token::End, None) => return Err(position.error("this `;` ends no directive")),
                (Token::Open, None) => return Err(position.error("this `{` follows no directive")),
            }
        }
        match (current, parent) {
            (Some(directive), _) => Err(lacks_semicolon(&directive)),
            (None, Some(parent)) => Err(parent.position.error(format!("the block of `{parent}` has no closing `}}`"))),
            (None, None) => Ok(directives),
        }
    }

    fn include(&mut self, directive: &Directive, depth: usize) -> Result<Vec<Directive>, Error> {
        let [pattern] = &directive.args[..] else {
            return Err(directive.position.error("`include` takes one file or pattern"));
        };
        let mut directives = Vec::new();
        for path in self.files.matching(pattern) {
            self.count(&directive.position, depth)?;
            directives.extend(self.file(&path, Some(&directive.position), depth + 1)?);
        }
        Ok(directives)
    }

    /// Counts one more directive against the limits.
    fn count(&mut self, position: &Position, depth: usize) -> Result<(), Error> {
        self.directives += 1;
        if depth > MAX_DEPTH {
            return Err(position.error(format!("blocks and includes may nest {MAX_DEPTH} levels deep at most")));
        }
        if self.directives > MAX_DIRECTIVES {
            return Err(position.error(format!("a config may have {MAX_DIRECTIVES} directives at most")));
        }
        Ok(())
    }
}

fn lacks_semicolon(directive: &Directive) -> Error {
    directive.position.error(format!("`{directive}` does not end with `;`"))
}

/// The last paragraph of comments since the previous directive.
#[derive(Default)]
struct Comments {
    lines: Vec<String>,
    last_line: usize,
    /// The line on which the previous directive ended. A comment there belongs to that directive.
    code_line: usize,
}

impl Comments {
    fn push(&mut self, line: usize, text: String) {
        if line > self.last_line + 1 {
            self.lines.clear();
        }
        if line != self.code_line {
            self.lines.push(text);
        }
        self.last_line = line;
    }

    fn take(&mut self) -> Vec<String> {
        mem::take(&mut self.lines)
    }
}
