//! Maps well-known nginx directives and variables to their Turnpike equivalents, for hints.

const NOT_NEEDED: &str = "nothing is needed";

const DIRECTIVES: &[(&[&str], &str)] = &[
    (&["http", "events"], "use [server], [defaults] and [[site]]"),
    (&["location"], "add a [[site.route]] with `prefix`, `path` or `regex`"),
    (&["if", "map", "geo"], "add a [[site.route]] with `methods`, `client`, `header`, `query` or `exists`"),
    (&["server_name"], "use `hosts` in [[site]]"),
    (&["default_server"], "leave out the site's `hosts`, or set `default = true`"),
    (&["ssl", "ssl_certificate", "ssl_certificate_key"], "use `tls = \"auto\"` or `tls = { cert, key }` in [[site]]"),
    (&["ssl_client_certificate", "ssl_verify_client"], "use `tls.client_ca` in [[site]]"),
    (&["ssl_crl"], "use `tls.client_crl` in [[site]]"),
    (&["ssl_protocols"], "use `tls.min_version` in [[site]]; the default is TLS 1.2"),
    (&["acme_issuer", "acme_certificate"], "use `tls = \"auto\"` in [[site]], and [acme] for the authority"),
    (&["quic"], "use `http3 = true` in [server]"),
    (&["proxy_pass", "grpc_pass"], "use `proxy` in [[site.route]]"),
    (
        &["fastcgi_pass", "fastcgi_index", "fastcgi_split_path_info"],
        "use `php` in [[site.route]], or `fastcgi` for another app",
    ),
    (&["fastcgi_param"], "use `php_params` in [[site.route]]"),
    (&["uwsgi_pass"], "use `uwsgi` in [[site.route]]"),
    (&["uwsgi_param"], "use `uwsgi_params` in [[site.route]]"),
    (&["alias"], "use `root` with `strip_prefix = true` in [[site.route]]"),
    (&["return"], "use `redirect` or `respond` in [[site.route]]"),
    (&["stub_status"], "use `status` or `metrics` in [[site.route]]"),
    (&["add_header", "proxy_hide_header"], "use `response_headers`"),
    (&["proxy_method"], "use `request_method`"),
    (&["proxy_pass_request_headers"], "use `pass_request_headers`"),
    (&["proxy_pass_request_body"], "use `pass_request_body`"),
    (&["proxy_set_header"], "use `request_headers`; Host and X-Forwarded-* are sent without it"),
    (&["client_max_body_size"], "use `max_body`"),
    (&["client_body_timeout"], "use `timeouts.body`"),
    (&["send_timeout"], "use `timeouts.send`"),
    (&["proxy_connect_timeout"], "use `timeouts.connect`"),
    (&["proxy_read_timeout", "proxy_send_timeout", "fastcgi_read_timeout"], "use `timeouts.upstream`"),
    (&["proxy_request_buffering"], "use `buffer_request`"),
    (&["proxy_buffering"], "use `buffer_response`"),
    (&["proxy_cache", "fastcgi_cache"], "use `cache`"),
    (&["proxy_cache_path", "fastcgi_cache_path"], "use `cache_dir` and `cache_size` in [server]"),
    (&["proxy_cache_valid", "fastcgi_cache_valid"], "use `cache.lifetime`"),
    (&["proxy_cache_use_stale", "proxy_cache_background_update"], "use `cache.stale`"),
    (&["proxy_cache_bypass", "proxy_no_cache"], "use `cache.bypass_cookies`"),
    (&["proxy_cache_key"], "use `cache.key` or `cache.ignore_query`"),
    (&["proxy_cache_purge", "fastcgi_cache_purge"], "use `purge = true` in [[site.route]], or `turnpike purge`"),
    (&["proxy_cache_lock", "proxy_cache_revalidate"], NOT_NEEDED),
    (&["gzip", "gzip_types", "gzip_vary", "brotli"], "use `compress`"),
    (&["gzip_static", "brotli_static"], "use `precompressed`"),
    (&["autoindex"], "use `listing`"),
    (&["disable_symlinks"], "use `symlinks`"),
    (&["expires"], "use `cache_control`"),
    (&["types", "default_type", "charset"], "use `mime_types`, which adds to the built-in types"),
    (&["error_page"], "use `error_pages`"),
    (&["proxy_intercept_errors", "fastcgi_intercept_errors"], "use `intercept_errors`"),
    (&["internal"], "use `accel_redirect`"),
    (&["auth_basic", "auth_basic_user_file"], "use `basic_auth = { realm, file }`"),
    (&["auth_request"], "use `forward_auth`"),
    (&["auth_request_set"], "use `forward_auth.copy_headers`"),
    (&["limit_req", "limit_req_zone"], "use `rate_limit`"),
    (&["limit_conn", "limit_conn_zone"], "use `concurrency_limit`, and `max_client_connections` in [server]"),
    (&["limit_rate"], "use `max_rate`"),
    (&["limit_rate_after"], "use `max_rate_after`"),
    (&["limit_except"], "use `methods` in [[site.route]]"),
    (&["worker_processes"], "use `workers` in [server]"),
    (&["worker_connections", "worker_rlimit_nofile"], "use `max_connections` in [server]"),
    (&["worker_shutdown_timeout"], "use `drain_timeout` in [server]"),
    (&["pid"], "use `pid_file` in [server]"),
    (&["open_file_cache"], "use `file_cache` in [server]"),
    (&["client_header_timeout"], "use `header_timeout` in [server]"),
    (&["large_client_header_buffers", "proxy_buffer_size"], "use `max_header_size` in [server]"),
    (&["set_real_ip_from"], "use `trusted_proxies` in [server]"),
    (&["real_ip_header"], "use `client_ip_header` in [server], with `trusted_proxies`"),
    (&["error_log"], "use `error` in [log], or `error_log` in a site"),
    (&["log_format"], "use `format` in [log], or `log_format` in a site"),
    (&["stream", "ssl_preread"], "add a [[stream]], with `hosts` to select it by SNI"),
    (&["proxy_timeout"], "use `timeouts.tunnel`"),
    (&["proxy_responses"], "use `responses` in [[stream]]"),
    (&["least_conn", "ip_hash"], "use `balance` in [upstream.NAME]"),
    (&["proxy_next_upstream", "proxy_next_upstream_tries"], "use `retry_on` and `tries` in [upstream.NAME]"),
    (&["sendfile", "tcp_nopush", "tcp_nodelay", "aio", "http2", "server_tokens"], NOT_NEEDED),
    (&["ssl_ciphers", "ssl_session_cache"], NOT_NEEDED),
    (&["proxy_http_version", "resolver"], NOT_NEEDED),
    (&["proxy_redirect"], "use `rewrite_location`, whose default handles the app's own address"),
    (&["proxy_cookie_path", "proxy_cookie_domain", "proxy_cookie_flags"], "use `rewrite_cookie`"),
    (&["sub_filter", "scgi_pass", "mail"], "Turnpike has nothing"),
];

const VARIABLES: &[(&str, &str)] = &[
    ("remote_port", "{client_port}"),
    ("scheme", "{scheme}"),
    ("host", "{host}"),
    ("http_host", "{header.Host}"),
    ("server_name", "{host}"),
    ("request_method", "{method}"),
    ("uri", "{path}"),
    ("request_uri", "{uri}"),
    ("args", "{query}"),
    ("query_string", "{query}"),
    ("remote_addr", "{client_ip}"),
    ("binary_remote_addr", "{client_ip}"),
    ("proxy_add_x_forwarded_for", "{client_ip}"),
    ("remote_user", "{user}"),
    ("request_id", "{request_id}"),
    ("otel_trace_id", "{trace_id}"),
    ("status", "{status}"),
    ("body_bytes_sent", "{bytes_sent}"),
    ("request_time", "{duration}"),
    ("upstream_addr", "{upstream}"),
    ("time_local", "{time}"),
    ("time_iso8601", "{time}"),
    ("msec", "{unix_time}"),
    ("request", "{method} {uri} {protocol}"),
    ("server_protocol", "{protocol}"),
    ("bytes_sent", "{bytes_sent}"),
    ("request_length", "{bytes_received}"),
    ("upstream_cache_status", "{cache}"),
    ("upstream_status", "{upstream_status}"),
    ("upstream_response_time", "{upstream_duration}"),
    ("upstream_header_time", "{upstream_duration}"),
    ("document_uri", "{path}"),
    ("ssl_client_s_dn", "{client_subject}"),
];

/// Returns what to use instead of an nginx directive.
pub(super) fn directive(name: &str) -> Option<&'static str> {
    DIRECTIVES.iter().find(|(theirs, _)| theirs.contains(&name)).map(|(_, ours)| *ours)
}

/// Finds the first nginx variable in `text`, and returns it with the equivalent placeholder. `$1` counts only if the
/// route's regex has that group.
pub(crate) fn variable(text: &str, groups: usize) -> Option<(String, String)> {
    text.split('$').skip(1).find_map(|after| {
        let name = after.split(|each: char| !each.is_ascii_alphanumeric() && each != '_').next()?;
        let ours = match VARIABLES.iter().find(|(theirs, _)| *theirs == name) {
            Some((_, ours)) => (*ours).into(),
            None if name.parse().is_ok_and(|group| (1..=groups).contains(&group)) => format!("{{{name}}}"),
            None if name.starts_with("cookie_") => format!("{{{}}}", name.replacen('_', ".", 1)),
            None if let Some(header) = name.strip_prefix("sent_http_") => {
                format!("{{response.{}}}", header.replace('_', "-"))
            }
            None => format!("{{header.{}}}", name.strip_prefix("http_")?.replace('_', "-")),
        };
        Some((format!("${name}"), ours))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::keys::{SITE_TLS, hint_for_unknown};

    #[test]
    fn the_manual_and_the_hints_know_the_same_directives() {
        let section = include_str!("../../../docs/nginx.md").split("\n## ").find(|it| it.starts_with("Directives"));
        let first_cells = section.unwrap().lines().map(|line| line.split('|').nth(1).unwrap_or(line));
        let quoted = first_cells.flat_map(|cell| cell.split('`').skip(1).step_by(2));
        let listed: Vec<_> = quoted.filter_map(|directive| directive.split(' ').next()).collect();
        for name in &listed {
            // A directive with the same name as one of our keys gets the "belongs in" hint.
            let hint = hint_for_unknown(name, &SITE_TLS);
            assert!(hint.contains("in place of nginx's") || hint.contains("` belongs "), "{name}: {hint}");
        }
        let unlisted: Vec<_> =
            DIRECTIVES.iter().flat_map(|(names, _)| *names).filter(|it| !listed.contains(it)).collect();
        assert!(unlisted.is_empty(), "{unlisted:?}");
    }
}
