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
    assert_eq!(import.toml, "[[site]]\nroot = \"/a\"\n");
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
    assert_lines(&import, &[r#"keepalive_timeout = "620s""#, log, r#"timeouts = { connect = "61s" }"#]);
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
    assert_lines(&import, &["# Only HTTPS", "[[site]]", "# Like the rest", "# The app", r#"root = "/a""#]);
    assert_eq!(route_count(&import), 0, "{}", import.toml);
}

#[test]
fn a_location_with_look_around_is_quoted_above_its_route() {
    let import = server(r"root /a; location ~ /\.(?!well-known) { deny all; }");
    assert_lines(&import, &[r"# In nginx: location ~ /\.(?!well-known)", "[[site.route]]", "respond = 403"]);
}

#[test]
fn routes_do_not_repeat_the_action_of_their_site() {
    let import = server(&format!(
        "location /a {{ access_log off; {APP} }} location ^~ /b {{ {APP} }} location ~ c {{ return 403; }} location / {{ {APP} }}"
    ));
    assert_lines(&import, &["[[site]]", r#"proxy = "127.0.0.1:1""#, "[[site.route]]"]);
    assert_eq!(import.toml.matches("proxy = ").count(), 1, "{}", import.toml);
    assert!(import.toml.contains("the routes below say.\n[[site.route]]\nregex = '^/b'\n\n"), "{}", import.toml);
}

#[test]
fn a_site_gets_no_action_that_would_answer_in_place_of_404() {
    let import = server(&format!(
        "location ~ a {{ access_log off; {APP} }} location ~ b {{ {APP} }} location / {{ return 404; }}"
    ));
    assert!(!import.toml.split("[[site.route]]").next().unwrap().contains("proxy = "), "{}", import.toml);
}

#[test]
fn the_last_route_keeps_a_setting_that_others_must_not_inherit() {
    let import = server("root /a; location ~ a { access_log off; } location / { expires 1h; }");
    assert_lines(&import, &["access_log = false", "[[site.route]]", r#"cache_control = "max-age=3600""#]);
}

#[test]
fn a_header_that_depends_on_the_request_multiplies_no_routes_or_sites() {
    let import = server(&format!(
        "server_name a.test b.test; root /a; set $tag a; if ($arg_b) {{ set $tag b; }} if ($host = b.test) {{ set $tag c; }}
        add_header X-Tag $tag always; location ~ a {{ {APP} }} location ~ b {{ return 204; }}"
    ));
    let counts = ["[[site]]", "[[site.route]]", "X-Tag", "when = "].map(|text| import.toml.matches(text).count());
    assert_eq!(counts, [1, 2, 1, 2], "{}", import.toml);
}

#[test]
fn a_header_that_most_routes_have_is_the_site_s() {
    let import = server(&format!(
        "root /a; add_header X-A 1 always; location ~ a {{ {APP} }} location ~ b {{ return 204; }}
        location ~ c {{ add_header X-C 1; }}"
    ));
    assert_lines(&import, &[r#"response_headers = { X-A = { add = "1" } }"#, "[[site.route]]"]);
    assert!(import.toml.contains("X-A = { add = [] }"), "{}", import.toml);
}

#[test]
fn a_rewrite_of_missing_files_to_a_script_is_a_front_controller() {
    let import = server(
        r"root /a; index index.php; location ~ \.php$ { fastcgi_pass unix:/a; }
        location /b/ { if (!-e $request_filename) { rewrite ^ /b/app.php last; } }",
    );
    assert_lines(&import, &[r#"front_controller = "/b/app.php""#]);
    assert!(!import.toml.contains("try_next"), "{}", import.toml);
}

#[test]
fn a_location_that_differs_only_in_an_index_that_it_cannot_use_goes() {
    let import =
        server("root /a; location / { index a.html; } location = /50x.html { } location ~ [.]css$ { access_log off; }");
    assert_lines(&import, &[r#"index = "a.html""#, "[[site.route]]"]);
    assert_eq!(route_count(&import), 1, "{}", import.toml);
}

#[test]
fn a_comment_at_the_top_of_a_location_is_kept() {
    let import = server("location /a {\n# Gone for good\nreturn 410; }");
    assert_lines(&import, &["# Gone for good", "[[site.route]]"]);
}

#[test]
fn automatic_certificates_are_offered_once() {
    let site = |name| {
        format!(
            "server {{ listen 443 ssl; server_name {name}.test; root /{name};
            ssl_certificate /etc/letsencrypt/live/{name}/c.pem; ssl_certificate_key /k; }}"
        )
    };
    assert_eq!(import(&["a", "b"].map(site).concat()).toml.matches(r#"tls = "auto""#).count(), 1);
}

#[test]
fn a_long_list_of_extensions_is_written_once() {
    let names: Vec<_> = (0..30).map(|number| format!("e{number}")).collect();
    let location = |dir| format!(r"location /{dir}/ {{ location ~* \.({})$ {{ root /{dir}; }} }}", names.join("|"));
    let import = server(&["a", "b", "c"].map(location).concat());
    assert_lines(&import, &["[snippet.file-types]", r#"use = "file-types""#]);
    assert_eq!(import.toml.matches("e29").count(), 1, "{}", import.toml);
}
