//! Reads a table that has a fixed set of keys.

use super::Node;
use crate::{
    document::{Data, Entry},
    keys::{self, Table},
    report::MAX_SHOWN,
    source::Origin,
};

/// Reads the keys of one table, which have been checked against its definition in [`keys`].
#[derive(Clone, Copy)]
pub(crate) struct TableReader<'a> {
    pub node: Node<'a>,
    /// Whether the table has no unknown key. If it has one, a missing key is probably misspelled, and is not reported.
    pub all_keys_known: bool,
    table: &'static Table,
    entries: &'a [Entry],
}

impl<'a> Node<'a> {
    /// Opens a table and reports its unknown keys. A value that is not a table is reported, and read as an empty table.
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

    /// Opens a table that may be abbreviated to the value of its [main key](TableReader::main).
    pub fn fields_or_shorthand(self, table: &'static Table) -> TableReader<'a> {
        if self.is_table() { self.fields(table) } else { TableReader::empty(self, table) }
    }
}

impl<'a> TableReader<'a> {
    /// Returns a key's value. If a snippet has set it too, that is the last one.
    pub fn get(&self, key: &str) -> Option<Node<'a>> {
        debug_assert!(self.table.key(key).is_some(), "`{key}` is not listed for {}", self.table.name);
        self.entries.iter().rfind(|entry| entry.key == key).map(|entry| self.at(entry))
    }

    /// Iterates over the known keys that are present, in file order.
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

    /// Returns the required `key`, or the value itself if the table was abbreviated to it.
    pub fn main(&self, key: &str) -> Option<Node<'a>> {
        if self.node.is_table() { self.require(key) } else { Some(self.node) }
    }

    /// Reads a key that must be there unless its value is inherited.
    pub fn merge<T>(&self, key: &str, inherited: Option<T>, read: impl FnOnce(Node<'a>) -> Option<T>) -> Option<T> {
        if inherited.is_some() && self.get(key).is_none() { inherited } else { self.require(key).and_then(read) }
    }

    /// Reads a key. If it is missing or invalid, reads its default from [`keys`] instead.
    pub fn read<T>(&self, key: &str, read: impl Fn(Node<'a>) -> Option<T>) -> T {
        self.get(key).and_then(&read).unwrap_or_else(|| {
            let listed = self.table.key(key).and_then(|key| Some((key.name, key.default.as_ref()?)));
            let nowhere = Origin::default();
            let default =
                listed.map(|(key, data)| Node { key, data, key_origin: nowhere, origin: nowhere, ..self.node });
            default.and_then(&read).expect("the key has a valid default")
        })
    }

    /// Opens a nested table. A missing table is read as empty, so its keys have their defaults.
    pub fn table(&self, key: &str, table: &'static Table) -> Self {
        self.get(key).map_or(Self::empty(self.node, table), |node| node.fields(table))
    }

    /// Returns an empty table, whose keys all have their defaults.
    pub fn empty(node: Node<'a>, table: &'static Table) -> Self {
        Self { node, all_keys_known: true, table, entries: &[] }
    }

    /// Reports each of `keys` that is present, as working only with `needs`, which the caller has found absent.
    pub fn forbid(&self, keys: &[&str], needs: &str) {
        for node in keys.iter().filter_map(|key| self.get(key)).filter(|_| self.all_keys_known) {
            node.at_key().error(format!("`{}` works only with {needs}", node.key), "");
        }
    }
}
