//! Splits a file into tokens, by the rules of nginx's `ngx_conf_read_token`.

/// One token of an nginx config.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Token {
    /// A directive's name or argument, without its quotes and escapes.
    Word(String),
    /// `;`
    End,
    /// `{`
    Open,
    /// `}`
    Close,
    /// The text from after a `#` to the end of its line.
    Comment(String),
}

/// An iterator over the tokens of a file. It ends after the first error.
pub struct Lexer<'a> {
    rest: &'a str,
    line: usize,
}

impl<'a> Lexer<'a> {
    /// Starts at line 1, after any byte-order mark.
    pub fn new(text: &'a str) -> Self {
        Self { rest: text.strip_prefix('\u{feff}').unwrap_or(text), line: 1 }
    }

    /// Skips a block of Lua up to its closing brace. Its opening brace must be the last token that was read. Returns
    /// false if the block is never closed.
    pub(super) fn skip_lua(&mut self) -> bool {
        let mut depth = 1;
        while let Some(first) = self.rest.chars().next().filter(|_| depth > 0) {
            let until = |end: &str| self.rest.find(end).map_or(self.rest.len(), |at| at + end.len());
            let length = match first {
                _ if self.rest.starts_with("[[") || self.rest.starts_with("--[[") => until("]]"),
                _ if self.rest.starts_with("--") => until("\n"),
                '"' | '\'' => closing_quote(self.rest).map_or(self.rest.len(), |at| at + 1),
                other => other.len_utf8(),
            };
            depth += i32::from(first == '{') - i32::from(first == '}');
            self.take(length);
        }
        depth == 0
    }

    fn take(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        self.line += taken.matches('\n').count();
        taken
    }

    fn quoted_word(&mut self) -> Result<Token, &'static str> {
        let end = closing_quote(self.rest).ok_or("this quote is never closed")?;
        let word = unescape(&self.take(end + 1)[1..end]);
        match self.rest.chars().next() {
            Some(next) if !is_space(next) && !";{)".contains(next) => Err("a space or `;` must follow a closing quote"),
            _ => Ok(Token::Word(word)),
        }
    }

    /// Reads a word without quotes. Neither `}` nor `#` ends it, and nor does the `{` of `${name}`.
    fn bare_word(&mut self) -> Token {
        let (mut chars, mut after_dollar) = (self.rest.char_indices(), false);
        let end = loop {
            match chars.next() {
                None => break self.rest.len(),
                Some((_, '{')) if after_dollar => after_dollar = false,
                Some((at, each)) if is_space(each) || each == ';' || each == '{' => break at,
                Some((_, each)) => {
                    after_dollar = each == '$';
                    if each == '\\' {
                        chars.next();
                    }
                }
            }
        };
        Token::Word(unescape(self.take(end)))
    }
}

impl Iterator for Lexer<'_> {
    /// The line on which the token starts, and the token or what is wrong with it.
    type Item = (usize, Result<Token, &'static str>);

    fn next(&mut self) -> Option<Self::Item> {
        self.take(self.rest.len() - self.rest.trim_start_matches(is_space).len());
        let (line, first) = (self.line, self.rest.chars().next()?);
        let token = match first {
            '#' => {
                let comment = self.take(self.rest.find('\n').unwrap_or(self.rest.len()));
                Ok(Token::Comment(comment[1..].trim_end().into()))
            }
            ';' | '{' | '}' => Ok(match self.take(1) {
                ";" => Token::End,
                "{" => Token::Open,
                _ => Token::Close,
            }),
            '"' | '\'' => self.quoted_word(),
            _ => Ok(self.bare_word()),
        };
        if token.is_err() {
            self.rest = "";
        }
        Some((line, token))
    }
}

fn is_space(each: char) -> bool {
    matches!(each, ' ' | '\t' | '\r' | '\n')
}

/// Returns the offset of the quote that closes the one with which `text` starts.
fn closing_quote(text: &str) -> Option<usize> {
    let mut bytes = text.bytes().enumerate();
    let (_, quote) = bytes.next()?;
    loop {
        match bytes.next()? {
            (_, b'\\') => _ = bytes.next(),
            (at, byte) if byte == quote => return Some(at),
            _ => {}
        }
    }
}

/// Resolves the six escapes that nginx knows. Any other backslash stays, which is why a regex needs no double ones.
fn unescape(word: &str) -> String {
    let word = word.replace("\r\n", "\n");
    let (mut chars, mut plain) = (word.chars().peekable(), String::with_capacity(word.len()));
    while let Some(each) = chars.next() {
        plain.push(match chars.next_if(|next| each == '\\' && "\"'\\trn".contains(*next)) {
            Some('t') => '\t',
            Some('r') => '\r',
            Some('n') => '\n',
            escaped => escaped.unwrap_or(each),
        });
    }
    plain
}
