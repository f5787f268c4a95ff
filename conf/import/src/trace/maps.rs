//! The variables that `map` and `geo` define.

use std::cmp::Reverse;

use ipnet::IpNet;

use super::Trace;
use crate::{
    condition::{Condition, Test},
    nginx::units,
    pattern,
    syntax::Directive,
    value::{Part, Value},
};

impl<'a> Trace<'a, '_> {
    /// Returns the `map` or `geo` that defines a variable.
    pub fn table(&self, name: &str) -> Option<&'a Directive> {
        let tables = self.server.scope.all("map").iter().chain(self.server.scope.all("geo"));
        tables.copied().rfind(|table| table.args.last().is_some_and(|own| own.trim_start_matches('$') == name))
    }

    /// Looks a request up in a table. Returns `None` if no route can tell which entry applies.
    pub(super) fn look_up(&mut self, table: &'a Directive) -> Option<Value> {
        let entries = table.children().iter().filter(|entry| entry.name != "default" && entry.args.len() == 1);
        let default = table.children_named("default").next().map_or("", |entry| entry.arg(0));
        if table.name == "geo" {
            return self.look_up_client(table, entries.collect(), default);
        }
        let source = self.expand(table.arg(0));
        let has_hosts = table.children_named("hostnames").count() > 0;
        // nginx tries the plain strings, then the longest wildcard, and then the regexes in their order.
        let mut entries: Vec<_> = entries.collect();
        entries.sort_by_key(|entry| match &entry.name {
            key if key.starts_with('~') => (3, Reverse(0)),
            key if has_hosts && key.starts_with(['*', '.']) => (1, Reverse(key.len())),
            key if has_hosts && key.ends_with('*') => (2, Reverse(key.len())),
            _ => (0, Reverse(0)),
        });
        for entry in entries {
            if self.selects(&entry.name, &source, has_hosts)? {
                return Some(self.expand(entry.arg(0)));
            }
        }
        Some(self.expand(default))
    }

    fn selects(&mut self, key: &str, source: &Value, has_hosts: bool) -> Option<bool> {
        if let Some(regex) = key.strip_prefix('~') {
            let regex = self.server.regex(regex.trim_start_matches('*'), regex.starts_with('*'));
            return self.matches(source, &regex, true).filter(|&is_found| regex.is_exact || !is_found);
        }
        if let [Part::Placeholder("client_ip")] = source.parts() {
            return Some(self.meets(Condition::new(Test::Client(vec![units::network(key)?]))));
        }
        let literal = match pattern::escape(key.strip_prefix('\\').unwrap_or(key)) {
            host if has_hosts && key.starts_with('.') => format!(r"(.*\.)?{}", &host[2..]),
            host if has_hosts => host.replace(r"\*", ".+"),
            text => text,
        };
        // nginx ignores the case of plain strings. Methods and hosts have only one.
        let ignores_case = !matches!(source.parts(), [Part::Placeholder("method")]);
        self.compare(source, &self.server.regex(&format!("^{literal}$"), ignores_case), true)
    }

    /// Looks the client up in a `geo`, where the most specific network wins.
    fn look_up_client(&mut self, table: &Directive, entries: Vec<&Directive>, default: &str) -> Option<Value> {
        if table.args.len() == 2 && table.arg(0) != "$remote_addr" {
            return None;
        }
        let entries = entries.into_iter().map(|entry| Some((units::network(&entry.name)?, entry.arg(0))));
        let mut entries: Vec<(IpNet, &str)> = entries.collect::<Option<_>>()?;
        if entries.iter().any(|entry| entry.1 != entries[0].1) {
            entries.sort_by_key(|(network, value)| (Reverse(network.prefix_len()), *value));
        }
        for same in entries.chunk_by(|a, b| a.1 == b.1) {
            if self.meets(Condition::new(Test::Client(same.iter().map(|entry| entry.0).collect()))) {
                return Some(same[0].1.into());
            }
        }
        Some(default.into())
    }
}
