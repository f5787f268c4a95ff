//! Loads `[server]`.

use std::{
    env,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use nix::unistd::{AccessFlags, access, geteuid};

use crate::{
    keys,
    model::{FileCache, FileRef, Server},
    read::{Node, TableReader},
};

const MAX_WORKERS: usize = 1024;

pub(super) fn server(fields: TableReader) -> Server {
    let cache_is_off = fields.get("file_cache").is_some_and(Node::is_false);
    let client_ip_header = fields.get("client_ip_header").and_then(|node| client_ip_header(node, fields));
    Server {
        workers: fields.read("workers", workers),
        user: fields.get("user").and_then(Node::non_empty_line).map(String::from),
        user_origin: fields.get("user").map(|node| node.origin).unwrap_or_default(),
        pid_file: fields.get("pid_file").and_then(Node::file),
        control_socket: fields
            .get("control_socket")
            .and_then(|node| Some(FileRef { path: node.socket_path()?, origin: node.origin })),
        max_connections: fields.get("max_connections").and_then(|node| node.integer(1..=10_000_000)),
        max_client_connections: fields
            .get("max_client_connections")
            .and_then(Node::unless_false)
            .and_then(|node| node.integer(1..=10_000_000)),
        offload_threads: fields.read("offload_threads", |node| node.integer(1..=256)),
        file_cache: (!cache_is_off).then(|| file_cache(fields.table("file_cache", &keys::FILE_CACHE))),
        cache: super::cache::store(fields),
        header_timeout: fields.read("header_timeout", Node::positive_duration),
        keepalive_timeout: fields.read("keepalive_timeout", Node::duration),
        max_header_size: fields.read("max_header_size", |node| node.size_within(1 << 10..=1 << 20)) as usize,
        drain_timeout: fields.read("drain_timeout", Node::duration),
        stop_timeout: fields.read("stop_timeout", Node::duration),
        trusted_proxies: fields
            .get("trusted_proxies")
            .and_then(|node| node.list(Node::network))
            .unwrap_or_default()
            .into(),
        trusted_headers: trusted_headers(fields).into_iter().chain(client_ip_header.clone()).collect(),
        client_ip_header,
        temp_dir: fields.get("temp_dir").and_then(Node::path).unwrap_or_else(default_temp_dir),
        state_dir: match fields.get("state_dir") {
            Some(node) => node.public_file(),
            None => default_state_dir().map(|path| FileRef { path, origin: Default::default() }),
        },
        max_spool: fields.read("max_spool", Node::size),
        max_buffer_memory: fields.read("max_buffer_memory", |node| node.size_within(8 << 20..=1 << 40)) as usize,
        http3: fields.read("http3", Node::flag),
        sandbox: fields.read("sandbox", Node::flag),
    }
}

/// Returns the default of `server.state_dir` for this process's user, after the XDG Base Directory Specification.
pub fn default_state_dir() -> Option<PathBuf> {
    let set = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
    let in_home = || Some(env::home_dir().filter(|home| home.is_absolute())?.join(".local/state"));
    Some(if geteuid().is_root() { "/var/lib".into() } else { set.or_else(in_home)? }.join("turnpike"))
}

/// `/var/tmp` comes before `/tmp`, which is often a tmpfs. Clients could fill the memory with spool files there.
fn default_temp_dir() -> PathBuf {
    if let Some(dir) = env::var_os("TMPDIR").filter(|dir| !dir.is_empty()) {
        return dir.into();
    }
    let on_disk = Path::new("/var/tmp");
    // Workers may run as another user, and only `access` tells of a read-only mount.
    let is_open_to_all = on_disk.metadata().is_ok_and(|it| it.is_dir() && it.permissions().mode() & 0o003 == 0o003);
    if is_open_to_all && access(on_disk, AccessFlags::W_OK).is_ok() { on_disk.into() } else { "/tmp".into() }
}

/// Warns if `temp_dir` is not a directory. Otherwise the first symptom would be a 503 for a large upload.
pub(super) fn check_temp_dir(server: &Server, fields: TableReader) {
    if !server.temp_dir.is_dir() {
        fields.get("temp_dir").unwrap_or(fields.node).warn(
            format!("{} is not a directory, so large uploads will get 503", server.temp_dir.display()),
            "create it, or set server.temp_dir to another",
        );
    }
}

fn trusted_headers(server: TableReader) -> Vec<String> {
    let Some(node) = server.get("trusted_headers") else {
        return ["X-Forwarded-For", "X-Forwarded-Proto"].map(String::from).into();
    };
    warn_if_no_proxy(node, server);
    node.list(|name| name.header_name(name.text()?.trim())).unwrap_or_default()
}

fn client_ip_header(node: Node, server: TableReader) -> Option<String> {
    warn_if_no_proxy(node, server);
    node.settable_header_name(node.text()?.trim())
}

fn warn_if_no_proxy(node: Node, server: TableReader) {
    if server.get("trusted_proxies").is_none() {
        node.at_key().warn("without `trusted_proxies`, no peer is believed", "list the networks of your proxies there");
    }
}

fn workers(node: Node) -> Option<Option<usize>> {
    match node.scalar().and_then(|text| text.trim().parse().ok()) {
        Some(count @ 1..=MAX_WORKERS) => Some(Some(count)),
        _ if node.is("auto") => Some(None),
        _ => node.expected(&format!(r#""auto" or a whole number from 1 to {MAX_WORKERS}"#), ""),
    }
}

fn file_cache(fields: TableReader) -> FileCache {
    FileCache { size: fields.read("size", Node::size), check_every: fields.read("check_every", Node::duration) }
}
