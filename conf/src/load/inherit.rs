//! Inheritance of settings, from `[defaults]` to a site to a route.
//!
//! [`inheritance`] is the one rule. The loader applies it, and records its result for `turnpike explain`.

use std::sync::Arc;

use foldhash::HashMap;

use super::site_logs::SiteLogs;
use crate::{
    document::Data,
    model::{Inheritance, Scope, Settings, WrittenSetting},
    read::Node,
};

/// The effective settings of `[defaults]`, a site or a route, with the other state that inner tables inherit.
#[derive(Clone)]
pub(super) struct Layer {
    pub settings: Arc<Settings>,
    /// `rate_limit.burst`, if it was set explicitly. Otherwise the burst is derived from each new rate.
    pub burst: Option<u32>,
    pub site_logs: SiteLogs,
}

/// Identifies the table that a layer is read from.
#[derive(Clone, Copy)]
pub(super) struct LayerScope<'a> {
    pub scope: Scope,
    /// The name of the site or stream. `[defaults]` has none.
    pub site: Option<&'a str>,
    /// The number of regex groups that placeholders may refer to.
    pub groups: usize,
    /// Returns a name for the table that is stable across reloads, for `RateLimit::id`.
    pub id: &'a dyn Fn() -> String,
}

/// The layers built so far, keyed by the parent's address and the layer's own text, so that identical tables share one
/// `Settings`. Each entry keeps its parent alive, so the address in the key cannot be reused.
#[derive(Default)]
pub(super) struct LayerCache(pub HashMap<String, (Layer, Arc<Settings>)>);

/// Decides how a setting combines with the inherited value.
fn inheritance(setting: Node) -> Inheritance {
    match setting.key {
        // These lists append to the inherited ones, so that a route's own list cannot let in a denied network or expose
        // PHP source.
        "deny" | "hide" if !setting.is_false() => Inheritance::Append,
        // A table here is a list of one entry.
        "allow" => Inheritance::Replace,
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
    let is_list = matches!(setting, "allow" | "deny");
    match (node.is_table() && !is_list).then(|| node.entries()).flatten() {
        Some(entries) => records.extend(entries.map(|entry| record(Some(entry.key), entry))),
        None => records.push(record(None, node)),
    }
}

/// Formats a value as TOML, with environment variables not expanded.
fn as_written(node: Node) -> String {
    let written = node.context.sources.written(node.origin);
    match node.data {
        Data::Text(_) if written.contains("${") => written.into(),
        Data::List(_) => format!("[{}]", node.items().map(as_written).collect::<Vec<_>>().join(", ")),
        Data::Table(_) => {
            let entries =
                node.entries().into_iter().flatten().map(|entry| format!("{} = {}", entry.key, as_written(entry)));
            format!("{{ {} }}", entries.collect::<Vec<_>>().join(", "))
        }
        other => other.to_string(),
    }
}
