//! The settings as they are written in the files, kept so that `turnpike explain` can name the line of each.

use crate::source::Origin;

/// The table that a setting is written in. The order is that of loading, and of inheritance.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Scope {
    Defaults,
    /// The index of a site, and optionally of one of its routes.
    Site(u32, Option<u32>),
}

/// How a setting combines with the value that it inherits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Inheritance {
    /// The inherited value is dropped.
    Replace,
    /// Each key of a table overrides the same key of the inherited table.
    MergeByKey,
    /// A list is added to the inherited lists.
    Append,
}

/// One setting as it is written. A table has one record for each of its keys.
#[derive(Debug)]
pub(crate) struct WrittenSetting {
    pub scope: Scope,
    pub setting: &'static str,
    /// The key within the setting's table, such as `send` in `timeouts.send`.
    pub subkey: Option<Box<str>>,
    pub value: Box<str>,
    pub inheritance: Inheritance,
    pub origin: Origin,
}

impl WrittenSetting {
    /// Whether this record overrides `old`, an inherited record of the same setting.
    pub fn overrides(&self, old: &Self) -> bool {
        // Header names and extensions ignore letter case, and `css`, `.css` and `*.css` are one extension.
        let key = |record: &Self| Some(record.subkey.as_ref()?.trim_start_matches(['*', '.']).to_ascii_lowercase());
        match self.inheritance {
            Inheritance::MergeByKey if old.inheritance == Inheritance::MergeByKey => key(self) == key(old),
            Inheritance::Append => old.inheritance != Inheritance::Append,
            _ => true,
        }
    }
}
