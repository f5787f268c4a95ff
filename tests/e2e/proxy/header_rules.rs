//! Header values as tables, and `intercept_errors`.

use crate::harness::{App, Message, Recipe, Server, Setup, reply};

/// Starts an app that responds with the status at the end of the path, and the header lines in `X-Say`.
fn obedient_app() -> App {
    App::listen().answer(|request| {
        let status = request.target.rsplit('/').next().unwrap().parse().unwrap();
        reply(status, &request.all("x-say"), if status == 304 { "" } else { "app" })
    })
}

#[track_caller]
fn answer(server: &Server, target: &str, lines: &[&str]) -> Message {
    let says: Vec<_> = lines.iter().map(|line| format!("X-Say: {line}")).collect();
    server.ask(&format!("GET {target}"), &says.iter().map(String::as_str).collect::<Vec<_>>(), "")
}

#[test]
fn the_recipe_sets_headers_by_response_type() {
    let app = obedient_app();
    let recipe = Recipe::read("headers.md", "Set headers by response type").with("127.0.0.1:3000", app.address());
    let server = Setup::new().file("public/a.png", "").start(&recipe.config(0));
    let rules =
        |response: Message| ["content-security-policy", "cache-control"].map(|name| response.all(name).join("|"));
    assert_eq!(rules(server.get("/a.png")), ["", "max-age=86400"]);
    let page = "Content-Type: Text/HTML ; charset=utf-8";
    assert_eq!(rules(answer(&server, "/200", &[page, "Cache-Control: a"])), ["default-src 'self'", "no-cache"]);
    assert_eq!(rules(answer(&server, "/200", &[page, "content-security-policy: own"])), ["own", "no-cache"]);
    assert_eq!(rules(answer(&server, "/200", &["Content-Type: image/png", "Cache-Control: a"])), ["", "a"]);
    assert_eq!(rules(answer(&server, "/200", &["Content-Type: text/htmlx"])), ["", ""]);
    assert_eq!(rules(answer(&server, "/304", &["Cache-Control: a"])), ["", ""], "the stored fields must stay");
}

#[test]
fn the_recipe_sets_headers_by_request() {
    let recipe = Recipe::read("headers.md", "Set headers by request");
    let server = Setup::new().file("public/a.html", "").file("public/a.css", "").start(&recipe.config(0));
    let lifetime = |target| server.get(target).all("cache-control").join("|");
    assert_eq!(["/a.html?v=1", "/a.css?v=1", "/a.css"].map(lifetime), ["no-cache", "max-age=31536000", "max-age=60"]);
    let allowed = |origin: &str| {
        server.ask("GET /a.css", &[&format!("Origin: {origin}")], "").all("access-control-allow-origin").join("|")
    };
    assert_eq!(["https://app.example.com", "https://example.org"].map(allowed), ["https://app.example.com", ""]);
}

#[test]
fn a_when_sees_the_client_s_path_and_leaves_other_responses_alone() {
    let app = obedient_app();
    let server = Server::proxying(&app, "rewrite = '/200'\nresponse_headers.A = { set = 'ours', when.prefix = '/a' }");
    assert_eq!(["/a/b", "/b"].map(|path| answer(&server, path, &["A: app"]).all("a").join("|")), ["ours", "app"]);
}

#[test]
fn an_empty_add_cancels_the_site_s_rule() {
    let app = obedient_app();
    let server = Setup::new().start(&format!(
        "[[site]]\nlisten = '$ADDR'\nproxy = '{}'\nresponse_headers.A = 'ours'
        route = {{ prefix = '/own', response_headers.A.add = [] }}",
        app.address()
    ));
    assert_eq!(["/200", "/own/200"].map(|it| answer(&server, it, &["A: app"]).all("a").join("|")), ["ours", "app"]);
}

#[test]
fn a_rule_adds_replaces_or_fills_in() {
    let app = obedient_app();
    let server = Server::proxying(
        &app,
        "request_headers = { A = { add = 'ours' }, B = { default = 'ours' }, C = { default = '{method}' } }
        [site.route.response_headers]
        A = { add = ['1', '2'] }
        Vary = { set = 'X' }
        B = { set = false, types = 'a/b' }
        C = [{ set = 'narrow', types = 'a/b' }, { set = 'wide', types = 'a/*' }, 'any']
        D = { add = 'fine', errors = false }
        Content-Type = { default = 'a/b' }",
    );
    server.ask("GET /200", &["A: theirs", "B: theirs"], "");
    assert_eq!(["a", "b", "c"].map(|name| app.last_request().all(name).join("|")), ["theirs|ours", "theirs", "GET"]);
    let fields = |response: Message| ["a", "vary", "b", "c", "d"].map(|name| response.all(name).join("|"));
    assert_eq!(fields(answer(&server, "/200", &["A: 0", "Vary: Y", "B: b"])), ["0|1|2", "X", "", "narrow", "fine"]);
    assert_eq!(fields(answer(&server, "/404", &["Content-Type: a/c", "B: b"])), ["1|2", "X", "b", "wide", ""]);
    assert_eq!(answer(&server, "/200", &["Content-Type: b/b"]).all("c"), ["any"]);
}

#[test]
fn the_recipe_gives_an_apps_errors_the_sites_pages() {
    let app = obedient_app();
    let recipe = Recipe::read("error-pages.md", "Error pages for an app").with("127.0.0.1:3000", app.address());
    let server = Setup::new().file("pages/404.html", "lost").file("pages/down.html", "down").start(&recipe.config(0));
    for (target, status, body) in
        [("/404", 404, "lost"), ("/500", 500, "down"), ("/403", 403, "app"), ("/api/404", 404, "app")]
    {
        let response = server.get(target);
        assert_eq!((response.status, response.text()), (status, body));
    }
    let lines = ["Retry-After: 5", "Set-Cookie: a=1", "Content-Encoding: gzip", "ETag: \"1\"", "Cache-Control: public"];
    let response = answer(&server, "/503", &lines);
    let names = ["retry-after", "set-cookie", "content-encoding", "etag", "cache-control"];
    assert_eq!(names.map(|name| response.all(name).concat()), ["5", "a=1", "", "", "no-store"]);
    assert_eq!(app.connections(), 1);
    let id = response.header("x-request-id").unwrap();
    server.wait_error(&format!(
        "answers 503, so the error page is sent (intercept_errors), for GET /503 request_id={id}"
    ));
    assert!(!server.error_log().contains("answers 404"));
}

#[test]
fn an_intercepted_body_is_not_waited_for() {
    let app = App::listen();
    let server = Server::proxying(&app, "intercept_errors = true\nbuffer_response = true");
    let (mut client, mut upstream) = super::exchange(&server, &app, "GET /", &[]);
    upstream.send("HTTP/1.1 401 No\r\nWWW-Authenticate: Basic\r\nContent-Length: 99\r\n\r\nstack trace");
    let response = client.read_response();
    assert_eq!((response.status, response.header("www-authenticate")), (401, Some("Basic")));
    assert!(response.text().contains("401 Unauthorized") && !response.text().contains("trace"));
    upstream.expect_close();
}
