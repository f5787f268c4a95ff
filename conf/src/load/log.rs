//! Loads `[log]`, and collects the destinations of all logs.

use std::sync::Arc;

use foldhash::HashMap;

use super::site_logs;
use crate::{
    model::{Address, Level, Log, LogFormat, LogTarget, TemplatePart},
    read::{Node, TableReader, TemplateUse, first_placeholder},
    source::Origin,
};

/// Where the local syslog daemon or the journal listens, as in syslog(3).
const LOCAL_SYSLOG: &str = "/dev/log";

/// Query parameters that carry credentials in common apps, OAuth and signed URLs.
const DEFAULT_REDACTED: [&str; 28] = [
    "access_key",
    "access_token",
    "api_key",
    "api_token",
    "auth_token",
    "client_secret",
    "current_password",
    "id_token",
    "jwt",
    "new_password",
    "old_password",
    "passwd",
    "password",
    "password_confirmation",
    "private_token",
    "pwd",
    "refresh_token",
    "reset_token",
    "secret",
    "secret_key",
    "session_token",
    "sig",
    "signature",
    "token",
    "x-amz-credential",
    "x-amz-security-token",
    "x-amz-signature",
    "x-goog-signature",
];

/// Reads `[log]`. Returns it with `targets` still empty, and the target index of the access log.
pub(super) fn log(fields: TableReader, targets: &mut LogTargets) -> (Log, Option<usize>) {
    let levels = [("error", Level::Error), ("warn", Level::Warn), ("info", Level::Info), ("debug", Level::Debug)];
    let log = Log {
        targets: Vec::new(),
        origins: Vec::new(),
        error: targets.index(fields.read("error", target)),
        level: fields.read("level", |node| if node.is("warning") { Some(Level::Warn) } else { node.choice(&levels) }),
        format: fields.read("format", format),
        secrets: fields.node.context.sources.log_secrets.clone(),
        redact_query: redacted_names(fields.get("redact_query")),
    };
    let access = fields.read("access", |node| node.unless_false().map_or(Some(None), |node| target(node).map(Some)));
    (log, access.map(|target| targets.index(target)))
}

/// Reads `redact_query`. A list adds to the default names; `false` or an empty list turns redaction off.
fn redacted_names(node: Option<Node>) -> Vec<String> {
    if node.is_some_and(|node| node.is_false() || node.items().next().is_none()) {
        return Vec::new();
    }
    let added = node.and_then(|node| node.list(Node::non_empty_line)).unwrap_or_default();
    DEFAULT_REDACTED.into_iter().chain(added).map(String::from).collect()
}

pub(super) fn format(node: Node) -> Option<Arc<LogFormat>> {
    if node.is("combined") || node.is("json") {
        return Some(Arc::new(if node.is("json") { LogFormat::Json } else { LogFormat::Combined }));
    }
    let template = node.template(TemplateUse::Log, 9)?;
    if template.parts.iter().all(|part| matches!(part, TemplatePart::Text(_))) {
        let hint = r#"placeholders stand in braces: "{client_ip} {method} {uri} {status}""#;
        return node.expected(r#""combined", "json" or text with placeholders"#, hint);
    }
    Some(Arc::new(LogFormat::Template(template)))
}

/// Reads the destination of `log.access` or `log.error`.
fn target(node: Node) -> Option<(LogTarget, Origin)> {
    target_with(node, node.scalar().unwrap_or_default())
}

/// Reads the destination of `access_log` or `error_log`, and leaves its `{site}` as it is.
pub(super) fn site_target(node: Node) -> Option<(LogTarget, Origin)> {
    target_with(node, &node.scalar().unwrap_or_default().replace(site_logs::PLACEHOLDER, ""))
}

/// `literal` is the part of the value that is taken as it stands.
fn target_with(node: Node, literal: &str) -> Option<(LogTarget, Origin)> {
    if let Some(name) = first_placeholder(literal) {
        let hint =
            "for one file a site, put `{site}` in the path of `access_log` or `error_log`, such as in [defaults]";
        node.warn(format!("`{{{name}}}` is plain text here"), hint);
    }
    // Under systemd the standard streams are sockets, which cannot be opened through /dev.
    let target = if node.is("stdout") || node.is("/dev/stdout") {
        Some(LogTarget::Stdout)
    } else if node.is("stderr") || node.is("/dev/stderr") {
        Some(LogTarget::Stderr)
    } else if node.is("syslog") || node.is(LOCAL_SYSLOG) {
        Some(LogTarget::Syslog(Address::Unix(LOCAL_SYSLOG.into())))
    } else if let Some((_, address)) = node.scalar().and_then(|text| text.split_once(':')).filter(is_syslog) {
        node.syslog_address(address.trim()).map(LogTarget::Syslog)
    } else if node.scalar().is_none() || ["off", "on", "none", "true", "false"].iter().any(|word| node.is(word)) {
        let hint = if node.key == "error" { "`level` says how much is logged" } else { "`false` turns the log off" };
        node.expected(r#"a path, "stdout", "stderr" or "syslog""#, hint)
    } else {
        node.file().map(|file| LogTarget::File(file.path))
    };
    Some((target?, node.origin))
}

fn is_syslog((scheme, _): &(&str, &str)) -> bool {
    scheme.trim().eq_ignore_ascii_case("syslog")
}

/// Numbers the destinations of all logs, so that each is opened once.
#[derive(Default)]
pub(super) struct LogTargets(HashMap<LogTarget, (usize, Origin)>);

impl LogTargets {
    pub fn index(&mut self, (target, origin): (LogTarget, Origin)) -> usize {
        let next = self.0.len();
        self.0.entry(target).or_insert((next, origin)).0
    }

    /// Returns `log` with its `targets` and `origins` filled in.
    pub fn finish(self, log: Log) -> Log {
        let mut named: Vec<_> = self.0.into_iter().collect();
        named.sort_unstable_by_key(|(_, (index, _))| *index);
        let (targets, origins) = named.into_iter().map(|(target, (_, origin))| (target, origin)).unzip();
        Log { targets, origins, ..log }
    }
}
