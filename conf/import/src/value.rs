//! The value of an nginx string with variables, in terms of the request as the client sent it.

use crate::pattern::Pattern;

#[derive(Debug, Clone, PartialEq)]
pub enum Part {
    Text(String),
    /// The rest of the path after this text, with which it is known to start. After no text, it is the whole path.
    Tail(String),
    /// A group of a regex that is known to match the path.
    Group(Pattern, usize),
    /// The query, after this separator if it is not empty. The separator is `?`, `&` or nothing.
    Query(&'static str),
    /// `$is_args`, where `$args` does not follow it.
    IsArgs,
    /// One of Turnpike's placeholders that takes no name, such as `host`.
    Placeholder(&'static str),
    Header(String),
    Cookie(String),
    Parameter(String),
    /// A header of the response to `auth_request`.
    AuthHeader(String),
    /// A variable that has no equivalent, by its name.
    Unknown(String),
}

/// A sequence of parts, in a normal form so that equal values compare equal.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Value(Vec<Part>);

impl Value {
    /// Returns the path that the client asked for.
    pub fn path() -> Self {
        Part::Tail(String::new()).into()
    }

    /// Returns the query that the client sent.
    pub fn query() -> Self {
        Part::Query("").into()
    }

    pub fn parts(&self) -> &[Part] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the text, if the value is the same for all requests.
    pub fn constant(&self) -> Option<&str> {
        match self.parts() {
            [] => Some(""),
            [Part::Text(text)] => Some(text),
            _ => None,
        }
    }

    /// Returns the literal text with which the value starts.
    pub fn leading_text(&self) -> &str {
        if let Some(Part::Text(text)) = self.0.first() { text } else { "" }
    }

    /// Whether the value starts with a slash, unless a group at its start is empty.
    pub fn is_absolute(&self) -> bool {
        match self.0.first() {
            Some(Part::Text(text)) => text.starts_with('/'),
            Some(Part::Tail(start)) => start.is_empty(),
            Some(Part::Group(regex, number)) => regex.group_is_path(*number),
            _ => false,
        }
    }

    pub fn ends_with(&self, end: &str) -> bool {
        matches!(self.0.last(), Some(Part::Text(text)) if text.ends_with(end))
    }

    /// Returns the name of a variable in the value for which Turnpike has no placeholder.
    pub fn unknown(&self) -> Option<String> {
        self.0.iter().find_map(|part| match part {
            Part::Unknown(name) => Some(format!("${name}")),
            Part::Parameter(name) => Some(format!("$arg_{name}")),
            Part::IsArgs => Some("$is_args".into()),
            Part::Group(_, 10..) => Some("a tenth group".into()),
            _ => None,
        })
    }

    pub fn push(&mut self, part: Part) {
        match (self.0.last_mut(), part) {
            (_, Part::Text(text)) if text.is_empty() => {}
            (Some(Part::Text(own)), Part::Text(text)) => *own += &text,
            (Some(last @ Part::IsArgs), Part::Query("")) => *last = Part::Query("?"),
            // Text that puts back what a tail lacks makes it the whole path again.
            (Some(Part::Text(own)), Part::Tail(start)) if !start.is_empty() && own.ends_with(&start) => {
                own.truncate(own.len() - start.len());
                self.0.pop_if(|last| *last == Part::Text(String::new()));
                self.0.push(Part::Tail(String::new()));
            }
            (_, part) => self.0.push(part),
        }
    }

    #[must_use]
    pub fn join(mut self, other: impl Into<Self>) -> Self {
        other.into().0.into_iter().for_each(|part| self.push(part));
        self
    }

    /// Removes a text with which the value is known to start. Returns `None` if the text reaches into a variable.
    pub fn strip_prefix(&self, prefix: &str) -> Option<Self> {
        let (own, rest) = (self.leading_text(), &self.0[usize::from(!self.leading_text().is_empty())..]);
        let (first, rest) = match (own.strip_prefix(prefix), rest) {
            (Some(text), _) => (Part::Text(text.into()), rest),
            (None, [Part::Tail(start), rest @ ..]) => {
                (Part::Tail(format!("{start}{}", prefix.strip_prefix(own)?)), rest)
            }
            _ => return None,
        };
        Some(Self::from(first).join(Self(rest.into())))
    }

    /// Removes a text from the end, if the value spells it out.
    pub fn strip_suffix(&self, suffix: &str) -> Option<Self> {
        let (Part::Text(last), rest) = self.0.split_last()? else { return None };
        Some(Self(rest.into()).join(last.strip_suffix(suffix)?))
    }

    /// Removes another value from the start, if this one spells it out.
    pub fn strip_value(&self, prefix: &Self) -> Option<Self> {
        prefix.0.iter().try_fold(self.clone(), |rest, part| match part {
            Part::Text(text) => rest.strip_prefix(text).filter(|_| rest.leading_text().starts_with(text)),
            variable => (rest.0.first() == Some(variable)).then(|| Self(rest.0[1..].into())),
        })
    }

    /// Splits a URI into its path and, if it has a `?`, its query.
    pub fn split_query(&self) -> (Self, Option<Self>) {
        for (index, part) in self.0.iter().enumerate() {
            let (end, start): (Self, Self) = match part {
                Part::Text(text) if let Some((path, query)) = text.split_once('?') => (path.into(), query.into()),
                Part::Query("?") => (Self::default(), Self::query()),
                _ => continue,
            };
            return (Self(self.0[..index].into()).join(end), Some(start.join(Self(self.0[index + 1..].into()))));
        }
        (self.clone(), None)
    }

    /// Appends a query after `separator`, which is left out if the query is empty.
    #[must_use]
    pub fn with_query(self, separator: &'static str, query: &Self) -> Self {
        match query.parts() {
            [] => self,
            _ if self.is_empty() && separator == "&" => query.clone(),
            [Part::Query("")] => self.join(Part::Query(separator)),
            _ => self.join(separator).join(query.clone()),
        }
    }
}

impl From<Part> for Value {
    fn from(part: Part) -> Self {
        let mut value = Self::default();
        value.push(part);
        value
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Part::Text(text.into()).into()
    }
}
