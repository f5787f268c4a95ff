//! The keys of one table of the output, before they are printed.

mod print;

use std::collections::BTreeMap;

pub use self::print::{WIDTH, key};
use crate::value::Value;

#[derive(Debug, Clone, PartialEq)]
pub enum Item {
    Bool(bool),
    Number(u64),
    Text(String),
    /// A regex, which is printed in single quotes.
    Regex(String),
    /// Text with placeholders. Which group stands for a part of the path is decided with the route's matchers.
    Template(Value),
    List(Vec<Item>),
    Inline(Vec<(String, Item)>),
}

impl Item {
    /// Returns a list, or its only item, since Turnpike takes one value wherever it takes a list.
    pub fn list<T: Into<Self>>(items: impl IntoIterator<Item = T>) -> Self {
        let mut items: Vec<_> = items.into_iter().map(Into::into).collect();
        if items.len() == 1 { items.remove(0) } else { Self::List(items) }
    }

    /// Returns an inline table of the fields that have a value.
    pub fn inline<const N: usize>(fields: [(&str, Option<Self>); N]) -> Self {
        Self::Inline(fields.into_iter().filter_map(|(name, item)| Some((name.into(), item?))).collect())
    }

    /// Returns the items of a list, or else the item itself.
    pub fn items(&self) -> &[Self] {
        if let Self::List(items) = self { items } else { std::slice::from_ref(self) }
    }

    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub fn field(&self, name: &str) -> Option<&Self> {
        let Self::Inline(fields) = self else { return None };
        fields.iter().find(|field| field.0 == name).map(|field| &field.1)
    }

    /// Calls `change` on each value inside this item that is neither a list nor a table.
    pub fn visit(&mut self, change: &mut impl FnMut(&mut Self)) {
        match self {
            Self::List(items) => items.iter_mut().for_each(|item| item.visit(change)),
            Self::Inline(fields) => fields.iter_mut().for_each(|field| field.1.visit(change)),
            single => change(single),
        }
    }
}

impl From<bool> for Item {
    fn from(flag: bool) -> Self {
        Self::Bool(flag)
    }
}

impl From<u64> for Item {
    fn from(number: u64) -> Self {
        Self::Number(number)
    }
}

impl From<String> for Item {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<&str> for Item {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<Value> for Item {
    fn from(value: Value) -> Self {
        Self::Template(value)
    }
}

/// A key's name, and for a table that merges key by key, such as `timeouts`, the name of one field.
pub type Key = (&'static str, String);

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Table(pub BTreeMap<Key, Item>);

impl Table {
    pub fn set(&mut self, name: &'static str, item: impl Into<Item>) {
        self.set_field(name, "", item);
    }

    pub fn set_field(&mut self, name: &'static str, field: &str, item: impl Into<Item>) {
        // Header names may differ in case from one directive to the next.
        self.0.retain(|key, _| key.0 != name || !key.1.eq_ignore_ascii_case(field));
        self.0.insert((name, field.into()), item.into());
    }

    pub fn get(&self, name: &'static str) -> Option<&Item> {
        self.0.get(&(name, String::new()))
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.keys().any(|key| key.0 == name)
    }

    /// Whether these are the keys of a route that may pass requests to an upstream.
    pub fn has_app(&self) -> bool {
        self.has("proxy") || self.has("php") || self.has("fastcgi") || self.has("uwsgi")
    }

    /// Returns the status, if these are the keys of a route that responds with an error.
    pub fn refusal(&self) -> Option<u64> {
        match self.get("respond").map(|item| item.field("status").unwrap_or(item))? {
            Item::Number(status) => Some(*status).filter(|&status| status >= 400),
            close => (*close == "close".into()).then_some(444),
        }
    }

    /// Removes a key with all its fields.
    pub fn remove(&mut self, name: &str) {
        self.0.retain(|key, _| key.0 != name);
    }

    /// Returns a copy with only the keys of these names.
    pub fn only(&self, names: &[&str]) -> Self {
        Self(
            self.0
                .iter()
                .filter(|(key, _)| names.contains(&key.0))
                .map(|(key, item)| (key.clone(), item.clone()))
                .collect(),
        )
    }
}
