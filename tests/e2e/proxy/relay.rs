//! Responses with every kind of framing, and the pooled upstream connections that carry them.

use super::{answers, exchange, upstream};
use crate::harness::{App, Server, Setup, chunk, noise, reply, wait_until};

#[test]
fn a_request_and_its_response_pass_unchanged() {
    let app = App::listen();
    let server = Server::proxying(&app, "");
    let mut client = server.connect();
    client.send_request("PROPFIND /a?b", &["X-One: 1", "X-Empty:", "X-One: 2", "X-Text: \u{e4}", "x_under: s"], "in");
    let mut upstream = app.accept();
    let request = upstream.read_request();
    assert!(request.head.starts_with("PROPFIND /a?b HTTP/1.1\r\n"), "{request:?}");
    assert_eq!((request.all("x-one"), request.text()), (vec!["1", "2"], "in"));
    assert_eq!(["x-empty", "x-text", "x_under"].map(|name| request.header(name)), ["", "\u{e4}", "s"].map(Some));

    upstream.send(reply(299, &["Set-Cookie: b=2", "X-App: a", "Set-Cookie: a=1"], "out"));
    let response = client.read_response();
    assert_eq!((response.status, response.header("x-app"), response.text()), (299, Some("a"), "out"));
    assert_eq!(response.all("set-cookie"), ["b=2", "a=1"]);
    assert_eq!(response.header("content-type"), None);
}

#[test]
fn a_response_has_one_date_whether_or_not_the_app_gave_one() {
    let app = App::listen().answer(|request| match &*request.target {
        "/dated" => reply(200, &["Date: Sun, 06 Nov 1994 08:49:37 GMT", "Server: app"], ""),
        _ => reply(200, &[], ""),
    });
    let server = Server::proxying(&app, "");
    for response in [server.get("/dated"), server.get("/")] {
        assert!(response.header("date").is_some() && response.all("server").len() <= 1, "{response:?}");
    }
}

#[test]
fn a_post_with_no_body_keeps_its_length_and_a_get_gains_none() {
    let app = App::listen().saying("ok");
    let server = Server::proxying(&app, "");
    server.ask("POST /", &["Content-Length: 0"], "");
    assert_eq!(app.last_request().header("content-length"), Some("0"));
    server.get("/");
    assert_eq!((app.last_request().header("content-length"), app.last_request().is_chunked()), (None, false));
}

#[test]
fn an_app_is_reached_by_every_form_of_address() {
    let setup = Setup::new();
    let on_unix = App::listen_on(&setup.fill("unix:$DIR/app.sock")).saying("unix");
    let on_tcp = App::listen().saying("tcp");
    let by_name = on_tcp.address().replace("127.0.0.1", "localhost");
    let server = setup.var("UNIX", on_unix.address()).var("TCP", on_tcp.address()).var("NAME", by_name).start(
        "[[site.route]]\npath = '/unix'\nproxy = '$UNIX'
         [[site.route]]\npath = '/url'\nproxy = 'http://$TCP'
         [[site.route]]\npath = '/name'\nproxy = '$NAME'",
    );
    for (target, body) in [("/unix", "unix"), ("/url", "tcp"), ("/name", "tcp")].repeat(3) {
        assert_eq!(server.get(target).text(), body, "{target}");
    }
}

#[test]
fn with_root_the_file_answers_if_there_is_one_and_else_the_app() {
    let app = App::listen().saying("app");
    let server = Server::proxying(&app, "root = '.'");
    server.write("a.txt", "file");
    assert_eq!(
        (server.get("/a.txt").text(), server.get("/b.txt").text(), server.get("/").text()),
        ("file", "app", "app")
    );
    assert_eq!(server.ask("POST /form", &[], "data").text(), "app");
    assert_eq!(app.last_request().text(), "data");
}

#[test]
fn responses_that_have_no_body_end_at_the_head_and_both_connections_are_reused() {
    let app = App::listen();
    let server = Server::proxying(&app, "");
    let (mut client, mut upstream) = exchange(&server, &app, "GET /", &[]);
    upstream.send(reply(200, &[], ""));
    client.read_response();
    for (method, status, framing) in [
        ("HEAD", 200, "Transfer-Encoding: chunked"),
        ("HEAD", 200, "Content-Length: 100"),
        ("GET", 304, "Content-Length: 100"),
        ("GET", 304, "Transfer-Encoding: chunked"),
        ("GET", 204, "X-None: 1"),
        ("GET", 200, "Content-Length: 0"),
    ] {
        client.send_request(&format!("{method} /"), &[], "");
        assert_eq!(upstream.read_request().method, method);
        upstream.send(reply(status, &[framing], ""));
        let response = client.read_head();
        assert_eq!(response.status, status);
        if (method, framing) == ("HEAD", "Content-Length: 100") {
            assert_eq!(response.header("content-length"), Some("100"));
        }
    }
}

#[test]
fn bodies_of_every_framing_and_size_arrive_whole() {
    let app = App::listen().script(|mut conn| {
        let request = conn.read_request();
        let (framing, length) = request.target[1..].split_once('/').unwrap();
        let body = noise(length.parse().unwrap());
        conn.send(match framing {
            "length" => reply(200, &["Connection: close"], body),
            "close" => [b"HTTP/1.0 200 OK\r\n\r\n", &body[..]].concat(),
            _ => {
                let chunks: Vec<_> = body.chunks(70_001).chain([&[][..]]).flat_map(chunk).collect();
                reply(200, &["Transfer-Encoding: chunked", "Connection: close"], chunks)
            }
        });
    });
    for mode in ["buffer_response = false", "buffer_response = true"] {
        let server = Server::proxying(&app, mode);
        // A body that the app ends with a close need not end the client's connection.
        let mut client = server.connect();
        for length in (0..=22).step_by(2).flat_map(|bits| [(1 << bits) - 1, (1 << bits) + 1]) {
            for framing in ["length", "chunks", "close"] {
                assert!(client.get(&format!("/{framing}/{length}")).body == noise(length), "{framing} {length} {mode}");
            }
        }
    }
}

#[test]
fn any_split_of_a_response_gives_the_same_response() {
    let bytes = [
        reply(103, &["Link: <a>"], ""),
        reply(200, &["Transfer-Encoding: chunked", "Connection: close"], "2;x\r\nab\r\n1\r\nc\r\n0\r\nT: v\r\n\r\n"),
    ]
    .concat();
    let app = App::listen();
    let server = Server::proxying(&app, "path = '/'");
    let mut pacer = server.connect();
    for at in 1..bytes.len() {
        let (mut client, mut upstream) = exchange(&server, &app, "GET /", &["TE: trailers"]);
        upstream.send(&bytes[..at]);
        pacer.get("/pace");
        upstream.send(&bytes[at..]);
        let response = client.read_response();
        assert_eq!((response.interim.len(), response.text(), response.trailer("t")), (1, "abc", Some("v")), "at {at}");
    }
}

#[test]
fn an_http_1_0_client_can_read_a_chunked_answer() {
    let chunks =
        [reply(103, &[], ""), reply(200, &["Transfer-Encoding: chunked"], "2\r\nab\r\n1\r\nc\r\n0\r\nT: v\r\n\r\n")];
    let app = App::listen().answer(move |_| chunks.concat());
    let server = Server::proxying(&app, "");
    let mut client = server.connect();
    client.send("GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n");
    let response = client.read_response();
    assert_eq!((response.is_chunked(), response.text(), response.interim.len()), (false, "abc", 0));
    assert!(app.last_request().header("host").is_some(), "HTTP/1.1 needs a Host");
}

#[test]
fn a_response_head_of_30_kb_is_relayed() {
    let policy = "a".repeat(30_000);
    let header = format!("Content-Security-Policy: {policy}");
    let app = App::listen().answer(move |_| reply(200, &[&[&*header], &["Set-Cookie: a=b"; 150][..]].concat(), "ok"));
    let response = Server::proxying(&app, "").get("/");
    assert_eq!((response.header("content-security-policy"), response.text()), (Some(&*policy), "ok"));
    assert_eq!(response.all("set-cookie").len(), 150);
}

#[test]
fn clients_share_one_pooled_connection_even_if_they_close_theirs() {
    let app = App::listen().saying("ok");
    let server = upstream(&[app.address()], "servers = '$0'\nkeepalive = { idle = '1h' }");
    for _ in 0..20 {
        let mut client = server.connect();
        assert_eq!(client.ask("GET /", &["Connection: close"], "").text(), "ok");
        client.expect_close();
    }
    assert_eq!(app.connections(), 1);
}

#[test]
fn a_connection_that_cannot_be_trusted_again_is_not_pooled() {
    let app = App::listen();
    let server = upstream(&[app.address()], "servers = '$0'\nkeepalive = { idle = '1h' }");
    for answer in [
        reply(200, &["Connection: close"], "ok"),
        b"HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nok".to_vec(),
        [reply(200, &[], "ok"), reply(200, &[], "for the next client")].concat(),
        reply(200, &["Content-Length: 2"], "ok and more"),
    ] {
        let (mut client, mut upstream) = exchange(&server, &app, "GET /", &[]);
        upstream.send(answer);
        assert_eq!(client.read_response().text(), "ok");
        upstream.expect_close();
        client.half_close();
        client.expect_close();
    }
}

#[test]
fn what_an_app_does_on_an_idle_connection_reaches_no_client() {
    let app = App::listen();
    let server = upstream(&[app.address()], "servers = '$0'\nkeepalive = { idle = '1h' }");
    for mischief in ["close", "speak", "reset", "none"] {
        let (mut client, mut upstream) = exchange(&server, &app, "POST /", &["Content-Length: 0"]);
        upstream.send(reply(200, &[], mischief));
        assert_eq!(client.read_response().text(), mischief);
        match mischief {
            "speak" => upstream.send(reply(408, &[], "")),
            "reset" => upstream.reset(),
            _ => upstream.half_close(),
        }
    }
}

#[test]
fn a_pooled_connection_is_closed_after_its_idle_time_or_the_apps_shorter_one() {
    let app = App::listen();
    for (idle, header) in [("200ms", "Keep-Alive: timeout=3600"), ("1h", "Keep-Alive: max=9, timeout=2")] {
        let server = upstream(&[app.address()], &format!("servers = '$0'\nkeepalive = {{ idle = '{idle}' }}"));
        let (mut client, mut upstream) = exchange(&server, &app, "GET /", &[]);
        upstream.send(reply(200, &[header], ""));
        client.read_response();
        upstream.expect_close();
    }
}

#[test]
fn the_pool_keeps_no_more_than_its_max() {
    let app = App::listen();
    let server = upstream(&[app.address()], "servers = '$0'\nkeepalive = { idle = '1h', max = 2 }");
    let mut exchanges: Vec<_> = (0..5).map(|_| exchange(&server, &app, "GET /", &[])).collect();
    for (client, upstream) in &mut exchanges {
        upstream.send(reply(200, &[], ""));
        client.read_response();
    }
    wait_until("three to close", || exchanges.iter().filter(|(_, upstream)| upstream.is_readable()).count() == 3);

    let app = App::listen().saying("a");
    let server = upstream(&[app.address()], "servers = '$0'\nkeepalive = { max = 0 }");
    assert_eq!((&*answers(&server, 3), app.connections()), ("aaa", 3));
}
