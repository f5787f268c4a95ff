//! `access_log`, `log_format` and `error_log`.

use crate::{
    findings::Problem,
    syntax::Directive,
    table::{Item, Table},
    trace::{Trace, header_name},
};

/// nginx's `combined`. A format that starts with it, as nginx's own `main` does, becomes Turnpike's `combined`.
const COMBINED: &str = r#"$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent "$http_referer" "$http_user_agent""#;

/// Each variable, or several with one meaning, and the placeholders for it.
const VARIABLES: [(&str, &str); 22] = [
    ("remote_addr realip_remote_addr proxy_protocol_addr proxy_add_x_forwarded_for", "{client_ip}"),
    ("remote_port", "{client_port}"),
    ("remote_user", "{user}"),
    ("time_local time_iso8601 msec", "{time}"),
    ("request", "{method} {uri} {protocol}"),
    ("request_method", "{method}"),
    ("request_uri", "{uri}"),
    ("uri document_uri", "{path}"),
    ("args query_string", "{query}"),
    ("server_protocol protocol", "{protocol}"),
    ("scheme", "{scheme}"),
    ("host server_name ssl_preread_server_name", "{host}"),
    ("status", "{status}"),
    ("body_bytes_sent bytes_sent", "{bytes_sent}"),
    ("request_length bytes_received", "{bytes_received}"),
    ("request_time session_time", "{duration}"),
    ("request_id", "{request_id}"),
    ("upstream_addr", "{upstream}"),
    ("upstream_status", "{upstream_status}"),
    ("upstream_response_time upstream_header_time", "{upstream_duration}"),
    ("upstream_cache_status", "{cache}"),
    ("ssl_client_s_dn", "{client_subject}"),
];

/// Sets `access_log`, `log_format` and `error_log` for the request's scope.
pub fn add(trace: &mut Trace, keys: &mut Table) {
    let scope = trace.request.scope.clone();
    for key in ["access_log", "error_log"] {
        let Some((line, others)) = scope.all(key).split_first() else { continue };
        match place(trace, line) {
            Some(Item::Bool(_)) if key == "error_log" => {}
            Some(place) => keys.set(key, place),
            None => trace.report(Problem::new(line, format!("set `{key}` to a fixed path"))),
        }
        others
            .iter()
            .for_each(|other| trace.server.notes.add_at(other, "a route has one such log, so this one is not written"));
    }
    let Some(line) = scope.all("access_log").first() else { return };
    match line.option("if").map(|condition| trace.is_true(condition)) {
        Some(Some(false)) => keys.set("access_log", false),
        Some(None) => {
            trace.report(Problem::new(line, "no matcher can express this condition, so all requests are logged"))
        }
        _ => {}
    }
    if let Some(format) = scope.all("log_format").iter().find(|format| format.arg(0) == line.arg(1)) {
        let text: String =
            format.args[1..].iter().filter(|arg| !arg.starts_with("escape=")).map(String::as_str).collect();
        if text != COMBINED {
            template(trace, format, &text).inspect(|template| keys.set("log_format", &**template));
        }
    }
}

fn place(trace: &mut Trace, line: &Directive) -> Option<Item> {
    Some(match line.arg(0) {
        "off" | "/dev/null" => false.into(),
        "/dev/stdout" | "/proc/self/fd/1" => "stdout".into(),
        "stderr" | "/dev/stderr" | "/proc/self/fd/2" => "stderr".into(),
        text if let Some(options) = text.strip_prefix("syslog:") => {
            match options.split(',').find_map(|option| option.strip_prefix("server="))? {
                socket if socket.starts_with("unix:") => "syslog".into(),
                host if host.ends_with(']') || !host.contains(':') => format!("syslog:{host}:514").into(),
                address => format!("syslog:{address}").into(),
            }
        }
        text => match trace.expand(text).constant().filter(|_| !text.starts_with("memory:"))? {
            path if path.starts_with('/') => path.into(),
            path => format!("{}{path}", trace.prefix_dir(path)).into(),
        },
    })
}

fn template(trace: &mut Trace, format: &Directive, text: &str) -> Option<String> {
    if text.strip_prefix(COMBINED) == Some(r#" "$http_x_forwarded_for""#) {
        trace
            .server
            .notes
            .add_at(format, "the log is `combined`, where a trusted proxy's X-Forwarded-For is the client");
        return None;
    }
    let mut pieces = text.split('$');
    let mut template = pieces.next()?.to_owned();
    for piece in pieces {
        let end = piece.find(|each: char| !each.is_ascii_alphanumeric() && each != '_').unwrap_or(piece.len());
        let (name, rest) =
            piece.strip_prefix('{').and_then(|inside| inside.split_once('}')).unwrap_or(piece.split_at(end));
        let known =
            VARIABLES.iter().find(|(names, _)| names.split(' ').any(|own| own == name)).map(|known| known.1.into());
        let named = |start: &str, kind: &str| Some(format!("{{{kind}.{}}}", header_name(name.strip_prefix(start)?)));
        let response = || named("sent_http_", "response").or_else(|| named("upstream_http_", "response"));
        let cookie = || Some(format!("{{cookie.{}}}", name.strip_prefix("cookie_")?));
        template +=
            &known.or_else(|| named("http_", "header")).or_else(response).or_else(cookie).unwrap_or_else(|| {
                trace.server.notes.add_at(format, &format!("`-` is logged for ${name}, which has no placeholder"));
                "-".into()
            });
        template += rest;
    }
    trace.server.notes.add_at(format, "`{time}` is in RFC 3339 format");
    Some(template.replace(char::is_control, " "))
}
