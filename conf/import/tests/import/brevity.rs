//! Routes and settings that say nothing new are left out, and the comments stay.

use crate::{assert_lines, import, server};

const APP: &str = "proxy_pass http://127.0.0.1:1;";

fn route_count(import: &turnpike_import::Import) -> usize {
    import.toml.matches("[[site.route]]").count()
}

#[test]
fn routes_that_do_the_same_share_a_list_across_others() {
    let import = server("location = /a { return 403; } location = /b { return 204; } location = /c { return 403; }");
    assert_lines(&import, &[r#"path = ["/a", "/c"]"#, "respond = 403", r#"path = "/b""#]);
}

#[test]
fn a_route_does_not_pass_one_that_shares_requests_with_it() {
    let import = server("location ~ a { return 403; } location ~ b { return 204; } location ~ c { return 403; }");
    assert_lines(&import, &["regex = 'a'", "regex = 'b'", "regex = 'c'"]);
}

#[test]
fn refusals_share_a_route_whatever_their_matchers() {
    let import = server(
        r"root /a; location = /a.txt { deny all; } location ~* \.(log|sql)$ { deny all; } location /b { deny all; }",
    );
    assert_lines(&import, &[r"regex = ['^/a\.txt$', '(?i)\.(log|sql)$', '^/b']", "respond = 403"]);
}

#[test]
fn searches_share_the_route_for_missing_files() {
    let import = server(&format!(
        r"root /a; location @app {{ rewrite ^ /app break; {APP} }}
        location ~ \.css$ {{ expires 1h; try_files $uri @app; }} location ~ \.png$ {{ expires 2h; try_files $uri @app; }}"
    ));
    assert_lines(&import, &["try_next = true", "try_next = true", r"regex = ['\.css$', '\.png$']"]);
}

#[test]
fn an_if_does_not_multiply_the_routes_that_do_not_depend_on_it() {
    let import = server(&format!(
        "location /api/v {{
            set $tier free; if ($http_x_key) {{ set $tier paid; }}
            if ($request_method = OPTIONS) {{ return 204; }}
            proxy_set_header X-Tier $tier; {APP}
        }}"
    ));
    assert_eq!(import.toml.matches("respond = 204").count(), 1, "{}", import.toml);
    assert_eq!(route_count(&import), 3, "{}", import.toml);
}

#[test]
fn a_search_that_has_failed_does_not_keep_the_later_ones_apart() {
    let import = server(&format!(
        "root /a; set $tag a; if ($arg_b) {{ set $tag b; }}
        location / {{ add_header X-Tag $tag; try_files $uri @app; }} location @app {{ rewrite ^ /app break; {APP} }}"
    ));
    assert_eq!(import.toml.matches("proxy = ").count(), 1, "{}", import.toml);
}

#[test]
fn a_regex_for_a_few_paths_becomes_their_list() {
    assert_lines(&server("location ~ ^/(status|ping)$ { return 204; }"), &[r#"path = ["/status", "/ping"]"#]);
}

#[test]
fn nginx_s_stock_config_leaves_only_the_site() {
    let import = import(
        "error_log /var/log/nginx/error.log warn; events {}
        http {
            access_log /var/log/nginx/access.log; keepalive_timeout 65; client_header_timeout 60;
            server { listen 80; listen [::]:80; server_name localhost; root /a; }
        }",
    );
    assert_eq!(import.toml, "[[site]]\n\n[[site.route]]\nroot = \"/a\"\n");
    for words in ["access.log goes to stdout", "error.log goes to stderr", "stay for 75 s", "has 15 s"] {
        assert!(import.report.contains(words), "{}", import.report);
    }
}

#[test]
fn other_logs_and_timeouts_stay() {
    let import = server(&format!(
        "access_log /var/log/nginx/a.log; keepalive_timeout 620; location / {{ proxy_connect_timeout 61; {APP} }}"
    ));
    let log = r#"access_log = "/var/log/nginx/a.log""#;
    assert_lines(
        &import,
        &[r#"keepalive_timeout = "620s""#, log, "[[site.route]]", r#"timeouts = { connect = "61s" }"#],
    );
    assert!(import.report.contains("ReadWritePaths"), "{}", import.report);
}

#[test]
fn sites_share_their_listeners_and_certificate() {
    let site = |name| {
        format!(
            "server {{ listen 81; listen 444 ssl; server_name {name}.test; ssl_certificate /c; ssl_certificate_key /k;
            root /{name}; }}"
        )
    };
    let import = import(&["a", "b", "c"].map(site).concat());
    assert_lines(&import, &["[snippet.site]", r#"listen = "0.0.0.0:81""#, r#"use = "site""#, r#"use = "site""#]);
    assert_eq!(import.toml.matches("cert = ").count(), 1, "{}", import.toml);
}

#[test]
fn comments_outlive_their_blocks() {
    let import = import(&format!(
        "# Only HTTPS
        server {{ listen 80; server_name a.test; return 301 https://$host$request_uri; }}
        server {{
            listen 443 ssl; server_name a.test; ssl_certificate /c; ssl_certificate_key /k; root /a;
            # Like the rest
            location /same {{ try_files $uri @app; }}
            location / {{ try_files $uri @app; }}
            # The app
            location @app {{ {APP} }}
        }}"
    ));
    assert_lines(&import, &["# Only HTTPS", "[[site]]", "# Like the rest", "# The app", "[[site.route]]"]);
    assert_eq!(route_count(&import), 1, "{}", import.toml);
}

#[test]
fn a_location_with_look_around_is_quoted_above_its_route() {
    let import = server(r"root /a; location ~ /\.(?!well-known) { deny all; }");
    assert_lines(&import, &[r"# In nginx: location ~ /\.(?!well-known)", "[[site.route]]", "respond = 403"]);
}
