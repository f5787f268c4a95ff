//! `[log]`, and the places of all logs.

use super::{Context, Document};
use crate::{findings::Notes, table::Table};

/// Each kind of log: its setting, its key in `[log]`, and Turnpike's default place.
const KINDS: [(&str, &str, &str); 2] = [("access_log", "access", "stdout"), ("error_log", "error", "stderr")];
/// The one directory in which the packaged systemd unit may write logs.
const LOG_DIR: &str = "/var/log/turnpike/";

/// Fills `[log]` from `[defaults]` and the main context, and replaces nginx's default log files with Turnpike's defaults.
pub(super) fn add(context: &Context, document: &mut Document) {
    if let Some(line) = context.main.get("error_log") {
        let is_file =
            line.arg(0).starts_with('/') && !["/dev/", "/proc/"].iter().any(|dir| line.arg(0).starts_with(dir));
        if is_file && !document.defaults.has("error_log") {
            document.defaults.set("error_log", line.arg(0));
        }
        // Stock configs have `warn` or `notice`, which Turnpike's default is closest to.
        match line.arg(1) {
            "debug" => document.log.set("level", "debug"),
            "error" | "crit" | "alert" | "emerg" => document.log.set("level", "error"),
            _ => {}
        }
    }
    let sections = document.sites.iter_mut().flat_map(|site| [&mut site.own].into_iter().chain(&mut site.routes));
    for keys in sections.map(|section| &mut section.keys).chain([&mut document.defaults]) {
        replace_default_files(keys, context.notes);
    }
    for (setting, key, default) in KINDS.into_iter().chain([("log_format", "format", "combined")]) {
        let value = document.defaults.0.remove(&(setting, String::new()));
        value.filter(|value| *value != default.into()).inspect(|value| document.log.set(key, value.clone()));
    }
}

fn replace_default_files(keys: &mut Table, notes: &Notes) {
    for (setting, name, default) in KINDS {
        let Some(path) = keys.get(setting).and_then(|place| place.text()).filter(|it| it.starts_with('/')) else {
            continue;
        };
        if path == format!("/var/log/nginx/{name}.log") {
            notes.add(format!("What nginx logged to {path} goes to {default}, and so to the journal under systemd."));
            keys.set(setting, default);
        } else if !path.starts_with(LOG_DIR) {
            notes.add(format!(
                "Log files keep their paths. The systemd unit may write only to {LOG_DIR}, so move them there, or add \
                 their directory to its ReadWritePaths."
            ));
        }
    }
}
