//! The table of `rewrite_location`, and `rewrite_cookie`.

use crate::harness::{App, Recipe, Server, reply};

fn header_echo_app() -> App {
    App::listen().answer(|request| reply(200, &request.all("x-say"), "app"))
}

/// Has the app send each value in the header `name`, and asserts the value that the client receives.
#[track_caller]
fn assert_rewrites(server: &Server, name: &str, cases: &[(&str, &str)]) {
    for (value, expected) in cases {
        let response = server.ask("GET /wiki/a", &["Host: example.com", &format!("X-Say: {name}: {value}")], "");
        assert_eq!(response.header(name), Some(*expected), "{value}");
    }
}

#[test]
fn the_recipe_fixes_an_apps_redirects_and_cookies() {
    let app = header_echo_app();
    let recipe =
        Recipe::read("sub-paths.md", "Fix an app's redirects and cookies").with("127.0.0.1:3000", app.address());
    let server = Server::start(&recipe.config(0));
    let locations = [
        ("http://wiki.internal:8080/login?a=1", "/wiki/login?a=1"),
        ("HTTP://Wiki.Internal:8080", "/wiki/"),
        ("http://wiki.internal:8080/", "/wiki/"),
        ("http://wiki.internal:80801/", "http://wiki.internal:80801/"),
        ("/login", "/wiki/login"),
    ];
    assert_rewrites(&server, "location", &locations);
    assert_rewrites(&server, "refresh", &[("1; url=http://wiki.internal:8080/a", "1; url=/wiki/a")]);
    let cookies = [
        ("a=1; Path=/; Domain=.wiki.internal; HttpOnly", "a=1; Path=/wiki; Domain=example.com; HttpOnly"),
        ("a=Path=/; path=/edit", "a=Path=/; path=/wiki/edit"),
        ("a=1; Path=/wiki/edit", "a=1; Path=/wiki/edit"),
        ("a=1; Secure", "a=1; Secure"),
        ("__Host-a=1; Path=/; Secure", "__Host-a=1; Path=/; Secure"),
    ];
    assert_rewrites(&server, "set-cookie", &cookies);
}

#[test]
fn the_longest_key_wins_and_no_url_gains_a_host() {
    let app = header_echo_app();
    let table = "[site.route.rewrite_location]\n'/old' = '/'\n'/old/docs' = 'https://docs.{host}'\n'ws://' = 'wss://'";
    let locations = [
        ("/old/a", "/a"),
        ("/old?a", "/?a"),
        ("/older", "/older"),
        ("/old//evil.test", "/old//evil.test"),
        ("/old/\\evil.test", "/old/\\evil.test"),
        ("/old/docs/a", "https://docs.example.com/a"),
        ("http://example.com/old/a", "http://example.com/a"),
        ("http://other.test/old/a", "http://other.test/old/a"),
        ("ws://other.test/a", "wss://other.test/a"),
    ];
    assert_rewrites(&Server::proxying(&app, table), "location", &locations);
}

#[test]
fn cookies_are_rewritten_by_tables_even_if_locations_are_not() {
    let app = header_echo_app();
    let keys = "prefix = '/wiki'\nstrip_prefix = true\nrewrite_location = false
        rewrite_cookie = { path = { '/old' = '/new' }, domain = { 'a.internal' = '{host}', 'b.internal' = false } }";
    let server = Server::proxying(&app, keys);
    assert_rewrites(&server, "location", &[("/login", "/login")]);
    let cookies = [
        ("a=1; Path=/old/a; Domain=A.internal", "a=1; Path=/new/a; Domain=example.com"),
        ("a=1; Domain=b.internal; Path=/older", "a=1; Path=/older"),
        ("a=1; Domain=c.internal", "a=1; Domain=c.internal"),
    ];
    assert_rewrites(&server, "set-cookie", &cookies);
}
