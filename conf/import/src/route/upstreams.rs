//! `upstream` blocks, and the settings that nginx has on a location but Turnpike on an upstream.

use std::{cell::RefCell, net::IpAddr};

use super::unsupported;
use crate::{
    findings::Problem,
    nginx::{is_host_name, units},
    syntax::Directive,
    table::{Item, Table},
    trace::Trace,
};

/// The `[upstream.NAME]` tables that routes refer to.
#[derive(Default)]
pub struct Upstreams(RefCell<Vec<(String, Table)>>);

impl Upstreams {
    /// Returns what to write after `proxy` or `php`: an address if that says all, and else a table's name. `module` is
    /// the prefix of the directives that apply. Returns `None` if an address is invalid.
    pub fn refer(&self, trace: &mut Trace, module: &str, scheme: &str, authority: &str) -> Option<String> {
        let scope = trace.request.scope.clone();
        let block = scope.all("upstream").iter().find(|block| block.arg(0).eq_ignore_ascii_case(authority));
        let is_tls = matches!(scheme, "https" | "grpcs") || scheme == "stream" && scope.is_on("proxy_ssl");
        let prefix = match scheme {
            "https" | "grpcs" => "https://",
            "grpc" => "h2c://",
            _ => "",
        };
        let mut table = Table::default();
        let servers = match block {
            Some(block) => servers(trace, &mut table, block, prefix)?,
            None if prefix == "https://" => {
                vec![format!("{prefix}{}", address(authority, 443)?.trim_end_matches(":443")).into()]
            }
            None => vec![format!("{prefix}{}", address(authority, 80)?).into()],
        };
        if servers.len() > 1 {
            retries(trace, &mut table, module);
        }
        if is_tls {
            tls(trace, &mut table, module, scheme == "stream");
        }
        if scheme == "stream" && scope.is_on("proxy_protocol") {
            table.set("proxy_protocol", 1);
        }
        if let [Item::Text(address)] = &servers[..]
            && table.0.is_empty()
        {
            return Some(address.clone());
        }
        table.set("servers", Item::list(servers));
        Some(self.name(authority, table))
    }

    /// Returns the tables in the order of their first use.
    pub fn take(&self) -> Vec<(String, Table)> {
        self.0.take()
    }

    /// Returns the name of a table. One nginx upstream needs several if locations use it with different settings.
    fn name(&self, authority: &str, table: Table) -> String {
        let base = authority.replace(|each: char| !each.is_ascii_alphanumeric() && each != '_', "-");
        let mut known = self.0.borrow_mut();
        let names = (1..).map(|number| if number == 1 { base.clone() } else { format!("{base}-{number}") });
        let mut names = names.filter(|name| known.iter().all(|other| other.0 != *name || other.1 == table));
        let name = names.next().unwrap_or_default();
        if known.iter().all(|other| other.0 != name) {
            known.push((name.clone(), table));
        }
        name
    }
}

/// Adds the default port to an address, and returns `None` if it is not one.
fn address(text: &str, default_port: u16) -> Option<String> {
    if text.starts_with("unix:") {
        return Some(text.into());
    }
    let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
        Some((host, port)) => (host, port.parse().ok().filter(|&port| port > 0)?),
        None => (text, default_port),
    };
    (is_host_name(host) || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()).then(|| format!("{host}:{port}"))
}

fn servers(trace: &mut Trace, table: &mut Table, block: &Directive, prefix: &str) -> Option<Vec<Item>> {
    let lines: Vec<_> = block.children_named("server").collect();
    let mut servers = Vec::new();
    for line in &lines {
        let address = Item::from(format!("{prefix}{}", address(line.arg(0), 80)?));
        let weight = line.option("weight").and_then(|weight| weight.parse::<u64>().ok());
        let weight = weight.filter(|&weight| weight > 1 && lines.len() > 1).map(|weight| weight.min(1000).into());
        let [backup, down] = ["backup", "down"].map(|flag| line.has_arg(flag).then_some(true.into()));
        servers.push(match (weight, backup, down) {
            (None, None, None) => address,
            (weight, backup, down) => {
                Item::inline([("address", Some(address)), ("weight", weight), ("backup", backup), ("down", down)])
            }
        });
        if line.option("max_conns").is_some_and(|count| count != "0") {
            trace.report(Problem::new(line, "there is no limit for one backend; see `concurrency_limit`"));
        }
    }
    // One such as `ntlm` ties a connection to a client, which a shared pool must not ignore.
    block.children().iter().filter_map(unsupported).for_each(|problem| trace.report(problem));
    if lines.len() > 1 {
        balancing(trace, table, block, &lines);
    }
    (!servers.is_empty()).then_some(servers)
}

fn balancing(trace: &mut Trace, table: &mut Table, block: &Directive, servers: &[&Directive]) {
    for line in block.children() {
        match &*line.name {
            "least_conn" => table.set("balance", "least-busy"),
            "random" if line.has_arg("two") => table.set("balance", "least-busy"),
            "ip_hash" => table.set("balance", "hash"),
            "hash" => match trace.expand(line.arg(0)) {
                key if key.unknown().is_some() => trace.report(Problem::new(line, "choose a key for `hash`")),
                key => {
                    table.set("balance", "hash");
                    table.set("hash", key);
                }
            },
            _ => {}
        }
    }
    // nginx has these for each server, and Turnpike for the whole upstream.
    let option = |name| servers.iter().find_map(|line| line.option(name));
    match (
        option("max_fails").and_then(|count| count.parse::<u64>().ok()),
        option("fail_timeout").and_then(units::time),
    ) {
        (Some(0), _) | (_, Some(0)) => table.set("max_fails", 0),
        (count, time) => {
            count.inspect(|&count| table.set("max_fails", count));
            time.inspect(|&time| table.set("fail_timeout", units::time_text(time)));
        }
    }
}

fn retries(trace: &Trace, table: &mut Table, module: &str) {
    let scope = &trace.request.scope;
    let tries = scope.get(&format!("{module}_next_upstream_tries")).and_then(|line| line.arg(0).parse::<u64>().ok());
    tries.filter(|&tries| tries > 0).inspect(|&tries| table.set("tries", tries.min(100)));
    let Some(line) = scope.get(&format!("{module}_next_upstream")) else { return };
    let statuses: Vec<u64> = line.args.iter().filter_map(|case| case.strip_prefix("http_")?.parse().ok()).collect();
    if line.has_arg("off") {
        table.set("tries", 1);
    } else if !statuses.is_empty() {
        table.set("retry_on", Item::List(statuses.into_iter().map(Item::from).collect()));
    }
    if line.has_arg("non_idempotent") {
        trace.server.notes.add_at(line, "a POST or PATCH that an app may have seen is never sent again");
    }
}

fn tls(trace: &mut Trace, table: &mut Table, module: &str, is_stream: bool) {
    let (scope, server) = (trace.request.scope.clone(), trace.server);
    for (key, directive) in [("ca", "trusted_certificate"), ("cert", "certificate"), ("key", "certificate_key")] {
        if let Some(line) = scope.get(&format!("{module}_ssl_{directive}")) {
            table.set_field("tls", key, server.config_path(line.arg(0)));
        }
    }
    if let Some(line) = scope.get(&format!("{module}_ssl_name")).filter(|line| line.arg(0) != "$proxy_host") {
        match trace.expand(line.arg(0)).constant() {
            Some(name) => table.set_field("tls", "name", name),
            None => trace.report(Problem::new(line, "`tls.name` of an upstream is one fixed name")),
        }
    }
    match scope.flag(&format!("{module}_ssl_verify")) {
        Some(false) => table.set_field("tls", "verify", false),
        Some(true) => {}
        None => server
            .notes
            .add("The certificates of TLS upstreams are verified. A self-signed one needs the upstream's `tls.ca`."),
    }
    if is_stream && !table.has("tls") {
        table.set_field("tls", "verify", true);
    }
}
