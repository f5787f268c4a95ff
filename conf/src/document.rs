//! The value tree of a config file. Environment variables are expanded, and each value has its position.

use std::{borrow::Cow, fmt};

use crate::source::Origin;

/// A TOML value and its position in the file.
#[derive(Debug, Clone)]
pub(crate) struct Value {
    pub origin: Origin,
    pub data: Data,
}

/// The content of a [`Value`].
#[derive(Debug, Clone)]
pub(crate) enum Data {
    Text(Cow<'static, str>),
    /// A number in decimal. It is kept as text, because an environment variable supplies numbers as strings.
    Number(String),
    Bool(bool),
    List(Vec<Value>),
    /// A table's entries, in file order.
    Table(Vec<Entry>),
    /// A value for which an error has already been reported.
    Invalid,
}

/// A key of a table, with its position and its value.
#[derive(Debug, Clone)]
pub(crate) struct Entry {
    pub key: String,
    pub origin: Origin,
    pub value: Value,
}

/// Formats the value as inline TOML.
impl fmt::Display for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => write!(f, "{text:?}"),
            Self::Number(number) => f.write_str(number),
            Self::Bool(flag) => flag.fmt(f),
            Self::List(items) => {
                let items: Vec<_> = items.iter().map(|item| item.data.to_string()).collect();
                write!(f, "[{}]", items.join(", "))
            }
            Self::Table(entries) => {
                let pairs: Vec<_> = entries.iter().map(|each| format!("{} = {}", each.key, each.value.data)).collect();
                write!(f, "{{ {} }}", pairs.join(", "))
            }
            Self::Invalid => f.write_str("?"),
        }
    }
}
