//! A table with a fixed set of keys.

use super::Node;
use crate::{
    document::{Data, Entry},
    keys::{self, Table},
    report::MAX_SHOWN,
    source::Origin,
};

/// A table whose keys have been checked against its entry in [`keys`].
#[derive(Clone, Copy)]
pub(crate) struct TableReader<'a> {
    pub node: Node<'a>,
    /// Whether all its keys are known. If not, one that seems to be missing is likely just misspelled.
    pub all_keys_known: bool,
    table: &'static Table,
    entries: &'a [Entry],
}

impl<'a> Node<'a> {
    /// Opens a table and reports its unknown keys. A value that is no table is reported, and reads as an empty one.
    pub fn fields(self, table: &'static Table) -> TableReader<'a> {
        let mut fields = TableReader { node: self, all_keys_known: self.is_table(), table, entries: &[] };
        let Data::Table(entries) = self.data else {
            self.expected::<()>("a table", keys::list_keys(table));
            return fields;
        };
        fields.entries = entries;
        for entry in entries.iter().filter(|entry| table.key(&entry.key).is_none()) {
            let shown = self.context.error_count() < MAX_SHOWN;
            let hint = if shown { keys::hint_for_unknown(&entry.key, table) } else { String::new() };
            self.context.error(entry.origin, format!("unknown key `{}` in {}", entry.key, table.name), hint);
            fields.all_keys_known = false;
        }
        fields
    }

    /// Opens a table that may be written as the value of its [main key](Fields::main) alone.
    pub fn fields_or_shorthand(self, table: &'static Table) -> TableReader<'a> {
        if self.is_table() { self.fields(table) } else { TableReader::empty(self, table) }
    }
}

impl<'a> TableReader<'a> {
    pub fn get(&self, key: &str) -> Option<Node<'a>> {
        debug_assert!(self.table.key(key).is_some(), "`{key}` is not listed for {}", self.table.name);
        self.entries.iter().find(|entry| entry.key == key).map(|entry| self.at(entry))
    }

    /// Every known key that is there, in file order.
    pub fn iter(&self) -> impl Iterator<Item = Node<'a>> {
        self.entries.iter().filter(|entry| self.table.key(&entry.key).is_some()).map(|entry| self.at(entry))
    }

    fn at(&self, entry: &'a Entry) -> Node<'a> {
        Node { key_origin: entry.origin, ..self.node.context.node(&entry.key, &entry.value) }
    }

    pub fn require(&self, key: &str) -> Option<Node<'a>> {
        let node = self.get(key);
        if node.is_none() && self.all_keys_known {
            let description = self.table.key(key).map_or("", |key| key.description);
            self.node.error(format!("{} needs `{key}`", self.table.name), format!("`{key}`: {description}"));
        }
        node
    }

    /// The key that a shorthand stands for.
    pub fn main(&self, key: &str) -> Option<Node<'a>> {
        if self.node.is_table() { self.require(key) } else { Some(self.node) }
    }

    /// Reads a key that must be there unless its value is inherited.
    pub fn merge<T>(&self, key: &str, inherited: Option<T>, read: impl FnOnce(Node<'a>) -> Option<T>) -> Option<T> {
        if inherited.is_some() && self.get(key).is_none() { inherited } else { self.require(key).and_then(read) }
    }

    /// Reads a key, or else its default from [`keys`].
    pub fn read<T>(&self, key: &str, read: impl Fn(Node<'a>) -> Option<T>) -> T {
        self.get(key).and_then(&read).unwrap_or_else(|| {
            let listed = self.table.key(key).and_then(|key| Some((key.name, key.default.as_ref()?)));
            let nowhere = Origin::default();
            let default =
                listed.map(|(key, data)| Node { key, data, key_origin: nowhere, origin: nowhere, ..self.node });
            default.and_then(&read).expect("the key has a valid default")
        })
    }

    /// Opens a table under this one. One that is missing reads as empty, and so gives its defaults.
    pub fn table(&self, key: &str, table: &'static Table) -> Self {
        self.get(key).map_or(Self::empty(self.node, table), |node| node.fields(table))
    }

    /// A table that has only its defaults.
    pub fn empty(node: Node<'a>, table: &'static Table) -> Self {
        Self { node, all_keys_known: true, table, entries: &[] }
    }

    /// Reports each of `keys` that is there although it only works beside something that is not.
    pub fn forbid(&self, keys: &[&str], needs: &str) {
        for node in keys.iter().filter_map(|key| self.get(key)).filter(|_| self.all_keys_known) {
            node.at_key().error(format!("`{}` works only with {needs}", node.key), "");
        }
    }
}
