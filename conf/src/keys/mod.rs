//! The definition of every config key. The loader, the hints and the JSON Schema all take keys and defaults from here.

mod hints;
mod nginx;
mod schema;
#[rustfmt::skip]
mod tables;

use std::borrow::Cow;

pub(crate) use hints::{did_you_mean, hint_for_unknown, list_keys};
pub(crate) use nginx::variable as nginx_variable;
pub use schema::schema;
pub(crate) use tables::*;

use crate::document::Data;

/// The definition of a config table with a fixed set of keys.
pub(crate) struct Table {
    /// The table's name in error messages, such as `[server]`.
    pub name: &'static str,
    pub keys: &'static [Key],
    /// Whether the table also accepts the keys of [`SETTINGS`]. A stream accepts only [`STREAM_SETTINGS`].
    pub takes_settings: bool,
}

/// The definition of one config key.
pub(crate) struct Key {
    pub name: &'static str,
    pub shape: Shape,
    /// The default is stored as text, which every value reader accepts.
    pub default: Option<Data>,
    pub description: &'static str,
}

/// The type of a value, as the JSON Schema describes it.
#[derive(Clone, Copy)]
pub(crate) enum Shape {
    Flag,
    Integer,
    Size,
    Duration,
    Text,
    Choice(&'static [&'static str]),
    /// A list, or a single value that counts as a list of one.
    List(&'static Shape),
    /// A table whose keys the operator chooses.
    Map(&'static Shape),
    Table(&'static Table),
    Either(&'static [Shape]),
    OrFalse(&'static Shape),
}

impl Table {
    pub fn all_keys(&self) -> impl Iterator<Item = &'static Key> + use<> {
        let is_stream = std::ptr::eq(self, &STREAM);
        let settings = if self.takes_settings { SETTINGS.keys } else { &[] }.iter();
        self.keys
            .iter()
            .chain(self.shared_keys())
            .chain(settings.filter(move |key| !is_stream || STREAM_SETTINGS.contains(&key.name)))
    }

    /// Returns the keys that the table takes from others: a snippet has those of a site and of a route, a site has
    /// those of an action, `when` has a route's matchers, and `not` has the others of them.
    pub fn shared_keys(&self) -> impl Iterator<Item = &'static Key> + use<> {
        let tables = match self {
            _ if std::ptr::eq(self, &SNIPPET) => [SITE.keys, ROUTE.keys],
            _ if std::ptr::eq(self, &SITE) => [from_key("root"), &[]],
            _ if std::ptr::eq(self, &WHEN) => [before_key("strip_prefix"), &[]],
            _ if std::ptr::eq(self, &NOT) => [before_key("not"), &[]],
            _ => [&[][..]; 2],
        };
        tables.into_iter().flatten().filter(|key| !matches!(key.name, "hosts" | "use"))
    }

    pub fn key(&self, name: &str) -> Option<&'static Key> {
        self.all_keys().find(|key| key.name == name)
    }
}

impl Shape {
    /// Returns the table definition that this shape is or contains.
    pub fn table(self) -> Option<&'static Table> {
        match self {
            Self::Table(table) => Some(table),
            Self::List(inner) | Self::Map(inner) | Self::OrFalse(inner) => inner.table(),
            Self::Either(shapes) => shapes.iter().find_map(|shape| shape.table()),
            _ => None,
        }
    }
}

/// Returns the keys of a route that are matchers. They come first in its table.
pub(crate) fn matchers() -> impl Iterator<Item = &'static Key> {
    before_key("strip_prefix").iter()
}

/// Whether a key of a route is an action or one of its options. They come last in its table.
pub(crate) fn is_of_action(name: &str) -> bool {
    from_key("root").iter().any(|key| key.name == name)
}

fn before_key(name: &str) -> &'static [Key] {
    ROUTE.keys.split(|key| key.name == name).next().unwrap_or_default()
}

fn from_key(name: &str) -> &'static [Key] {
    &ROUTE.keys[before_key(name).len()..]
}

const fn key(name: &'static str, shape: Shape, description: &'static str) -> Key {
    Key { name, shape, default: None, description }
}

const fn key_with_default(name: &'static str, shape: Shape, default: &'static str, description: &'static str) -> Key {
    Key { name, shape, default: Some(Data::Text(Cow::Borrowed(default))), description }
}
