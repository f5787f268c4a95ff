//! Lists the effective settings of a site or route, for `turnpike explain`.

use crate::{
    keys::{Key, SETTINGS, STREAM, Shape},
    model::{Config, Scope, Timeouts, WrittenSetting},
    source::Origin,
};

/// The effective value of one setting.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SettingInForce {
    /// The dotted key, such as `compress`, `timeouts.send` or `response_headers.X-Frame-Options`.
    pub key: String,
    /// The value as TOML, with environment variables not expanded.
    pub value: String,
    /// Where the value was set, or `None` for a built-in default.
    pub origin: Option<Origin>,
}

impl Config {
    /// Returns the effective settings of a route, or of a site's requests that match no route, in the order of the
    /// reference. Unset settings that have no default are left out.
    pub fn settings_in_force(&self, site: usize, route: Option<usize>) -> Vec<SettingInForce> {
        let scope = |route: Option<usize>| Scope::Site(site as u32, route.map(|route| route as u32));
        let scopes = [Some(Scope::Defaults), Some(scope(None)), route.map(|_| scope(route))];
        let written: Vec<_> = scopes.into_iter().flatten().flat_map(|scope| self.written_in(scope)).collect();
        let settings = route.map_or(&self.sites[site].settings, |route| &self.sites[site].routes[route].settings);
        let (mut all, is_stream) = (Vec::new(), self.sites[site].stream.is_some());
        for setting in SETTINGS.keys.iter().filter(|setting| !is_stream || STREAM.key(setting.name).is_some()) {
            if is_stream && setting.name == "timeouts" {
                all.extend(stream_timeouts(setting, &settings.timeouts, self.written_in(scope(None))));
                continue;
            }
            if is_stream && setting.name == "concurrency_limit" && settings.concurrency_limit.is_none() {
                continue;
            }
            let mut merged: Vec<&WrittenSetting> = Vec::new();
            for next in written.iter().filter(|next| next.setting == setting.name) {
                merged.retain(|old| !next.overrides(old));
                merged.push(next);
            }
            all.extend(merged.iter().map(|set| in_force(setting, set.subkey.as_deref(), &set.value, Some(set.origin))));
            all.extend(defaults(setting, &merged));
            // The default of `buffer_response` depends on the route's action.
            if setting.name == "buffer_response" && merged.is_empty() {
                let buffers = route.is_some_and(|route| self.sites[site].routes[route].buffers_response());
                all.push(in_force(setting, None, &buffers.to_string(), None));
            }
            // The default of `burst` depends on the rate.
            if let Some(limit) = settings.rate_limit.as_ref().filter(|_| setting.name == "rate_limit")
                && merged.iter().all(|set| set.subkey.as_deref() != Some("burst"))
            {
                all.push(in_force(setting, Some("burst"), &limit.burst.to_string(), None));
            }
        }
        all
    }

    fn written_in(&self, scope: Scope) -> impl Iterator<Item = &WrittenSetting> {
        let start = self.written.partition_point(|each| each.scope < scope);
        self.written[start..].iter().take_while(move |each| each.scope == scope)
    }
}

/// Returns a stream's timeouts. Those that it does not set itself depend on each other, so they count as defaults.
fn stream_timeouts<'a>(
    setting: &Key,
    timeouts: &Timeouts,
    own: impl Iterator<Item = &'a WrittenSetting>,
) -> [SettingInForce; 4] {
    let own: Vec<_> = own.filter(|set| set.setting == setting.name).collect();
    let Timeouts { connect, tunnel, send, upstream, .. } = timeouts;
    [("connect", connect), ("tunnel", tunnel), ("send", send), ("upstream", upstream)].map(|(key, timeout)| {
        let origin = own.iter().find(|set| set.subkey.as_deref() == Some(key)).map(|set| set.origin);
        in_force(setting, Some(key), &format!("\"{timeout:?}\""), origin)
    })
}

/// Returns the built-in defaults of a setting that no record in `merged` overrides.
fn defaults(setting: &Key, merged: &[&WrittenSetting]) -> Vec<SettingInForce> {
    let default = |key: &Key, subkey| Some(in_force(setting, subkey, &key.typed_default()?.to_string(), None));
    let is_on = matches!(setting.shape, Shape::Table(_)) || merged.iter().any(|set| set.subkey.is_some());
    match setting.shape.table() {
        Some(table) if is_on => {
            let is_unset = |key: &&Key| merged.iter().all(|set| set.subkey.as_deref() != Some(key.name));
            table.keys.iter().filter(is_unset).filter_map(|key| default(key, Some(key.name))).collect()
        }
        _ => default(setting, None).filter(|_| merged.is_empty()).into_iter().collect(),
    }
}

fn in_force(setting: &Key, subkey: Option<&str>, value: &str, origin: Option<Origin>) -> SettingInForce {
    let key = subkey.map_or(setting.name.into(), |subkey| format!("{}.{subkey}", setting.name));
    SettingInForce { key, value: value.into(), origin }
}
