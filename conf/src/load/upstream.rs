//! Loads `[upstream.NAME]`.

use std::ops::RangeInclusive;

use crate::{
    keys,
    model::{Address, Balance, HealthCheck, Keepalive, Protocol, ProxyProtocol, Upstream, UpstreamServer, UpstreamTls},
    read::{Node, Scheme, TableReader, TemplateUse},
};

/// Reads a named upstream. Also returns the scheme that its servers are written with, or that its `tls` implies.
pub(super) fn named(node: Node) -> (Upstream, Option<Scheme>) {
    let fields = node.fields(&keys::UPSTREAM);
    let listed = fields.require("servers").and_then(|servers| servers.non_empty_list(server)).unwrap_or_default();
    let implied = fields.get("tls").map(|_| Scheme::Https);
    let scheme = listed.iter().find_map(|(_, scheme, _)| *scheme).or(implied);
    let spoken = |scheme: Option<Scheme>| scheme.or(implied).unwrap_or(Scheme::Http);
    if let Some((_, first, _)) = listed.first() {
        for (_, other, node) in listed.iter().filter(|(_, other, _)| spoken(*other) != spoken(*first)) {
            let message = format!("one upstream cannot mix {} and {} servers", spoken(*first), spoken(*other));
            node.error(
                message,
                "write the same scheme before each address; with none, it is http:// unless there is `tls`",
            );
        }
        if scheme != Some(Scheme::Https) {
            fields.forbid(&["tls"], "servers that start with https:// or have no scheme");
        }
        if listed.iter().all(|(server, ..)| server.backup) {
            node.error("every server of this upstream is a `backup`", "at least one must not be");
        }
        if listed.iter().all(|(server, ..)| server.down) {
            node.warn("every server of this upstream is `down`", "its requests get 503");
        }
    }
    let servers = listed.into_iter().map(|(server, ..)| server).collect();
    (upstream(node.key.into(), scheme, servers, fields), scheme)
}

/// Builds the upstream for an address that is written directly in a route.
pub(super) fn single(at: Node, name: String, scheme: Option<Scheme>, address: Address) -> Upstream {
    let servers = vec![UpstreamServer { address, weight: 1, backup: false, down: false }];
    upstream(name, scheme, servers, TableReader::empty(at, &keys::UPSTREAM))
}

fn upstream(name: String, scheme: Option<Scheme>, servers: Vec<UpstreamServer>, fields: TableReader) -> Upstream {
    let tls = tls(fields.table("tls", &keys::UPSTREAM_TLS));
    let is_nameless = |server: &UpstreamServer| matches!(server.address, Address::Unix(_));
    if scheme == Some(Scheme::Https) && tls.name.is_none() && servers.iter().any(is_nameless) {
        fields.node.error("TLS over a unix socket needs a name to verify", "set `tls.name` in an [upstream.NAME]");
    }
    Upstream {
        name,
        protocol: match scheme {
            None | Some(Scheme::Http) => Protocol::Http,
            Some(Scheme::Https) => Protocol::Https(Box::new(tls)),
            Some(Scheme::H2c) => Protocol::H2c,
        },
        servers,
        balance: balance(fields),
        sticky_key: fields.get("sticky_key").and_then(Node::non_empty_line).map(String::from),
        tries: fields.read("tries", |node| node.integer(1..=100)),
        retry_on: retry_on(fields),
        max_fails: fields.read("max_fails", |node| node.integer(0..=1_000_000)),
        fail_timeout: fields.read("fail_timeout", Node::duration),
        health: fields.get("health").and_then(Node::unless_false).and_then(|node| health(node.fields(&keys::HEALTH))),
        slow_start: fields.read("slow_start", Node::duration),
        keepalive: keepalive(fields),
        resolve_every: fields.read("resolve_every", Node::positive_duration),
        proxy_protocol: fields.get("proxy_protocol").and_then(Node::unless_false).and_then(proxy_protocol),
    }
}

fn proxy_protocol(node: Node) -> Option<ProxyProtocol> {
    match node {
        _ if node.is("1") || node.is("v1") => Some(ProxyProtocol::V1),
        _ if node.is("2") || node.is("v2") => Some(ProxyProtocol::V2),
        _ => node.expected("1 or 2", "this is the version of the PROXY protocol; nginx sends 1"),
    }
}

fn server(node: Node<'_>) -> Option<(UpstreamServer, Option<Scheme>, Node<'_>)> {
    let fields = node.fields_or_shorthand(&keys::UPSTREAM_SERVER);
    let weight = fields.read("weight", |node| node.integer(1..=1000));
    let backup = fields.read("backup", Node::flag);
    let down = fields.read("down", Node::flag);
    let node = fields.main("address")?;
    let endpoint = node.endpoint()?;
    Some((UpstreamServer { address: endpoint.address, weight, backup, down }, endpoint.scheme, node))
}

fn retry_on(fields: TableReader) -> Vec<RangeInclusive<u16>> {
    let statuses = |node: Node| match node.scalar().map(|text| text.trim().parse()) {
        Some(Ok(status @ 400..=599)) => Some(status..=status),
        _ if node.is("5xx") => Some(500..=599),
        _ => node.expected(r#"a status from 400 to 599, or "5xx""#, "errors and timeouts are retried without this"),
    };
    let Some(node) = fields.get("retry_on").and_then(Node::unless_false) else { return Vec::new() };
    if fields.get("tries").is_some_and(|tries| tries.is("1")) {
        node.at_key().warn("`retry_on` has no effect with `tries = 1`", "a retry is a second try");
    }
    node.list(statuses).unwrap_or_default()
}

fn balance(fields: TableReader) -> Balance {
    let kinds: [(_, fn(_) -> _); 4] = [
        ("round-robin", |_| Balance::RoundRobin),
        ("least-busy", |_| Balance::LeastBusy),
        ("hash", Balance::Hash),
        ("sticky", |_| Balance::Sticky),
    ];
    // All nine groups are allowed here. `UpstreamTable::record_use` checks them against each route's regex.
    let key = fields.read("hash", |node| node.template(TemplateUse::Value, 9));
    let balance = fields.read("balance", |node| node.choice(&kinds))(key);
    if !matches!(balance, Balance::Hash(_)) {
        fields.forbid(&["hash"], r#"`balance = "hash"`"#);
    }
    if !matches!(balance, Balance::Sticky) {
        fields.forbid(&["sticky_key"], r#"`balance = "sticky"`"#);
    }
    balance
}

fn health(fields: TableReader) -> Option<HealthCheck> {
    let count = |key| fields.read(key, |node| node.integer(1..=1000));
    let (fails, passes) = (count("fails"), count("passes"));
    let (every, timeout) =
        (fields.read("every", Node::positive_duration), fields.read("timeout", Node::positive_duration));
    let host = fields.get("host").and_then(|node| node.site_host().and_then(|_| node.line())).map(String::from);
    let path = match (fields.read("connect", Node::flag), fields.get("path")) {
        (false, Some(path)) => Some(path.request_target(path.line()?)?),
        (false, None) if fields.all_keys_known => {
            return fields.node.reject("`health` needs `path`", "or write `connect = true` to check by connecting");
        }
        _ => {
            fields.forbid(&["path", "host"], "an HTTP check, and this one has `connect = true`");
            None
        }
    };
    Some(HealthCheck { path, host, every, timeout, fails, passes })
}

fn keepalive(upstream: TableReader) -> Keepalive {
    let is_off = upstream.get("keepalive").is_some_and(Node::is_false);
    let fields = if is_off {
        TableReader::empty(upstream.node, &keys::KEEPALIVE)
    } else {
        upstream.table("keepalive", &keys::KEEPALIVE)
    };
    let max = if is_off { 0 } else { fields.read("max", |node| node.integer(0..=100_000)) };
    Keepalive { idle: fields.read("idle", Node::positive_duration), max }
}

fn tls(fields: TableReader) -> UpstreamTls {
    let file = |key| fields.get(key).and_then(Node::file);
    for (one, other) in [("cert", "key"), ("key", "cert")] {
        if fields.get(other).is_none() {
            fields.forbid(&[one], &format!("`{other}`"));
        }
    }
    UpstreamTls {
        ca: file("ca"),
        name: fields.get("name").and_then(Node::server_name),
        identity: file("cert").zip(file("key")),
        verify: fields.read("verify", Node::flag),
    }
}
