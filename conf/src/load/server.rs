//! `[server]` and `[log]`.

use foldhash::HashMap;

use crate::{
    FileCache, FileRef, Level, Log, LogFormat, LogTarget, Origin, Part, Server, keys,
    read::{Fields, Node, Place},
};

const MAX_WORKERS: usize = 1024;

pub(super) fn server(fields: Fields) -> Server {
    let cache_is_off = fields.get("file_cache").is_some_and(Node::is_false);
    Server {
        workers: fields.read("workers", workers),
        user: fields.get("user").and_then(Node::non_empty_line).map(String::from),
        user_origin: fields.get("user").map(|node| node.origin).unwrap_or_default(),
        pid_file: fields.get("pid_file").and_then(Node::file),
        control_socket: fields
            .get("control_socket")
            .and_then(|node| Some(FileRef { path: node.socket_path()?, origin: node.origin })),
        max_connections: fields.get("max_connections").and_then(|node| node.integer(1..=10_000_000)),
        offload_threads: fields.read("offload_threads", |node| node.integer(1..=256)),
        file_cache: (!cache_is_off).then(|| file_cache(fields.table("file_cache", &keys::FILE_CACHE))),
        header_timeout: fields.read("header_timeout", Node::period),
        keepalive_timeout: fields.read("keepalive_timeout", Node::duration),
        max_header_size: fields.read("max_header_size", |node| node.size_within(1 << 10..=1 << 20)) as usize,
        drain_timeout: fields.read("drain_timeout", Node::duration),
        stop_timeout: fields.read("stop_timeout", Node::duration),
        trusted_proxies: fields.get("trusted_proxies").and_then(|node| node.list(Node::network)).unwrap_or_default(),
        temp_dir: fields.get("temp_dir").and_then(Node::path).unwrap_or_else(std::env::temp_dir),
        max_spool: fields.read("max_spool", Node::size),
        sandbox: fields.read("sandbox", Node::flag),
    }
}

/// Or else the first sign would be a 503 for some large upload. A worker's sandbox admits only what exists at its start.
pub(super) fn check_temp_dir(server: &Server, fields: Fields) {
    if !server.temp_dir.is_dir() {
        fields.get("temp_dir").unwrap_or(fields.node).warn(
            format!("{} is not a directory, so large uploads will get 503", server.temp_dir.display()),
            "create it before the server starts or reloads, or set server.temp_dir to another",
        );
    }
}

fn workers(node: Node) -> Option<Option<usize>> {
    match node.scalar().and_then(|text| text.trim().parse().ok()) {
        Some(count @ 1..=MAX_WORKERS) => Some(Some(count)),
        _ if node.is("auto") => Some(None),
        _ => node.expected(&format!(r#""auto" or a whole number from 1 to {MAX_WORKERS}"#), ""),
    }
}

fn file_cache(fields: Fields) -> FileCache {
    FileCache { size: fields.read("size", Node::size), check_every: fields.read("check_every", Node::duration) }
}

/// The log with its targets still to come, and the index of the access log.
pub(super) fn log(fields: Fields, targets: &mut LogTargets) -> (Log, Option<usize>) {
    let levels = [("error", Level::Error), ("warn", Level::Warn), ("info", Level::Info), ("debug", Level::Debug)];
    let names = |node: Node| node.list(|name| name.non_empty_line().map(String::from));
    let log = Log {
        targets: Vec::new(),
        origins: Vec::new(),
        error: targets.index(fields.read("error", target)),
        level: fields.read("level", |node| if node.is("warning") { Some(Level::Warn) } else { node.choice(&levels) }),
        format: fields.read("format", format),
        redact_query: fields.get("redact_query").and_then(names).unwrap_or_default(),
    };
    let access = fields.read("access", |node| node.unless_false().map_or(Some(None), |node| target(node).map(Some)));
    (log, access.map(|target| targets.index(target)))
}

fn format(node: Node) -> Option<LogFormat> {
    if node.is("combined") || node.is("json") {
        return Some(if node.is("json") { LogFormat::Json } else { LogFormat::Combined });
    }
    let template = node.template(Place::Log, 9)?;
    if template.parts.iter().all(|part| matches!(part, Part::Text(_))) {
        let hint = r#"placeholders stand in braces: "{client_ip} {method} {uri} {status}""#;
        return node.expected(r#""combined", "json" or text with placeholders"#, hint);
    }
    Some(LogFormat::Template(template))
}

pub(super) fn target(node: Node) -> Option<(LogTarget, Origin)> {
    // Under systemd these are sockets, which cannot be opened by their names in /dev.
    let target = if node.is("stdout") || node.is("/dev/stdout") {
        Some(LogTarget::Stdout)
    } else if node.is("stderr") || node.is("/dev/stderr") {
        Some(LogTarget::Stderr)
    } else if node.scalar().is_none() || ["off", "on", "none", "true", "false"].iter().any(|word| node.is(word)) {
        let hint = if node.key == "error" { "`level` says how much is logged" } else { "`false` turns the log off" };
        node.expected(r#"a path, "stdout" or "stderr""#, hint)
    } else {
        node.path().map(LogTarget::File)
    };
    Some((target?, node.origin))
}

/// Numbers the destinations of all logs, so that each is opened once.
#[derive(Default)]
pub(super) struct LogTargets(HashMap<LogTarget, (usize, Origin)>);

impl LogTargets {
    pub fn index(&mut self, (target, origin): (LogTarget, Origin)) -> usize {
        let next = self.0.len();
        self.0.entry(target).or_insert((next, origin)).0
    }

    /// `log` with its targets.
    pub fn finish(self, log: Log) -> Log {
        let mut named: Vec<_> = self.0.into_iter().collect();
        named.sort_unstable_by_key(|(_, (index, _))| *index);
        let (targets, origins) = named.into_iter().map(|(target, (_, origin))| (target, origin)).unzip();
        Log { targets, origins, ..log }
    }
}
