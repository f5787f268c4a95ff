//! `[server]`. Some of its keys can differ between nginx's servers, and then the first value is taken.

use std::fs;

use super::{Context, Document};
use crate::{
    findings::Problem,
    nginx::{Scope, units},
    route::{is_token, set_time},
    syntax::Directive,
    table::Item,
};

/// Turnpike's default for `keepalive_timeout`.
const KEEPALIVE: u64 = 75 * units::SECOND;
/// Turnpike's default for `max_header_size`, and the limit on it.
const HEADER_SIZES: (u64, u64) = (64 << 10, 1 << 20);

pub(super) fn add(context: &Context, servers: &[Scope], document: &mut Document) {
    let first = |name: &str| servers.iter().find_map(|server| server.get(name));
    let (main, keys) = (&context.main, &mut document.server);
    if let Some(line) = main.get("user") {
        let passwd = fs::read_to_string("/etc/passwd").unwrap_or_default();
        match passwd.lines().any(|account| account.split(':').next() == Some(line.arg(0))) {
            true => keys.set("user", line.arg(0)),
            false => {
                context.notes.add_at(line, "this machine has no such user; set `server.user` if the files need one")
            }
        }
    }
    // One worker is nginx's default, and seldom a choice.
    let workers = main.get("worker_processes").and_then(|line| line.arg(0).parse::<u64>().ok());
    workers.filter(|count| (2..=1024).contains(count)).inspect(|&count| keys.set("workers", count));
    // nginx needs a short timeout to free its connections, while Turnpike closes idle ones when it runs out.
    let is_short = |line: &&Directive| units::time(line.arg(0)).is_some_and(|time| (1..KEEPALIVE).contains(&time));
    if let Some(line) = first("keepalive_timeout").filter(is_short) {
        context.notes.add_at(line, "idle connections stay for 75 s, or until their place is needed");
    }
    let keepalive = first("keepalive_timeout").filter(|line| !is_short(line));
    // A config that spells out nginx's default gets what one that leaves it out does.
    let header = first("client_header_timeout").filter(|line| units::time(line.arg(0)) != Some(60 * units::SECOND));
    if header.is_none() && !servers.is_empty() {
        context.notes.add("A client has 15 s to send its headers (nginx: 60 s). `server.header_timeout` changes that.");
    }
    for (key, line, default) in [
        ("drain_timeout", main.get("worker_shutdown_timeout"), units::HOUR),
        ("keepalive_timeout", keepalive, KEEPALIVE),
        ("header_timeout", header, 15 * units::SECOND),
    ] {
        document.general_problems.extend(set_time(keys, key, "", line, default).err());
    }
    let header_size = first("large_client_header_buffers").and_then(|line| units::size(line.arg(1)));
    header_size
        .filter(|&size| size > HEADER_SIZES.0)
        .inspect(|size| keys.set("max_header_size", units::size_text(HEADER_SIZES.1.min(*size))));
    if servers.iter().flat_map(|server| server.own("listen")).any(|line| line.has_arg("quic")) {
        keys.set("http3", true);
    }
    let caches = ["proxy_cache_path", "fastcgi_cache_path", "uwsgi_cache_path"]
        .iter()
        .flat_map(|name| servers.first().map(|server| server.all(name)));
    let cache_size =
        caches.flatten().filter_map(|line| units::size(line.option("max_size")?)).fold(0, u64::saturating_add);
    if cache_size > 0 && cache_size != 1 << 30 {
        keys.set("cache_size", units::size_text(cache_size));
    }
    trusted_proxies(context, document);
}

fn trusted_proxies(context: &Context, document: &mut Document) {
    let all = context.main.block().descendants();
    let named = |name: &'static str| all.iter().filter(move |line| line.name == name && line.arg(0) != "unix:");
    let mut networks = Vec::new();
    for line in named("set_real_ip_from") {
        match units::network(line.arg(0)).map(|network| units::network_text(&network)) {
            Some(network) if networks.contains(&network) => {}
            Some(network) => networks.push(network),
            None => document
                .general_problems
                .push(Problem::new(line, "list this proxy's addresses in `server.trusted_proxies`")),
        }
    }
    if networks.is_empty() {
        return;
    }
    document.server.set("trusted_proxies", Item::list(networks));
    context.notes.add("`server.trusted_proxies` holds for all sites, and these proxies may set X-Forwarded-Proto too.");
    let header = named("real_ip_header").next().map_or("X-Real-IP", |line| line.arg(0));
    if !header.eq_ignore_ascii_case("X-Forwarded-For") && header != "proxy_protocol" && is_token(header) {
        document.server.set("client_ip_header", header);
    }
    let others = named("real_ip_header").filter(|line| !line.arg(0).eq_ignore_ascii_case(header));
    document
        .general_problems
        .extend(others.map(|line| Problem::new(line, "`server.client_ip_header` is the same for all sites")));
}
