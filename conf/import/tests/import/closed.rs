//! What cannot be translated is reported, and closes its routes if it may have been a guard.

use crate::{assert_lines, import, server};

const APP: &str = "proxy_pass http://127.0.0.1:1;";

#[test]
fn a_possible_guard_closes_its_own_routes_and_no_others() {
    for guard in [
        "secure_link $arg_md5;",
        "auth_jwt api;",
        "if ($time_iso8601 ~ ^2020) { return 403; }",
        "limit_req zone=undefined;",
        "auth_basic $realm; auth_basic_user_file a;",
        "allow office.test; deny all;",
        "proxy_method $http_x_method;",
        "if ($request_uri ~* %0a) { return 403; }",
        "if ($arg_q ~* ^%3c|%3e) { return 403; }",
        "if ($request_uri ~ ^/a.*action=drop) { return 403; }",
    ] {
        let import = server(&format!("location /a {{\n{guard} {APP} }}\nlocation / {{ {APP} }}"));
        let routes: Vec<_> = import.toml.split("[[site.route]]").collect();
        assert!(!import.is_complete && import.report.contains("site.conf:3: not translated"), "{}", import.report);
        assert!(routes[0].contains("# NOT TRANSLATED: /nowhere/site.conf:3: "), "{}", import.toml);
        let closed: Vec<_> = routes.iter().map(|route| route.contains("\nallow = []")).collect();
        assert_eq!(closed, [false, true], "{}", import.toml);
    }
}

#[test]
fn a_wildcard_after_an_escape_closes_only_the_queries_that_it_may_match() {
    let import = server(&format!("if ($arg_q ~ %3C.*script) {{ return 403; }} location / {{ {APP} }}"));
    assert!(!import.is_complete);
    assert_eq!(import.toml.matches("[[site.route]]").count(), 1, "{}", import.toml);
    assert_lines(&import, &[r#"proxy = "127.0.0.1:1""#, r"query = '(^|&)(?i:q)=[^\&]*(?:%3C.*script)'", "allow = []"]);
}

#[test]
fn an_unknown_directive_in_http_closes_every_site() {
    let import = import("http { modsecurity on; server { listen 1; return 204; } server { listen 2; return 205; } }");
    assert_eq!(import.toml.matches("\nallow = []").count(), 2, "{}", import.toml);
}

#[test]
fn a_directive_that_only_changes_responses_leaves_its_route_open() {
    let import = server(&format!("location / {{ sub_filter a b; add_header X-Serial $connection; {APP} }}"));
    assert!(!import.is_complete && !import.toml.contains("allow = []"), "{}", import.toml);
    assert!(import.report.ends_with("3 translated, 0 needless, 2 not translated.\n"), "{}", import.report);
}

#[test]
fn a_regex_with_no_equivalent_refuses_at_least_all_that_it_matched() {
    let import = server(&format!(r"location ~ /(\w+)/\1/secret {{ deny all; }} location / {{ {APP} }}"));
    assert!(!import.is_complete);
    assert_lines(&import, &[r#"proxy = "127.0.0.1:1""#, r"regex = '/(\w+)/.*/secret'", "respond = 403"]);
}

#[test]
fn another_protocol_never_falls_back_to_serving_the_root() {
    for handler in ["scgi_pass 127.0.0.1:1;", "proxy_pass http://$http_x_backend;"] {
        let import = server(&format!("root /srv; location / {{ {handler} }}"));
        assert!(!import.is_complete && !import.toml.contains("root ="), "{}", import.toml);
        assert_lines(&import, &["respond = 403"]);
    }
}

#[test]
fn optional_client_certificates_close_the_site() {
    let tls = "listen 443 ssl; ssl_certificate a; ssl_certificate_key b; ssl_client_certificate c;";
    let import = server(&format!("{tls} ssl_verify_client optional; location / {{ {APP} }}"));
    assert_lines(&import, &["allow = []"]);
    let import = server(&format!(
        "{tls} ssl_verify_client on; if ($ssl_client_verify != SUCCESS) {{ return 403; }} return 204;"
    ));
    assert!(import.is_complete && import.toml.contains(r#"client_ca = "/nowhere/c""#), "{}", import.toml);
}

#[test]
fn conditions_that_multiply_without_bound_close_the_server() {
    let ifs: String = (0..30).map(|it| format!("if ($arg_a{it}) {{ add_header X-{it} 1; }}")).collect();
    let import = server(&format!("location / {{ {ifs} {APP} }}"));
    assert!(import.report.contains("too many cases"), "{}", import.report);
    assert_lines(&import, &["respond = 403"]);
}

#[test]
fn text_from_the_config_stays_text() {
    let import = server("# a\rb\nlocation / { add_header X '{name} \"it\\'s\"' always; return 200 'a\nb'; }");
    assert_lines(
        &import,
        &["# a b", r#"respond = { body = "a\nb" }"#, r#"response_headers = { X = "{{name}} \"it's\"" }"#],
    );
}

#[test]
fn an_auth_location_that_decides_something_by_itself_closes_the_routes_that_ask_it() {
    for own in ["if ($http_x_key = '') { return 401; }", "access_by_lua_file a.lua;"] {
        let import = server(&format!(
            "location = /check {{ internal; {own} {APP} }} location / {{ auth_request /check; {APP} }}"
        ));
        assert!(!import.is_complete && !import.toml.contains("forward_auth ="), "{}", import.toml);
        assert_lines(&import, &["allow = []"]);
    }
}

#[test]
fn a_test_for_a_file_that_the_route_does_not_serve_closes_it() {
    for body in ["if (-f $request_filename) { return 302 /a; }", "if (-f /locks$uri) { rewrite ^ /locked.html break; }"]
    {
        let import = server(&format!("root /srv; location / {{ {body} }}"));
        assert!(!import.is_complete && import.report.contains("not translated: if (-f"), "{}", import.report);
        assert_lines(&import, &["respond = 403"]);
    }
}

#[test]
fn a_stream_that_tells_clients_apart_is_closed() {
    for text in [
        "geo $to { default 10.0.0.1:1; 192.0.2.0/24 10.0.0.2:1; } server { listen 1; proxy_pass $to; }",
        "map $ssl_preread_server_name $to { a.test ''; default 10.0.0.1:1; } server { listen 1; proxy_pass $to; }",
    ] {
        let import = import(&format!("stream {{ {text} }}"));
        assert!(!import.is_complete);
        assert_lines(&import, &["[[stream]]", "allow = []"]);
    }
}

#[test]
fn an_upstream_that_ties_connections_to_clients_is_closed() {
    let import = import("upstream a { server 127.0.0.1:1; ntlm; } server { location / { proxy_pass http://a; } }");
    assert_lines(&import, &["allow = []"]);
}

#[test]
fn a_listener_by_name_stays_on_the_loopback_address() {
    let import = server("listen a.test:81; return 204;");
    assert!(!import.is_complete);
    assert_lines(&import, &[r#"listen = "127.0.0.1:81""#]);
}

#[test]
fn a_guard_on_a_part_of_what_try_next_passes_on_still_loads() {
    let import =
        server("root /srv; location / { try_files $uri @a; } location @a { if ($arg_a) { return 403; } return 204; }");
    assert_lines(&import, &["respond = 204", "try_next = true", "allow = false", "respond = 403"]);
}

#[test]
fn a_filter_on_the_request_uri_sees_the_query_too() {
    let import = server(r"if ($request_uri ~ (union|\.\./)) { return 403; } return 204;");
    assert_lines(&import, &[r"regex = '(union|\.\./)'", "respond = 403", r"query = '(union|\.\./)'", "respond = 403"]);
}

#[test]
fn a_client_cannot_send_what_nginx_would_have_set() {
    let user = "auth_request_set $user $upstream_http_x_user; proxy_set_header X-User $user;";
    let import = server(&format!("location / {{ {user} {APP} }}"));
    assert!(import.toml.contains("X-User = false"), "{}", import.toml);
    let import = server(r"root /a; location ~ \.php$ { fastcgi_param HTTP_X_CIPHER $ssl_cipher; fastcgi_pass a:1; }");
    assert_lines(&import, &[r#"php_params = { HTTP_X_CIPHER = "" }"#]);
}

#[test]
fn a_fastcgi_app_that_gets_only_the_paths_of_files_is_closed() {
    let import = server("root /srv; location / { try_files $uri =404; fastcgi_pass 127.0.0.1:1; }");
    assert!(!import.is_complete && import.toml.ends_with("[[site.route]]\nrespond = 403\n"), "{}", import.toml);
}

#[test]
fn guards_on_both_sides_of_a_test_for_a_file_are_written_once() {
    let import = server(
        r"root /a; if (!-e $request_filename) { rewrite ^/feed$ /feed.xml last; }
        location ~ \.bak$ { deny all; } location /private/ { deny all; }",
    );
    assert_eq!(import.toml.matches(r"\.bak$").count(), 1, "{}", import.toml);
}

#[test]
fn an_app_cannot_send_files_without_what_protected_them() {
    let with = |line| server(&format!("location / {{ {APP} }} location /f/ {{ internal; alias /srv/f/; {line} }}"));
    assert_lines(&with(""), &[r#"accel_redirect = { prefix = "/f", root = "/srv/f" }"#]);
    for line in ["add_header Content-disposition $upstream_http_x_name;", "auth_basic a; auth_basic_user_file /a;"] {
        let import = with(line);
        assert!(!import.is_complete && !import.toml.contains("accel_redirect = "), "{}", import.toml);
    }
}

#[test]
fn the_groups_of_a_regex_with_look_behind_are_not_guessed() {
    let import = server("location ~ /(a|(?<!x/)b) { return 302 /to/$1; }");
    assert!(!import.is_complete && !import.toml.contains("redirect = "), "{}", import.toml);
}

#[test]
fn path_info_does_not_take_a_request_past_a_later_guard() {
    let import = server("root /a; location = /a.php { fastcgi_pass unix:/a; } location / { deny all; }");
    assert_lines(&import, &["respond = 403", r"regex = '^/a\.php$'"]);
}

#[test]
fn a_query_with_a_part_that_has_no_placeholder_is_not_sent_without_it() {
    let import = server(
        r"root /a; location / { try_files $uri /a.php?at=$time_iso8601; } location ~ \.php$ { fastcgi_pass a:1; }",
    );
    assert!(import.report.contains("no placeholder for $time_iso8601"), "{}", import.report);
    assert_lines(&import, &["allow = []"]);
}

#[test]
fn uwsgi_is_closed_only_for_what_is_not_a_plain_wsgi_request() {
    let stock = "uwsgi_param PATH_INFO $document_uri; uwsgi_param DOCUMENT_ROOT $document_root; uwsgi_modifier1 0;";
    let import = server(&format!("location / {{ {stock} uwsgi_read_timeout 5m; uwsgi_pass unix:/a; }}"));
    assert_lines(&import, &[r#"uwsgi = "unix:/a""#]);
    assert!(import.toml.contains(r#"upstream = "5m""#), "{}", import.toml);
    assert!(!import.toml.contains("uwsgi_params") && !import.toml.contains("allow"), "{}", import.toml);
    assert!(import.report.contains("buffer-size"), "{}", import.report);
    for line in ["uwsgi_modifier1 9;", "uwsgi_pass_request_headers off;", "uwsgi_param UWSGI_SCRIPT $unknown;"] {
        assert_lines(&server(&format!("location / {{ {line} uwsgi_pass unix:/a; }}")), &["allow = []"]);
    }
    assert!(server("location / { uwsgi_pass suwsgi://a:1; }").report.contains("no TLS"));
}

#[test]
fn an_error_page_that_replaces_a_redirect_is_reported() {
    let named = format!("location @next {{ {APP} }}");
    let import = server(&format!("location / {{ error_page 301 = @next; return 301 /a; }} {named}"));
    assert!(import.report.contains("not translated: error_page 301"), "{}", import.report);
    assert_lines(&import, &["allow = []"]);
    let import = server(&format!("location / {{ proxy_intercept_errors on; error_page 302 = @next; {APP} }} {named}"));
    assert!(import.report.contains("not translated: error_page 302"), "{}", import.report);
}

#[test]
fn a_later_index_is_not_sent_from_a_directory_that_nginx_would_leave() {
    let import = server(
        r"root /a; index index.php index.html index.htm; location ~ \.html$ { root /b; }
        location ~ \.php$ { fastcgi_pass a:1; }",
    );
    assert_lines(&import, &["regex = '/$'", r#"index = ["index.php", "index.htm"]"#]);
    assert!(import.report.contains("index.html from elsewhere"), "{}", import.report);
}
