//! `response_headers`, `allow` and `deny`, and how a route inherits settings.

use crate::harness::{App, Conn, Server, Setup, free_address, reply};

#[test]
fn headers_of_the_defaults_the_site_and_the_route_are_all_sent_on_every_status() {
    let app = App::listen().answer(|_| reply(500, &[], "broken"));
    let server = Setup::new().var("APP", app.address()).var("DOWN", free_address()).file("www/file", "a").start(
        "[defaults]\nresponse_headers = { X-Default = 'd', X-Near = 'd' }
         [[site]]\nlisten = '$ADDR'\nresponse_headers = { X-Site = 's', x-near = 's' }
         [[site.route]]\npath = '/app'\nproxy = '$APP'\nresponse_headers = { X-Near = 'r' }
         [[site.route]]\npath = '/down'\nproxy = '$DOWN'\nresponse_headers = { X-Near = 'r' }
         [[site.route]]\npath = '/moved'\nredirect = '/'\nresponse_headers = { X-Near = 'r' }
         [[site.route]]\npath = '/denied'\nrespond = 200\ndeny = '127.0.0.1'\nresponse_headers = { X-Near = 'r' }
         [[site.route]]\npath = ['/file', '/missing']\nroot = 'www'\nresponse_headers = { X-Near = 'r' }",
    );
    let routed = [("/app", 500), ("/down", 502), ("/moved", 308), ("/denied", 403), ("/file", 200), ("/missing", 404)];
    for (target, status) in routed.into_iter().chain([("/no-route", 404)]) {
        let response = server.get(target);
        let nearest = if target == "/no-route" { "s" } else { "r" };
        assert_eq!(response.status, status, "{target}");
        assert_eq!(["x-default", "x-site", "x-near"].map(|name| response.header(name)), ["d", "s", nearest].map(Some));
    }
}

#[test]
fn a_header_rule_replaces_lists_or_removes() {
    let headers = ["X-Powered-By: app", "cache-control: a", "Cache-Control: b", "X-Kept: 1"];
    let app = App::listen().answer(move |_| reply(200, &headers, ""));
    let server = Server::proxying(
        &app,
        "response_headers = { x-powered-by = false, Cache-Control = 'c', Link = ['<a>', '<b>'], X-Lifted = false }
         [defaults]\nresponse_headers = { X-Lifted = 'd' }",
    );
    let response = server.get("/");
    assert_eq!(response.all("link"), ["<a>", "<b>"]);
    let found = ["x-powered-by", "x-lifted", "cache-control", "x-kept"].map(|name| response.header(name));
    assert_eq!(found, [None, None, Some("c"), Some("1")]);
}

#[test]
fn a_header_rule_drops_the_spellings_that_an_app_could_take_for_its_name() {
    let app = App::listen().saying("ok");
    Server::proxying(&app, "request_headers = { X-User = 'ann' }").ask("GET /", &["X_User: root", "x.user: root"], "");
    assert!(app.last_request().header("x-user") == Some("ann") && !app.last_request().head.contains("root"));
}

#[test]
fn a_header_rule_wins_over_our_own_headers() {
    let server = Setup::new().file("www/a.txt", "a").start(
        "[defaults]\nresponse_headers = { Content-Type = 'application/json', Server = 'mine', ETag = false }
         [[site.route]]\next = 'txt'\nroot = 'www'
         [[site.route]]\nrespond = { status = 200, body = '{}' }",
    );
    for target in ["/", "/a.txt", "/a.txt"] {
        let response = server.get(target);
        let found = ["content-type", "server", "etag"].map(|name| response.header(name));
        assert_eq!(found, [Some("application/json"), Some("mine"), None], "{target}");
    }
}

#[test]
fn allow_keeps_others_out_deny_wins_and_the_nearest_list_counts() {
    let server = Server::start(
        "[[site]]\nlisten = '$ADDR'\nallow = '127.0.1.0/24'\ndeny = '127.0.1.7'
         [[site.route]]\npath = '/wide'\nrespond = 200\nallow = '127.0.0.0/8'
         [[site.route]]\npath = '/'\nrespond = 200",
    );
    let statuses =
        |ip| ["/", "/wide", "/no-route"].map(|target| Conn::open_from(ip, &server.address()).get(target).status);
    assert_eq!(statuses("127.0.1.1"), [200, 200, 404]);
    assert_eq!(statuses("127.0.2.1"), [403, 200, 403]);
    assert_eq!(statuses("127.0.1.7"), [403, 403, 403]);
    server.wait_error("from 127.0.2.1 with 403: the client's address is not listed in allow");
    server.wait_error("from 127.0.1.7 with 403: the client's address is listed in deny");
}

#[test]
fn an_ipv4_client_of_a_listener_for_both_families_is_an_ipv4_client() {
    let server = Server::start(
        "[[site]]\nlisten = ':$PORT'\ndeny = '127.0.0.2'\nresponse_headers = { X-Client = '{client_ip}' }
         [[site.route]]\nrespond = 200",
    );
    let response = Conn::open_from("127.0.0.2", &server.address()).get("/");
    assert_eq!((response.status, response.header("x-client")), (403, Some("127.0.0.2")));
}

#[test]
fn a_client_on_a_unix_socket_counts_as_loopback() {
    let server = Server::start(
        "[[site]]\nlisten = 'unix:$DIR/web.sock'
         [[site.route]]\npath = '/allowed'\nrespond = 200\nallow = '127.0.0.1'
         [[site.route]]\nrespond = 200\ndeny = '127.0.0.1'",
    );
    let mut client = Conn::open(&server.fill("unix:$DIR/web.sock"));
    assert_eq!((client.get("/allowed").status, client.get("/denied").status), (200, 403));
    assert!(server.wait_access("/allowed").starts_with("127.0.0.1 "));
}
