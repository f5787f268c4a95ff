//! One value, and its readers for the plain types.

use std::{fmt::Display, ops::RangeInclusive, path::PathBuf, str::FromStr};

use super::{Context, ValueError};
use crate::{
    document::{Data, Entry, Value},
    keys,
    model::FileRef,
    source::Origin,
};

/// A value with the key that it stands under.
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

    /// The same, as the outcome of a reader.
    pub fn reject<T>(self, message: impl Into<String>, hint: impl Into<String>) -> Option<T> {
        self.error(message, hint);
        None
    }

    pub fn warn(self, message: impl Into<String>, hint: impl Into<String>) {
        self.context.warn(self.origin, message, hint);
    }

    /// Refuses a value for not being what its key takes.
    pub fn expected<T>(self, what: &str, hint: impl Into<String>) -> Option<T> {
        let found = match self.data {
            Data::List(_) => "a list".into(),
            Data::Table(_) => "a table".into(),
            scalar => scalar.to_string(),
        };
        self.reject(format!("`{}` must be {what}, not {found}", self.key), hint)
    }

    /// Reports the fault, if it is one, at the value.
    pub fn check<T>(self, result: Result<T, ValueError>) -> Option<T> {
        result.map_err(|error| self.error(error.message, error.hint)).ok()
    }

    /// The same value, for messages that point at its key.
    pub fn at_key(self) -> Self {
        Self { origin: self.key_origin, ..self }
    }

    /// A string or a number as text, with no complaint about anything else.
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

    /// Whether it is this word, in any letter case.
    pub fn is(self, word: &str) -> bool {
        self.scalar().is_some_and(|text| text.trim().eq_ignore_ascii_case(word))
    }

    /// Whether it is `false`, which an environment variable can only give as a string.
    pub fn is_false(self) -> bool {
        matches!(self.data, Data::Bool(false)) || self.is("false")
    }

    /// For a key that `false` turns off.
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

    /// One of some words, in any letter case, and with `_` for `-`.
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

    /// A file that the server reads or writes for itself. It is added to `Config::private_files`.
    pub fn file(self) -> Option<FileRef> {
        self.public_file().inspect(|file| self.context.add_private_file(&file.path))
    }

    /// A file whose content is meant for clients.
    pub fn public_file(self) -> Option<FileRef> {
        Some(FileRef { path: self.path()?, origin: self.origin })
    }

    /// The items of a list. Any other value is a list of one.
    pub fn items(self) -> impl Iterator<Item = Self> {
        let (many, one) = match self.data {
            Data::List(items) => (items.as_slice(), None),
            _ => (&[][..], Some(self)),
        };
        many.iter().map(move |item| Self { origin: item.origin, data: &item.data, ..self }).chain(one)
    }

    /// Reads every item, even after one has failed.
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

    /// The values of a table, in file order.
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
