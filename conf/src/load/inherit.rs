//! Inheritance of settings, from `[defaults]` to a site to a route.
//!
//! [`inheritance`] is the one rule. The loader applies it, and records its result for `turnpike explain`.

use std::sync::Arc;

use foldhash::HashMap;

use crate::{
    document::Data,
    model::{Inheritance, Scope, Settings, WrittenSetting},
    read::Node,
};

/// The settings in force at one place, and what else the places under it inherit.
#[derive(Clone)]
pub(super) struct Layer {
    pub settings: Arc<Settings>,
    /// `rate_limit.burst` if it was given. If not, it follows each new rate.
    pub burst: Option<u32>,
}

/// Where a layer stands.
#[derive(Clone, Copy)]
pub(super) struct LayerScope<'a> {
    pub scope: Scope,
    /// How many regex groups placeholders may name here.
    pub groups: usize,
    /// A name for the place that outlasts a reload.
    pub id: &'a dyn Fn() -> String,
}

/// The layers made so far, by their parent and their own text: places that say the same share one `Settings`.
/// Each entry holds its parent too, so that no other `Settings` can take the address that stands in the key.
#[derive(Default)]
pub(super) struct LayerCache(pub HashMap<String, (Layer, Arc<Settings>)>);

/// Decides how a setting combines with the inherited value.
fn inheritance(setting: Node) -> Inheritance {
    match setting.key {
        // These add up, so that a route's own list cannot let in a denied network or expose PHP source.
        "deny" | "hide" if !setting.is_false() => Inheritance::Append,
        _ if setting.is_table() => Inheritance::MergeByKey,
        _ => Inheritance::Replace,
    }
}

/// Resets `inherited` if the setting replaces it. Returns the setting to merge into it, or `None` for `false`.
pub(super) fn inherit<'a, T: Default>(setting: Node<'a>, inherited: &mut T) -> Option<Node<'a>> {
    if inheritance(setting) == Inheritance::Replace {
        *inherited = T::default();
    }
    setting.unless_false()
}

/// Adds a setting to the `records` that `turnpike explain` shows.
pub(super) fn record(scope: Scope, setting: &'static str, node: Node, records: &mut Vec<WrittenSetting>) {
    let record = |subkey: Option<&str>, value: Node| WrittenSetting {
        scope,
        setting,
        subkey: subkey.map(Box::from),
        value: as_written(value).into(),
        inheritance: inheritance(node),
        origin: value.key_origin,
    };
    match node.is_table().then(|| node.entries()).flatten() {
        Some(entries) => records.extend(entries.map(|entry| record(Some(entry.key), entry))),
        None => records.push(record(None, node)),
    }
}

/// A value much as it stands in its file, with no variable filled in.
fn as_written(node: Node) -> String {
    let written = node.context.sources.written(node.origin);
    match node.data {
        Data::Text(_) if written.contains("${") => written.into(),
        Data::List(_) => format!("[{}]", node.items().map(as_written).collect::<Vec<_>>().join(", ")),
        other => other.to_string(),
    }
}
