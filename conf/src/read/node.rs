//! [`Node`], and its readers for the basic types.

use std::{fmt::Display, ops::RangeInclusive, path::PathBuf, str::FromStr};

use super::{Context, ValueError};
use crate::{
    document::{Data, Entry, Value},
    keys,
    model::FileRef,
    source::Origin,
};

/// A config value with its key, its position, and the context that errors are reported to.
#[derive(Clone, Copy)]
pub(crate) struct Node<'a> {
    pub context: &'a Context,
    pub key: &'a str,
    pub key_origin: Origin,
    pub origin: Origin,
    pub data: &'a Data,
}

impl<'a> Node<'a> {
    /// Reports an error at the value.
    pub fn error(self, message: impl Into<String>, hint: impl Into<String>) {
        if !matches!(self.data, Data::Invalid) {
            self.context.error(self.origin, message, hint);
        }
    }

    /// Reports an error at the value, and returns `None`.
    pub fn reject<T>(self, message: impl Into<String>, hint: impl Into<String>) -> Option<T> {
        self.error(message, hint);
        None
    }

    pub fn warn(self, message: impl Into<String>, hint: impl Into<String>) {
        self.context.warn(self.origin, message, hint);
    }

    /// Reports that the value must be `what`, and returns `None`.
    pub fn expected<T>(self, what: &str, hint: impl Into<String>) -> Option<T> {
        let found = match self.data {
            Data::List(_) => "a list".into(),
            Data::Table(_) => "a table".into(),
            scalar => scalar.to_string(),
        };
        self.reject(format!("`{}` must be {what}, not {found}", self.key), hint)
    }

    /// Unwraps `result`, or reports its error at the value.
    pub fn check<T>(self, result: Result<T, ValueError>) -> Option<T> {
        result.map_err(|error| self.error(error.message, error.hint)).ok()
    }

    /// Returns a node whose errors point at the key instead of the value.
    pub fn at_key(self) -> Self {
        Self { origin: self.key_origin, ..self }
    }

    /// Returns a string or number as text. Reports no error for other types.
    pub fn scalar(self) -> Option<&'a str> {
        match self.data {
            Data::Text(text) => Some(text),
            Data::Number(number) => Some(number),
            _ => None,
        }
    }

    pub fn text(self) -> Option<&'a str> {
        self.scalar().or_else(|| self.expected("a string", ""))
    }

    pub fn is_table(self) -> bool {
        matches!(self.data, Data::Table(_))
    }

    /// Whether the value is `word`, in any letter case.
    pub fn is(self, word: &str) -> bool {
        self.scalar().is_some_and(|text| text.trim().eq_ignore_ascii_case(word))
    }

    /// Whether the value is `false`, or the string "false", which is all that an environment variable can supply.
    pub fn is_false(self) -> bool {
        matches!(self.data, Data::Bool(false)) || self.is("false")
    }

    /// Returns the node, or `None` if its value is `false`.
    pub fn unless_false(self) -> Option<Self> {
        (!self.is_false()).then_some(self)
    }

    pub fn flag(self) -> Option<bool> {
        match self.data {
            Data::Bool(flag) => Some(*flag),
            _ if self.is("true") || self.is("false") => Some(self.is("true")),
            _ => self.expected("true or false", ""),
        }
    }

    pub fn integer<T: FromStr + PartialOrd + Display>(self, range: RangeInclusive<T>) -> Option<T> {
        let integer = self.scalar().and_then(|text| text.trim().parse().ok()).filter(|value| range.contains(value));
        integer.or_else(|| self.expected(&format!("a whole number from {} to {}", range.start(), range.end()), ""))
    }

    /// Reads one of a fixed set of words. Letter case is ignored, and `_` may replace `-`.
    pub fn choice<T: Copy>(self, choices: &[(&str, T)]) -> Option<T> {
        let word = self.scalar().unwrap_or_default().trim().to_ascii_lowercase().replace('_', "-");
        choices.iter().find(|choice| choice.0 == word).map(|choice| choice.1).or_else(|| {
            let words: Vec<_> = choices.iter().map(|choice| format!("{:?}", choice.0)).collect();
            let hint = keys::did_you_mean(&word, choices.iter().map(|choice| choice.0));
            self.expected(&format!("one of {}", words.join(", ")), hint.unwrap_or_default())
        })
    }

    pub fn path(self) -> Option<PathBuf> {
        self.check(self.context.resolve(self.text()?))
    }

    /// Reads the path of a file that the server uses itself, and adds it to `Config::private_files`.
    pub fn file(self) -> Option<FileRef> {
        self.public_file().inspect(|file| self.context.add_private_file(&file.path))
    }

    /// Reads the path of a file whose content is meant for clients.
    pub fn public_file(self) -> Option<FileRef> {
        Some(FileRef { path: self.path()?, origin: self.origin })
    }

    /// Iterates over the items of a list. Any other value counts as a list of one.
    pub fn items(self) -> impl Iterator<Item = Self> {
        let (many, one) = match self.data {
            Data::List(items) => (items.as_slice(), None),
            _ => (&[][..], Some(self)),
        };
        many.iter().map(move |item| Self { origin: item.origin, data: &item.data, ..self }).chain(one)
    }

    /// Reads a list. Continues after an invalid item, so that all errors are reported.
    pub fn list<T>(self, mut read: impl FnMut(Self) -> Option<T>) -> Option<Vec<T>> {
        let count = self.items().count();
        let mut list = Vec::with_capacity(count);
        list.extend(self.items().filter_map(&mut read));
        (list.len() == count).then_some(list)
    }

    pub fn non_empty_list<T>(self, read: impl FnMut(Self) -> Option<T>) -> Option<Vec<T>> {
        if self.items().next().is_none() {
            return self.reject(format!("`{}` is an empty list", self.key), "give it at least one value");
        }
        self.list(read)
    }

    /// Iterates over the entries of a table, in file order.
    pub fn entries(self) -> Option<impl Iterator<Item = Self> + Clone> {
        let Data::Table(entries) = self.data else { return self.expected("a table", "") };
        let at =
            move |entry: &'a Entry| Self { key_origin: entry.origin, ..self.context.node(&entry.key, &entry.value) };
        Some(entries.iter().map(at))
    }
}

impl Context {
    /// Wraps a value for reading. `key` names it in messages.
    pub fn node<'a>(&'a self, key: &'a str, value: &'a Value) -> Node<'a> {
        Node { context: self, key, key_origin: value.origin, origin: value.origin, data: &value.data }
    }
}
