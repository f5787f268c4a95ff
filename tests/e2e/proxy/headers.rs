//! Headers that the proxy drops, sets or acts on.

use super::exchange;
use crate::harness::{App, Server, reply};

const HOP_BY_HOP: [&str; 6] = [
    "Connection: X-Private , keep-alive",
    "connection: x-other",
    "X-Private: hop",
    "X-Other: hop",
    "Keep-Alive: hop",
    "Proxy-Connection: hop",
];

#[test]
fn hop_by_hop_headers_pass_in_neither_direction() {
    let app = App::listen().answer(|_| reply(200, &[&HOP_BY_HOP[..], &["Upgrade: hop", "X-Public: 1"]].concat(), "ok"));
    let server = Server::proxying(&app, "");
    let response = server.ask("GET /", &[&HOP_BY_HOP[..], &["TE: hop", "X-Public: 1"]].concat(), "");
    for message in [response, app.last_request()] {
        let head = message.head.to_lowercase();
        assert!(!head.contains("hop") && !head.contains("x-private"), "{message:?}");
        assert_eq!(message.header("x-public"), Some("1"));
    }
}

#[test]
fn naming_the_framing_in_connection_does_not_unframe_a_body() {
    let app = App::listen().answer(|request| reply(200, &["Connection: Content-Length"], &request.body));
    for mode in ["buffer_request = true", "buffer_request = false"] {
        let response = Server::proxying(&app, mode).ask("POST /", &["Connection: Content-Length"], "body");
        assert_eq!(response.text(), "body", "{mode}");
    }
}

#[test]
fn request_headers_set_list_and_remove_even_our_own() {
    let app = App::listen().saying("ok");
    let server = Server::proxying(
        &app,
        "[site.route.request_headers]
         Host = 'inner.test'\nX-Forwarded-Proto = 'https'\nX-Real-IP = false\nCookie = false
         X-List = ['a', '{method} {path}']\nX-Role = 'guest'
         [defaults]\nrequest_headers = { X-Default = 'd', X-Role = 'none' }",
    );
    server.ask("GET /p", &["x-role: admin", "X-Role: root", "Cookie: a=b"], "");
    let request = app.last_request();
    let set = ["host", "x-forwarded-proto", "x-role", "x-default"].map(|name| request.header(name).unwrap());
    assert_eq!(set, ["inner.test", "https", "guest", "d"]);
    assert_eq!((request.header("x-real-ip"), request.header("cookie")), (None, None));
    assert_eq!(request.all("x-list"), ["a", "GET /p"]);
}

#[test]
fn a_location_that_names_the_app_itself_is_put_right() {
    let app =
        App::listen().answer(|request| reply(302, &[&format!("Location: {}", request.header("x-to").unwrap())], ""));
    let server = Server::proxying(&app, "");
    let location = |to: &str| {
        let response = server.ask("GET /", &["Host: shop.test", &format!("X-To: {to}")], "");
        response.header("location").unwrap().to_owned()
    };
    let own = format!("http://{}", app.address());
    assert_eq!(location(&format!("{own}/login?a=b")).trim_start_matches("http://shop.test"), "/login?a=b");
    assert!(matches!(&*location(&own), "/" | "http://shop.test" | "http://shop.test/"));
    assert!(!location(&format!("{own}//other.test/")).starts_with("//"));
    for other in ["/relative", "https://other.test/a", &format!("{own}0/"), &format!("https://other.test/?to={own}/")] {
        assert_eq!(location(other), other);
    }
}

#[test]
fn a_location_that_is_put_right_gets_back_the_prefix_that_was_stripped() {
    let app = App::listen();
    let server = Server::proxying(&app, "prefix = '/shop'\nstrip_prefix = true");
    let (mut client, mut upstream) = exchange(&server, &app, "GET /shop/cart", &[]);
    upstream.send(reply(302, &[&format!("Location: http://{}/login", app.address())], ""));
    assert_eq!(client.read_response().header("location"), Some("http://localhost/shop/login"));
}

/// Starts an app that sends `X-Accel-Redirect` for the path in the client's `X-Want`, behind a proxy that allows
/// `/private`.
fn accel_redirect_proxy() -> (App, Server) {
    let app = App::listen().answer(|request| {
        let redirect = format!("X-Accel-Redirect: {}", request.header("x-want").unwrap());
        reply(200, &[&redirect, "Content-Disposition: attachment", "Set-Cookie: a=b"], "from the app")
    });
    let server = Server::proxying(&app, "accel_redirect = { prefix = '/private', root = 'vault' }");
    server.write("vault/a b.txt", "0123456789");
    server.write("secret.txt", "secret");
    (app, server)
}

#[test]
fn accel_redirect_answers_with_the_file_and_the_apps_headers() {
    let (_app, server) = accel_redirect_proxy();
    let mut client = server.connect();
    for line in ["GET /download", "POST /download"] {
        let response = client.ask(line, &["X-Want: /private/a%20b.txt"], "");
        assert_eq!((response.status, response.text(), response.header("x-accel-redirect")), (200, "0123456789", None));
        assert_eq!(
            ["content-disposition", "set-cookie"].map(|name| response.header(name)),
            [Some("attachment"), Some("a=b")]
        );
    }
    let response = client.ask("GET /download", &["X-Want: /private/a%20b.txt", "Range: bytes=2-4"], "");
    assert_eq!((response.status, response.text()), (206, "234"));
    assert_eq!(client.ask("GET /download", &["X-Want: /private/missing"], "").status, 404);
}

#[test]
fn accel_redirect_reaches_nothing_outside_its_root() {
    let (_app, server) = accel_redirect_proxy();
    for path in [
        "/private/../secret.txt",
        "/private/%2e%2e/secret.txt",
        "/private/..%2Fsecret.txt",
        "/secret.txt",
        "/privatea%20b.txt",
    ] {
        let response = server.ask("GET /", &[&format!("X-Want: {path}")], "");
        assert!(!["secret", "0123456789"].contains(&response.text()), "{path} got {response:?}");
    }
}

#[test]
fn a_file_that_no_setting_sends_gives_502_and_a_line_that_names_the_setting() {
    let app = App::listen().answer(|request| reply(200, &request.all("x-say"), ""));
    for name in ["X-Accel-Redirect", "X-Sendfile", "X-Sendfile2", "X-LIGHTTPD-send-file", "X-LiteSpeed-Location"] {
        let server = Server::proxying(&app, "");
        let response = server.ask("GET /", &[&format!("X-Say: {name}: /inner/path")], "");
        assert_eq!(response.status, 502);
        assert!(!format!("{response:?}").contains("/inner"), "{response:?}");
        assert!(server.wait_error(name).contains("accel_redirect"));
    }
}

#[test]
fn only_a_trusted_proxy_gets_the_apps_instructions() {
    let app = App::listen().answer(|request| reply(200, &request.all("x-say"), ""));
    let server = Server::proxying(&app, "[server]\ntrusted_proxies = '127.0.0.1'");
    let response = server.ask("GET /", &["X-Say: X-Accel-Redirect: /a", "X-Say: X-Accel-Buffering: no"], "");
    assert_eq!(["x-accel-redirect", "x-accel-buffering"].map(|name| response.header(name)), [Some("/a"), Some("no")]);

    let server = Server::proxying(&app, "accel_redirect = { prefix = '/private', root = 'vault' }");
    server.write("vault/a", "file");
    let says = ["X-Say: X-Accel-Redirect: /private/a", "X-Say: X-Sendfile: /srv/a", "X-Say: X-Accel-Expires: 1"];
    let response = server.ask("GET /", &says, "");
    assert_eq!(response.text(), "file");
    assert!(!response.head.contains("X-Accel") && !response.head.contains("X-Sendfile"), "{response:?}");
}

#[test]
fn response_headers_add_to_the_apps_cookies_vary_and_links() {
    let fields = ["Set-Cookie: session=1", "Vary: Cookie, origin", "Link: <a>", "X-Frame-Options: a"];
    let app = App::listen().answer(move |_| reply(200, &fields, ""));
    let rules = "Set-Cookie = 'b=2', vary = 'Origin, Accept', Link = '<b>', X-Frame-Options = 'b'";
    let response = Server::proxying(&app, &format!("response_headers = {{ {rules} }}")).get("/");
    assert_eq!((response.all("set-cookie"), response.all("link")), (vec!["session=1", "b=2"], vec!["<a>", "<b>"]));
    assert_eq!(
        (response.header("vary"), response.header("x-frame-options")),
        (Some("Cookie, origin, Accept"), Some("b"))
    );

    let response = Server::proxying(&app, "response_headers = { Set-Cookie = false, Vary = false }").get("/");
    assert_eq!((response.header("set-cookie"), response.header("vary")), (None, None));
}

#[test]
fn harmless_slips_in_an_apps_head_are_repaired() {
    let app = App::listen().answer(|_| {
        b"HTTP/1.2  200OK\r\nX-Note : a\r\nX-Fold: b\r\n\tc\r\nX[]: d\r\nContent-Length: 2\r\n\r\nok".to_vec()
    });
    let response = Server::proxying(&app, "").get("/");
    assert!(response.head.ends_with("\r\nX-Note: a\r\nX-Fold: b c\r\nContent-Length: 2\r\n\r\n"), "{response:?}");
    assert_eq!((response.status, response.text()), (200, "ok"));
}

#[test]
fn harmless_slips_in_a_request_are_repaired() {
    let app = App::listen().saying("ok");
    let server = Server::proxying(&app, "");
    let mut client = server.connect();
    client.send(b"GET  /caf\xe9?q=\xe9#/../b  HTTP/1.2 \r\nHost: a\r\nX[]: b\r\nCookie: c=\x01\r\n\r\n");
    assert_eq!(client.read_response().text(), "ok");
    let request = app.last_request();
    assert_eq!(request.target, "/caf%E9?q=%E9");
    assert_eq!((request.header("x[]"), request.header("cookie")), (None, Some("c=\x01")));
}
