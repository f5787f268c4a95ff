//! Rewriting the addresses in responses of an app that does not know its public scheme, host or path.

use crate::harness::{App, Authority, Server, Setup, reply};

const STRIP: &str = "prefix = '/app'\nstrip_prefix = true";
const PAGE: &str = "Accept: text/html,application/xhtml+xml;q=0.9,*/*;q=0.8";

/// Starts an app that responds with the header line that the request names in `X-Say`.
fn header_echo_app() -> App {
    App::listen().answer(|request| reply(200, &request.all("x-say"), "app"))
}

/// Has the app send each header line, and asserts the value that the client receives.
#[track_caller]
fn assert_rewrites(server: &Server, target: &str, cases: &[(&str, &str)]) {
    for (line, expected) in cases {
        let say = format!("X-Say: {}", server.fill(line));
        let response = server.ask(&format!("GET {target}"), &["Host: site.test", &say], "");
        assert_eq!(response.header(line.split(':').next().unwrap()), Some(*expected), "{line}");
    }
}

#[test]
fn a_page_at_the_bare_prefix_is_redirected_to_its_slash() {
    let app = header_echo_app();
    for route in [STRIP, "regex = '^/app(/.*)?$'\nrewrite = '{1}'", "regex = '^/app/?(.*)'\nrewrite = '/{1}'"] {
        let server = Server::proxying(&app, route);
        for (line, header) in
            [("GET /app?x=1", PAGE), ("HEAD //app?x=1", PAGE), ("GET /app?x=1", "X-Say: Content-Type: text/html")]
        {
            let response = server.ask(line, &[header], "");
            assert_eq!((response.status, response.header("location")), (308, Some("/app/?x=1")), "{route}, {header}");
        }
        assert_eq!(server.ask("GET /app/?x=1", &[PAGE], "").text(), "app");
    }
}

#[test]
fn what_is_no_page_is_served_at_the_bare_prefix() {
    let app = header_echo_app();
    let server = Server::proxying(&app, STRIP);
    assert_eq!(server.ask("POST /app", &[PAGE], "form").text(), "app");
    assert_eq!(server.ask("GET /app", &["Accept: */*", "X-Say: Content-Type: application/json"], "").text(), "app");
    assert_eq!(server.ask("GET /app", &[PAGE, "Connection: upgrade", "Upgrade: websocket"], "").text(), "app");
    assert_eq!(server.ask("GET /app/a", &[PAGE], "").text(), "app");
}

#[test]
fn the_app_is_told_the_prefix_that_was_dropped() {
    let app = header_echo_app();
    for (route, target, prefix) in [
        (STRIP, "//%61pp/a", Some("/app")),
        ("regex = '^/u/[^/]+/(.*)'\nrewrite = '/{1}'", "/u/a%0D%22b/c", Some("/u/a%0D%22b")),
        ("regex = '^/app/(.*)'\nrewrite = '/v2/{1}'", "/app/a", None),
        ("prefix = '/app'", "/app/a", None),
    ] {
        Server::proxying(&app, route).ask(&format!("GET {target}"), &["X-Forwarded-Prefix: /forged"], "");
        assert_eq!(app.last_request().header("x-forwarded-prefix"), prefix, "{route}");
    }
}

#[test]
fn each_header_that_holds_the_apps_address_gets_the_prefix() {
    let app = header_echo_app();
    let cases = [
        ("Location: /login?a=/b", "/app/login?a=/b"),
        ("Location: /", "/app/"),
        ("Location: /apple", "/app/apple"),
        ("Location: http://site.test/login", "http://site.test/app/login"),
        ("Location: http://site.test", "http://site.test/app/"),
        ("Location: //site.test/login", "//site.test/app/login"),
        ("Location: https://site.test/login", "https://site.test/app/login"),
        ("Location: http://$APP/login#a", "http://site.test/app/login#a"),
        ("Content-Location: /a.json", "/app/a.json"),
        ("Refresh: 5; URL='http://$APP/a'", "5; URL='http://site.test/app/a'"),
        ("WWW-Authenticate: Bearer realm=\"http://$APP/a\",b=c", "Bearer realm=\"http://site.test/app/a\",b=c"),
        (
            "WWW-Authenticate: bearer scope=\"/a\", resource_metadata=\"http://$APP/b\"",
            "bearer scope=\"/a\", resource_metadata=\"http://site.test/app/b\"",
        ),
        ("X-Inertia-Location: http://site.test/a", "http://site.test/app/a"),
        ("hx-redirect: http://$APP/a", "http://site.test/app/a"),
        ("Refresh: 0;/a?b=c", "0;/app/a?b=c"),
        (
            "Link: </a,b>; title=\"</c>\", <//x.test/>, </d>; rel=e",
            "</app/a,b>; title=\"</c>\", <//x.test/>, </app/d>; rel=e",
        ),
        ("Set-Cookie: a=/b; path=/admin; Secure", "a=/b; path=/app/admin; Secure"),
    ];
    for route in [STRIP, "regex = '^/app/(.*)'\nrewrite = '/{1}'"] {
        assert_rewrites(&Server::proxying(&app, route), "/app/page", &cases);
    }
}

#[test]
fn an_address_that_is_public_already_or_not_the_apps_stays() {
    let app = header_echo_app();
    let lines = [
        "Location: /app/login",
        "Location: http://site.test/app?a",
        "Location: login",
        "Location: ../login",
        "Location: //other.test/a",
        "Location: http://site.test.other.test/a",
        "Location: http://site.test@other.test/a",
        "Location: http://site.test:1/a",
        "Location: a?to=http://site.test/b",
        "Location: http://localhost:1/a",
        "X-Amz-Meta-Source: http://site.test/a",
        "Refresh: 5",
        "Set-Cookie: __Host-a=b; Path=/",
    ];
    let unchanged = |line: &'static str| (line, line.split_once(": ").unwrap().1);
    assert_rewrites(&Server::proxying(&app, STRIP), "/app/page", &lines.map(unchanged));
    let server = Server::proxying(&app, &format!("{STRIP}\nrewrite_location = false"));
    assert_rewrites(&server, "/app/page", &["Location: /login", "Location: http://site.test/a"].map(unchanged));
}

#[test]
fn a_rewrite_is_undone_only_where_it_swaps_one_prefix_for_another() {
    let app = header_echo_app();
    let server = Server::proxying(&app, "regex = '^/api/(.*)'\nrewrite = '/api/v2/{1}'");
    assert_rewrites(&server, "/api/a", &[("Location: /api/v2/b", "/api/b"), ("Location: /other", "/other")]);
    let server = Server::proxying(&app, "rewrite = '/inner{path}'");
    let cases = [("Location: /inner?a", "/?a"), ("Location: /inner//other.test", "/inner//other.test")];
    assert_rewrites(&server, "/a", &cases);
    let server = Server::proxying(&app, "regex = '^/u/(.*)'\nrewrite = '/?name={1}'");
    assert_rewrites(&server, "/u/ann", &[("Location: /login", "/login")]);
}

#[test]
fn the_host_that_the_app_was_given_becomes_the_clients() {
    let app = header_echo_app();
    let port = app.address().rsplit(':').next().unwrap();
    let cases = [
        ("Location: https://Inner.test/a", "http://site.test/a"),
        (&format!("Location: http://inner.test:{port}/a"), "http://site.test/a"),
        (&format!("Location: http://localhost:{port}/a"), "http://site.test/a"),
        (&format!("Location: http://0.0.0.0:{port}/a"), "http://site.test/a"),
        ("Set-Cookie: a=b; Domain=.inner.test", "a=b; Domain=site.test"),
    ];
    assert_rewrites(&Server::proxying(&app, "request_headers = { Host = 'inner.test' }"), "/", &cases);
}

#[test]
fn an_https_client_is_not_sent_to_plain_http() {
    let (app, ca) = (header_echo_app(), Authority::new("root"));
    let server = Setup::new().identity("site", &ca.issue(&["localhost"])).var("APP", app.address()).start(
        "[[site]]\nlisten_tls = '$ADDR'\ntls = { cert = 'site.crt', key = 'site.key' }\n[[site.route]]\nproxy = '$APP'",
    );
    let mut client = ca.client().connect(&server.address(), "localhost");
    for (host, location, expected) in [
        ("localhost", "http://localhost/a", "https://localhost/a"),
        ("localhost", "http://localhost:443/a", "https://localhost/a"),
        ("localhost:8443", "http://localhost:8443/a", "https://localhost:8443/a"),
        ("localhost", "http://other.test/a", "http://other.test/a"),
    ] {
        let response = client.ask("GET /", &[&format!("Host: {host}"), &format!("X-Say: Location: {location}")], "");
        assert_eq!(response.header("location"), Some(expected));
    }
}

/// A WebDAV server must know its prefix to list files, and then refuses a `Destination` that lacks it.
#[test]
fn a_webdav_destination_keeps_its_prefix() {
    let app = header_echo_app();
    Server::proxying(&app, STRIP).ask("MOVE /app/a", &["Destination: http://localhost/app/b"], "");
    assert_eq!(app.last_request().header("destination"), Some("http://localhost/app/b"));
}

#[test]
fn early_hints_get_the_prefix_too() {
    let app =
        App::listen().answer(|_| [reply(103, &["Link: </a.css>; rel=preload"], ""), reply(200, &[], "")].concat());
    let response = Server::proxying(&app, STRIP).get("/app/");
    assert_eq!(response.interim[0].header("link"), Some("</app/a.css>; rel=preload"));
}
