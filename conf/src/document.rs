//! Config files as trees of values that know their place, with environment variables filled in.

use std::{borrow::Cow, fmt};

use crate::source::Origin;

/// A value and its place.
#[derive(Debug)]
pub(crate) struct Value {
    pub origin: Origin,
    pub data: Data,
}

#[derive(Debug)]
pub(crate) enum Data {
    Text(Cow<'static, str>),
    /// In decimal. It stays text because a number may also come in a string, from the environment.
    Number(String),
    Bool(bool),
    List(Vec<Value>),
    /// In file order.
    Table(Vec<Entry>),
    /// A value whose fault has been reported already.
    Invalid,
}

/// A key of a table, with its place and its value.
#[derive(Debug)]
pub(crate) struct Entry {
    pub key: String,
    pub origin: Origin,
    pub value: Value,
}

/// Much as it would stand in a file.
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
