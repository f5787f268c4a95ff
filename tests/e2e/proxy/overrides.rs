//! The settings that replace a part of the client's request, or of the app's response.

use std::time::SystemTime;

use crate::harness::{App, Server, Setup, reply};

#[test]
fn the_app_gets_the_routes_method_and_neither_headers_nor_body() {
    let app = App::listen().saying("ok");
    let keys =
        "request_method = 'get'\npass_request_headers = false\npass_request_body = false\nrequest_headers.X-Own = '1'";
    let server = Server::proxying(&app, keys);
    let mut client = server.connect();
    // The unread body must not be taken for the next request.
    for (line, body, method) in
        [("POST /a", "GET /b HTTP/1.1\r\n\r\n", "GET"), ("DELETE /a", "", "GET"), ("HEAD /a", "", "HEAD")]
    {
        assert_eq!(client.ask(line, &["Cookie: a=b"], body).status, 200);
        let sent = app.last_request();
        assert_eq!((&*sent.method, &*sent.target, sent.text()), (method, "/a", ""));
        assert_eq!([sent.header("cookie"), sent.header("x-own")], [None, Some("1")]);
    }
    let explained = server.cli(&["explain", "-X", "POST", &format!("http://{}/a", server.address())]).stdout;
    assert!(explained.contains("GET /a") && explained.contains("pass_request_body = false"), "{explained}");
}

#[test]
fn a_header_can_hold_the_time_and_the_clients_port() {
    let app = App::listen().saying("ok");
    let server = Server::proxying(&app, "request_headers = { X-Start = '{unix_time}', X-Port = '{client_port}' }");
    server.get("/");
    let sent = app.last_request();
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    assert!((now - sent.header("x-start").unwrap().parse::<f64>().unwrap()).abs() < 600.0);
    assert_ne!(sent.header("x-port").unwrap().parse::<u16>().unwrap(), server.port());
}

#[test]
fn cookies_get_the_routes_attributes() {
    let cookies = ["Set-Cookie: secure=b", "Set-Cookie: c=d; samesite=None; Path=/x; secure;"];
    let app = App::listen().answer(move |_| reply(200, &cookies, ""));
    let server = Server::proxying(&app, "rewrite_cookie = { path = '/app', attributes = ['secure', 'SameSite=Lax'] }");
    assert_eq!(
        server.get("/").all("set-cookie"),
        ["secure=b; Secure; SameSite=Lax", "c=d; Path=/app/x; Secure; SameSite=Lax"]
    );
}

#[test]
fn accel_redirect_sets_its_headers_and_takes_only_a_directory_in_its_root() {
    let app = App::listen().answer(|request| {
        let dir = format!("X-Dir: {}", request.header("x-want").unwrap());
        reply(200, &["X-Accel-Redirect: /in/a.txt", "Content-Disposition: inline", &dir], "")
    });
    let keys = "[site.route.accel_redirect]\nprefix = '/in'\nroot = 'vault'\nroot_header = 'X-Dir'\n\
        headers = { Content-Disposition = 'attachment' }";
    let server = Server::proxying(&app, keys);
    ["vault/b/a.txt", "vault2/a.txt", "a.txt"].iter().for_each(|name| _ = server.write(name, name));
    let ask = |dir: &str| server.ask("GET /", &[&server.fill(&format!("X-Want: {dir}"))], "");
    let response = ask("$DIR/vault/b/");
    assert_eq!(response.text(), "vault/b/a.txt");
    assert_eq!((response.all("content-disposition"), response.header("x-dir")), (vec!["attachment"], None));
    for dir in ["$DIR", "$DIR/vault2", "$DIR/vault/..", "$DIR/vault/b/../..", "b", ""] {
        assert_eq!(ask(dir).status, 502, "{dir}");
    }
}

#[test]
fn overrides_are_checked() {
    for (key, message) in [
        ("request_method = 'HEAD'", "other than HEAD"),
        ("request_method = 'GET /'", "a method"),
        ("rewrite_cookie.attributes = 'Path=/'", "SameSite=Lax"),
        ("accel_redirect = { prefix = '/a', root = '.', root_header = 'X Dir' }", "name of a header"),
    ] {
        let setup = Setup::new();
        setup.configure(&format!("[[site.route]]\nproxy = 1\n{key}"));
        let check = setup.cli(&["check"]);
        assert!(check.code != Some(0) && check.stderr.contains(message), "{check:?}");
    }
}
