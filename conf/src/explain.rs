//! Putting a loaded config back into words, for `turnpike explain`.

use std::fmt;

use crate::{
    Config, Matcher, Origin, Pattern,
    document::Data,
    keys::{Key, SETTINGS, Shape},
    read::Node,
};

/// Where settings stand. The order is that of loading, and of merging.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Scope {
    Defaults,
    /// A site, and one of its routes.
    Site(u32, Option<u32>),
}

/// One setting, or one key of a table setting, as a file has it.
#[derive(Debug)]
pub(crate) struct Written {
    pub scope: Scope,
    pub setting: &'static str,
    pub inner: Option<Box<str>>,
    pub value: Box<str>,
    pub origin: Origin,
}

impl Written {
    /// Records a setting. A table gives one record for each of its keys.
    pub fn record(scope: Scope, setting: &'static str, node: Node, records: &mut Vec<Self>) {
        let record = |inner: Option<&str>, node: Node| Self {
            scope,
            setting,
            inner: inner.map(Box::from),
            value: as_written(node).into(),
            origin: node.key_origin,
        };
        match node.is_table().then(|| node.entries()).flatten() {
            Some(entries) => records.extend(entries.map(|entry| record(Some(entry.key), entry))),
            None => records.push(record(None, node)),
        }
    }

    /// A whole value and a table replace each other, while a key of a table replaces only its like. Letter case does
    /// not count in header names, extensions and status classes, nor does what stands before an extension.
    /// `deny` lists add up.
    fn replaces(&self, old: &Self) -> bool {
        if self.setting == "deny" {
            return [self, old].iter().any(|each| each.value.trim_matches('"').eq_ignore_ascii_case("false"));
        }
        let (Some(new), Some(old)) = (&self.inner, &old.inner) else { return true };
        new.trim_start_matches(['*', '.']).eq_ignore_ascii_case(old.trim_start_matches(['*', '.']))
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

/// A setting that holds at some place.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SettingInForce {
    /// Such as `compress`, `timeouts.send` or `response_headers.X-Frame-Options`.
    pub key: String,
    /// As it would stand in a file, with environment variables as they are written.
    pub value: String,
    /// Where it was set. `None` for a built-in default.
    pub origin: Option<Origin>,
}

impl Config {
    /// The settings that hold for a route, or for a site's requests that find no route, in the order of the
    /// reference. Those that have no default and are set nowhere are left out.
    pub fn settings_in_force(&self, site: usize, route: Option<usize>) -> Vec<SettingInForce> {
        let scope = |route: Option<usize>| Scope::Site(site as u32, route.map(|route| route as u32));
        let scopes = [Some(Scope::Defaults), Some(scope(None)), route.map(|_| scope(route))];
        let written: Vec<_> = scopes.into_iter().flatten().flat_map(|scope| self.written_in(scope)).collect();
        let settings = route.map_or(&self.sites[site].settings, |route| &self.sites[site].routes[route].settings);
        let mut all = Vec::new();
        for setting in SETTINGS.keys {
            let mut merged: Vec<&Written> = Vec::new();
            for next in written.iter().filter(|next| next.setting == setting.name) {
                merged.retain(|old| !next.replaces(old));
                merged.push(next);
            }
            all.extend(merged.iter().map(|set| in_force(setting, set.inner.as_deref(), &set.value, Some(set.origin))));
            all.extend(defaults(setting, &merged));
            // This default follows from the action.
            if setting.name == "buffer_response" && merged.is_empty() {
                let buffers = route.is_some_and(|route| self.sites[site].routes[route].buffers_response());
                all.push(in_force(setting, None, &buffers.to_string(), None));
            }
            // This default follows from the rate.
            if let Some(limit) = settings.rate_limit.as_ref().filter(|_| setting.name == "rate_limit")
                && merged.iter().all(|set| set.inner.as_deref() != Some("burst"))
            {
                all.push(in_force(setting, Some("burst"), &limit.burst.to_string(), None));
            }
        }
        all
    }

    fn written_in(&self, scope: Scope) -> impl Iterator<Item = &Written> {
        let start = self.written.partition_point(|each| each.scope < scope);
        self.written[start..].iter().take_while(move |each| each.scope == scope)
    }
}

/// The built-in values of a setting that nothing in `merged` replaces.
fn defaults(setting: &Key, merged: &[&Written]) -> Vec<SettingInForce> {
    let default = |key: &Key, inner| Some(in_force(setting, inner, &key.typed_default()?.to_string(), None));
    let is_on = matches!(setting.shape, Shape::Table(_)) || merged.iter().any(|set| set.inner.is_some());
    match setting.shape.table() {
        Some(table) if is_on => {
            let is_unset = |key: &&Key| merged.iter().all(|set| set.inner.as_deref() != Some(key.name));
            table.keys.iter().filter(is_unset).filter_map(|key| default(key, Some(key.name))).collect()
        }
        _ => default(setting, None).filter(|_| merged.is_empty()).into_iter().collect(),
    }
}

fn in_force(setting: &Key, inner: Option<&str>, value: &str, origin: Option<Origin>) -> SettingInForce {
    let key = inner.map_or(setting.name.into(), |inner| format!("{}.{inner}", setting.name));
    SettingInForce { key, value: value.into(), origin }
}

/// As it would stand in a file, such as `prefix = "/api"`.
impl fmt::Display for Matcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quoted = |text: &str| format!("{text:?}");
        let patterns = |list: &[Pattern]| list.iter().map(|regex| format!("'{regex}'")).collect();
        let (key, values): (String, Vec<String>) = match self {
            Self::Path(list) => ("path".into(), list.iter().map(|path| quoted(path)).collect()),
            Self::Prefix(list) => {
                ("prefix".into(), list.iter().map(|path| quoted(if path.is_empty() { "/" } else { path })).collect())
            }
            Self::Ext(list) => ("ext".into(), list.iter().map(|ext| quoted(ext.trim_start_matches('.'))).collect()),
            Self::Methods(list) => ("methods".into(), list.iter().map(|method| quoted(method)).collect()),
            Self::Client(list) => ("client".into(), list.iter().map(|network| format!("\"{network}\"")).collect()),
            Self::Regex(list) => ("regex".into(), patterns(list)),
            Self::Header(name, list) => (format!("header.{name}"), patterns(list)),
            Self::Query(name, list) => (format!("query.{name}"), patterns(list)),
        };
        match values.as_slice() {
            [one] => write!(f, "{key} = {one}"),
            many => write!(f, "{key} = [{}]", many.join(", ")),
        }
    }
}
