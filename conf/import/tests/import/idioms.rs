//! The output reads as a person would have written it.

use crate::{assert_lines, import, server};

#[test]
fn boilerplate_disappears_and_comments_stay() {
    let import = import(
        "map $http_upgrade $connection_upgrade { default upgrade; '' close; }
        server { listen 80; listen [::]:80; server_name a.test; return 301 https://$host$request_uri; }

        # The chat
        server {
            listen 443 ssl http2; listen [::]:443 ssl http2;
            server_name a.test;
            ssl_certificate /etc/letsencrypt/live/a.test/fullchain.pem; # managed by Certbot
            ssl_certificate_key /etc/letsencrypt/live/a.test/privkey.pem;
            ssl_session_cache shared:SSL:10m;
            client_max_body_size 100m;
            # gzip on;
            location / { # Everything goes to the app
                proxy_pass http://127.0.0.1:3000;
                proxy_http_version 1.1;
                proxy_set_header Host $host;
                proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
                proxy_set_header Upgrade $http_upgrade;
                proxy_set_header Connection $connection_upgrade;
            }
        }",
    );
    let expected = r#"# The chat
# With tls = "auto", Turnpike gets and renews the certificate in place of certbot.
[[site]]
hosts = "a.test"
default = true
tls = { cert = "/etc/letsencrypt/live/a.test/fullchain.pem", key = "/etc/letsencrypt/live/a.test/privkey.pem" }
# Everything goes to the app
proxy = "127.0.0.1:3000"
"#;
    assert_eq!(import.toml, expected);
    assert!(import.is_complete && import.report.contains("with 308"), "{}", import.report);
}

#[test]
fn nginx_s_own_defaults_are_written_down() {
    let import = server("location / { proxy_pass http://127.0.0.1:3000; }");
    assert_lines(&import, &[r#"max_body = "1MiB""#, r#"request_headers = { Host = "127.0.0.1:3000" }"#]);
    assert_lines(&server("listen 80; return 204;"), &[r#"listen = "0.0.0.0:80""#]);
}

#[test]
fn jumps_become_part_of_the_action() {
    let spa = server("root /srv; location / { try_files $uri $uri/ /index.html; }");
    assert_lines(&spa, &[r#"root = "/srv""#, r#"fallback = "/index.html""#]);
    let app = server("root /srv; location / { try_files $uri @app; } location @app { proxy_pass http://127.0.0.1:1; }");
    assert_lines(&app, &[r#"root = "/srv""#, r#"proxy = "127.0.0.1:1""#, "index = false"]);
    let php = server(
        r"root /srv; index index.php; location / { try_files $uri $uri/ /app.php?$args; }
        location ~ \.php$ { fastcgi_pass unix:/a; }",
    );
    assert_lines(&php, &[r#"php = "unix:/a""#, r#"front_controller = "/app.php""#, "front_controller = false"]);
    assert!([spa, app, php].iter().all(|import| !import.toml.contains("try_next")));
}

#[test]
fn matchers_are_the_plainest_that_mean_the_same() {
    let import = server(
        r"root /srv; location /api/ { proxy_pass http://127.0.0.1:1/; } location /open { return 204; }
        location ~* \.(css|jpe?g)$ { expires 1h; } location ~ ^/(a|b)(/|$) { return 404; }",
    );
    let expected =
        [r#"path = "/api""#, r#"ext = ["css", "jpeg", "jpg"]"#, r#"prefix = ["/a", "/b"]"#, r#"prefix = "/api""#];
    assert_lines(&import, &[&expected[..], &["strip_prefix = true", "regex = '^/open'"]].concat());
}

#[test]
fn limits_keep_their_numbers() {
    let import = import(
        "limit_req_zone $binary_remote_addr zone=a:1m rate=10r/s; limit_conn_zone $http_x_key zone=b:1m;
        server { limit_req zone=a burst=20 nodelay; location /a { limit_conn b 3; limit_rate 1m; root /a; } root /b; }",
    );
    let concurrency = r#"concurrency_limit = { max = 3, key = "{header.X-Key}" }"#;
    assert_lines(
        &import,
        &[r#"rate_limit = { rate = "10/s", burst = 21 }"#, "[[site.route]]", concurrency, r#"max_rate = "1MiB""#],
    );
}

#[test]
fn a_cache_is_passed_by_where_nginx_passed_it_by() {
    let import = import(
        "proxy_cache_path /cache keys_zone=a:1m inactive=1h max_size=2g;
        server {
            set $skip 0;
            if ($request_uri ~ ^/admin/) { set $skip 1; }
            location / {
                proxy_pass http://127.0.0.1:1; proxy_cache a; proxy_cache_valid 200 5m; proxy_cache_use_stale error;
                proxy_cache_bypass $skip $cookie_session; proxy_no_cache $skip $cookie_session;
            }
        }",
    );
    let cache = r#"cache = { lifetime = "5m", stale = "1h", bypass_cookies = "session" }"#;
    assert_lines(&import, &[r#"cache_size = "2GiB""#, "regex = '^/admin/'", "[[site.route]]", cache]);
    assert_eq!(import.toml.matches("cache = ").count(), 1);
}

#[test]
fn upstreams_keep_their_balancing() {
    let import = import(
        "upstream app { hash $request_uri consistent; server a.test weight=2 max_fails=5; server b.test:81 down; }
        server { location / { proxy_pass http://app; proxy_next_upstream error http_503; proxy_read_timeout 2h; } }",
    );
    let servers = r#"servers = [{ address = "a.test:80", weight = 2 }, { address = "b.test:81", down = true }]"#;
    let timeouts = r#"timeouts = { tunnel = "2h", upstream = "2h" }"#;
    assert_lines(
        &import,
        &["[upstream.app]", servers, r#"hash = "{uri}""#, "max_fails = 5", "retry_on = [503]", timeouts],
    );
}

#[test]
fn a_maintenance_file_becomes_a_matcher() {
    let import = server("root /srv; if (-f $document_root/down.html) { return 503; } error_page 503 /down.html;");
    assert_lines(
        &import,
        &[r#"error_pages = { 503 = "/srv/down.html" }"#, r#"exists = "/srv/down.html""#, "respond = 503"],
    );
}

#[test]
fn a_map_on_the_content_type_becomes_types() {
    let import = import("map $sent_http_content_type $e { default off; ~image/ 1h; } server { root /a; expires $e; }");
    assert!(import.toml.contains(r#"{ set = "max-age=3600", types = "image/*", errors = false }"#), "{}", import.toml);
}

#[test]
fn streams_are_imported() {
    let import = import(
        "stream {
            map $ssl_preread_server_name $to { a.test 10.0.0.1:443; b.test 10.0.0.1:443; default 10.0.0.2:443; }
            server { listen 127.0.0.1:443; ssl_preread on; proxy_pass $to; }
            server { listen 127.0.0.1:53 udp; proxy_pass 10.0.0.3:53; proxy_responses 1; }
            server { listen 127.0.0.1:5432; allow 10.0.0.0/8; deny all; proxy_protocol on; proxy_pass db.test:5432; }
        }",
    );
    assert!(import.is_complete, "{}", import.report);
    let hosts = r#"hosts = ["a.test", "b.test"]"#;
    let rest = [r#"proxy = "10.0.0.2:443""#, "udp = true", "responses = 1", r#"allow = "10.0.0.0/8""#];
    assert_lines(&import, &[&["proxy_protocol = 1", "[[stream]]", hosts], &rest[..]].concat());
}

#[test]
fn the_main_config_gives_the_server_wide_tables() {
    let import = import(
        r#"user root; worker_processes 4; error_log /tmp/error.log warn; events {}
        http {
            log_format short '$remote_addr "$request" $status $http_x_a'; access_log /tmp/access.log short;
            set_real_ip_from 10.0.0.0/8; real_ip_header CF-Connecting-IP; gzip on;
            server { server_name a.test; root /a; } server { server_name b.test; root /b; }
        }"#,
    );
    let format = r#"format = '{client_ip} "{method} {uri} {protocol}" {status} {header.X-A}'"#;
    let server = [r#"client_ip_header = "CF-Connecting-IP""#, r#"trusted_proxies = "10.0.0.0/8""#, "workers = 4"];
    assert_lines(
        &import,
        &[&server[..], &["[log]", r#"access = "/tmp/access.log""#, format, "[defaults]", "compress = true"]].concat(),
    );
}

#[test]
fn a_rate_that_is_set_as_a_variable_holds_inside_an_if_too() {
    let import = server("root /a; location / { set $limit_rate 1m; if ($arg_a) { add_header X-A 1; } }");
    assert_lines(&import, &[r#"max_rate = "1MiB""#, "[[site.route]]"]);
}

#[test]
fn one_page_for_the_usual_server_errors_takes_one_line() {
    let import = server("root /a; error_page 500 502 503 504 /50x.html;");
    assert_lines(&import, &[r#"error_pages = { 5xx = "/a/50x.html" }"#]);
}

#[test]
fn what_only_nginx_accepts_still_gives_a_config_that_loads() {
    let import = server(
        "root /a; add_header Date now; location /a { return 302 /100%; }
        location /b { proxy_pass http://127.0.0.1:1; proxy_cookie_domain localhost $host; }",
    );
    let cookie = r#"rewrite_cookie = { domain = { localhost = "{host}" } }"#;
    assert_lines(&import, &[r#"redirect = { to = "/100%25", status = 302 }"#, cookie]);
}

#[test]
fn a_location_for_scripts_goes_if_the_last_route_does_the_same() {
    let import = server(r"root /a; index index.php; location ~ \.php$ { fastcgi_pass unix:/a; }");
    assert_eq!(import.toml.matches("[[site.route]]").count(), 0, "{}", import.toml);
}

#[test]
fn a_chain_of_searches_for_a_file_becomes_one() {
    let import = server("root /a; location / { try_files $uri @b; } location @b { try_files /b$uri =404; }");
    assert_lines(&import, &[r#"try_files = ["{path}", "/b{path}"]"#]);
    assert!(!import.toml.contains("try_next"), "{}", import.toml);
}

#[test]
fn sites_share_the_routes_with_which_they_begin() {
    let shared: String = (1..=4).map(|it| format!("location = /{it} {{ return 40{it}; }}")).collect();
    let site = |name| format!("server {{ server_name {name}.test; {shared} root /{name}; }}");
    let import = import(&(site("a") + &site("b")));
    let of_site = [r#"use = "routes""#, r#"root = "/a""#, r#"use = "routes""#, r#"root = "/b""#];
    assert_lines(&import, &[&["[[snippet.routes.route]]", "respond = 401"], &of_site[..]].concat());
    assert_eq!(import.toml.matches("respond = 401").count(), 1);
}

#[test]
fn a_log_format_is_written_once_though_a_location_has_no_log() {
    let import = import(
        "log_format short $status;
        server { root /a; access_log /tmp/a.log short; location /b { access_log off; } location /c { return 204; } }",
    );
    assert_eq!(import.toml.matches("format = ").count(), 1, "{}", import.toml);
}

#[test]
fn a_directory_runs_no_index_script_that_nginx_does_not_list() {
    let import = server(
        r"root /a; location / { try_files $uri $uri/ /loader.php?$args; } location ~ \.php$ { fastcgi_pass unix:/a; }",
    );
    assert_lines(&import, &[r#"front_controller = "/loader.php""#, "php_index = false"]);
    assert!(import.report.contains("no SCRIPT_FILENAME"), "{}", import.report);
}

#[test]
fn a_validator_that_add_header_replaces_is_replaced() {
    let import = server(r#"root /a; add_header ETag ""; add_header Last-Modified $date_gmt;"#);
    assert_lines(&import, &["response_headers = { ETag = false, Last-Modified = false }"]);
}

#[test]
fn the_settings_for_an_app_s_requests_carry_over() {
    let import = server(
        r#"more_set_input_headers "X-A: outer" "X-B: outer"; more_clear_input_headers X-C;
        location / { proxy_pass $scheme://a.test; more_set_input_headers "X-A: inner"; proxy_limit_rate 1m; }"#,
    );
    let headers = r#"request_headers = { Host = "a.test", X-A = "inner", X-B = "outer", X-C = false }"#;
    [headers, r#"max_rate = "1MiB""#, r#"proxy = "a.test:80""#].iter().for_each(|line| assert_lines(&import, &[line]));
}

#[test]
fn an_error_page_is_needless_only_if_the_app_that_has_failed_would_render_it() {
    let with = |line| server(&format!("{line} location / {{ proxy_pass http://a.test; }} location /f {{ root /f; }}"));
    assert!(with("error_page 502 504 /down.html;").is_complete);
    assert!(!with("error_page 502 @b; location @b { proxy_pass http://b.test; }").is_complete);
    assert!(!with("error_page 404 /missing.html;").is_complete);
}

#[test]
fn a_log_field_with_no_placeholder_is_a_dash() {
    let import = import("log_format a '$status $pipe'; server { access_log /tmp/a.log a; return 204; }");
    assert!(import.toml.contains(r#""{status} -""#) && import.report.contains("logged for $pipe"), "{}", import.report);
}
