//! How a connection starts, and how heads are translated.

use super::{HELLO, accept, connect, proxying_h2c};
use crate::harness::{
    App, Conn, Server, Setup,
    h2::{Event, H2Conn, code::*, frame, head_frames, request_fields},
    noise, reply,
};

#[test]
fn a_preface_that_comes_in_pieces_is_recognised() {
    let server = Server::start(HELLO);
    let wire = [b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", &frame(SETTINGS, 0, 0, &[])[..]].concat();
    for split in [1, 6, 12, 16, 18, 23, 24, 30] {
        let mut client = server.connect();
        client.send(&wire[..split]);
        // The worker has read the first piece by the time it answers a later connection.
        server.get("/");
        client.send([&wire[split..], &head_frames(1, &request_fields("GET /", &[]), true)].concat());
        assert_eq!(client.read_bytes(9)[3], SETTINGS, "split at {split}");
    }
}

#[test]
fn a_preface_after_a_request_is_refused() {
    let server = Server::start(HELLO);
    let mut client = server.connect();
    client.get("/");
    client.send([b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", &frame(SETTINGS, 0, 0, &[])[..]].concat());
    client.expect("HTTP/1.1 505 ");
}

#[test]
fn extended_connect_is_not_offered_and_connect_is_refused() {
    let server = Server::start(HELLO);
    let mut client = connect(&server);
    let stream = client.new_stream();
    client.send_fields(stream, &[":method: CONNECT", ":authority: localhost:443"], false);
    assert_eq!(client.read_message(stream).status, 501);
    assert_eq!(client.settings.get(&ENABLE_CONNECT_PROTOCOL), None);
}

#[test]
fn cookies_are_joined_and_the_authority_becomes_the_host() {
    let app = App::listen().saying("ok");
    let server = Server::proxying(&app, "");
    let mut client = connect(&server);
    client.ask("GET /", &["cookie: a=1", "x-between: 1", "cookie: b=2", "host: LocalHost", "te: trailers"], "");
    let request = app.last_request();
    assert_eq!((request.header("cookie"), request.header("host")), (Some("a=1; b=2"), Some("localhost")));
    assert_eq!((request.header("content-length"), request.is_chunked()), (None, false));

    let stream = client.new_stream();
    client.send_fields(stream, &[":method: GET", ":scheme: http", ":path: /", "host: only.test"], true);
    assert_eq!((client.read_message(stream).status, app.last_request().header("host")), (200, Some("only.test")));
}

#[test]
fn the_connection_fields_of_an_app_do_not_reach_the_client() {
    let fields = ["Connection: X-Hop", "X-Hop: 1", "Keep-Alive: timeout=9", "Upgrade: h2c", "X-Mixed-Case: Yes"];
    let app = App::listen().answer(move |_| reply(200, &fields, "ok"));
    let response = connect(&Server::proxying(&app, "")).get("/");
    let names: Vec<_> = response.headers.iter().map(|(name, _)| name.as_str()).collect();
    assert_eq!(names, [":status", "x-mixed-case", "date", "content-length"]);
}

#[test]
fn a_malformed_request_is_reset_and_reaches_no_app_and_harms_no_other() {
    let app = App::listen().saying("ok");
    let server = Server::proxying(&app, "");
    let mut client = connect(&server);
    for (line, headers, body) in [
        ("GET /", &["host: other.test"][..], ""),
        ("GET /", &["x-a:  padded"], ""),
        ("GET /", &["connection: close"], ""),
        ("GET /", &["te: gzip"], ""),
        ("POST /", &["transfer-encoding: chunked"], "0\r\n\r\n"),
        ("POST /", &["content-length: 0"], "GET /smuggled HTTP/1.1\r\n\r\n"),
        ("POST /", &["content-length: 9"], "short"),
        ("POST /", &["content-length: 1", "content-length: 2"], "a"),
        ("GET /a b", &[], ""),
        ("GET http://other.test/", &[], ""),
    ] {
        let stream = client.new_stream();
        let data = if body.is_empty() { Vec::new() } else { frame(DATA, END_STREAM, stream, body.as_bytes()) };
        client.send([head_frames(stream, &request_fields(line, headers), body.is_empty()), data].concat());
        let reset = std::iter::repeat_with(|| client.event(stream)).find(|event| matches!(event, Event::Reset(_)));
        assert_eq!(reset, Some(Event::Reset(PROTOCOL_ERROR)), "{line} {headers:?}");
    }
    assert_eq!((client.get("/").text(), app.requests().len()), ("ok", 1));
    server.wait_error("the :authority and the Host differ");
}

#[test]
fn a_line_break_in_a_value_reaches_no_app() {
    let app = App::listen().saying("ok");
    let server = Server::proxying(&app, "");
    let mut client = connect(&server);
    let stream = client.open("GET /", &["x-a: 1\r\nx-b: 2"], true);
    assert_eq!(client.read_head(stream).0.status, 400);
    assert!(std::iter::repeat_with(|| client.event(stream)).any(|event| event == Event::Reset(PROTOCOL_ERROR)));
    assert_eq!((app.connections(), client.get("/").text()), (0, "ok"));
}

#[test]
fn a_target_with_json_in_its_query_reaches_the_app_as_it_was_sent() {
    let app = App::listen().saying("ok");
    let server = Server::proxying(&app, "");
    for target in [r#"/?q={"a":1}"#, "/a|b^c[d]<e>`f`", "/caf\u{e9}?\u{20ac}=\\"] {
        assert_eq!((connect(&server).get(target).status, &*app.last_request().target), (200, target));
    }
}

#[test]
fn a_socket_path_as_the_authority_gets_the_default_site_on_a_unix_listener_only() {
    let server = Server::start(&format!("[[site]]\nlisten = ['$ADDR', 'unix:$DIR/front.sock']\n{HELLO}"));
    for (address, status) in [("unix:$DIR/front.sock", 200), ("$ADDR", 400)] {
        let mut client = H2Conn::client(Conn::open(&server.fill(address)), &[]);
        client.send_fields(
            1,
            &[":method: POST", ":scheme: http", ":path: /a.B/C", ":authority: run%2Ffront.sock"],
            true,
        );
        assert_eq!(client.read_message(1).status, status);
    }
    server.wait_error("the Host is not valid");
}

#[test]
fn the_checks_of_http1_hold() {
    let server = Server::start(&format!("{HELLO}[server]\nmax_header_size = '4k'"));
    let mut client = connect(&server);
    let (long, many) = ("x".repeat(5000), vec!["a: b"; 300]);
    assert_eq!(client.get("/../a").status, 400);
    assert_eq!(client.ask("GET /", &["expect: more"], "").status, 417);
    assert_eq!(client.ask("OPTIONS *", &[], "").status, 200);
    assert_eq!(client.get(&format!("/{long}")).status, 414);
    assert_eq!(client.ask("GET /", &[&format!("x-long: {long}")], "").status, 431);
    assert_eq!(client.ask("GET /", &many, "").status, 431);
    assert_eq!(client.ask("GET /", &[&format!("x-long: {}", &long[..4000])], "").status, 200);
    assert_eq!(client.ask("GET /", &vec!["cookie: a=1"; 300], "").status, 200);
    server.wait_error("the head is longer than server.max_header_size");
}

#[test]
fn a_short_response_is_two_frames() {
    let server = Server::start(HELLO);
    let mut client = connect(&server);
    let stream = client.open("GET /", &[], true);
    assert!(!client.read_head(stream).1);
    assert_eq!(client.event(stream), Event::Data(b"hello".into(), true));
}

#[test]
fn a_trailers_only_answer_of_grpc_stays_one_frame_with_no_length() {
    let app = App::listen();
    let server = proxying_h2c(&app, "");
    let mut client = connect(&server);
    let stream = client.open("POST /a.B/C", &["content-type: application/grpc", "te: trailers"], false);
    let mut upstream = accept(&app);
    let theirs = upstream.try_accept().unwrap();
    assert_eq!(upstream.read_head(theirs).0.header("te"), Some("trailers"));
    upstream.send_fields(theirs, &[":status: 200", "content-type: application/grpc", "grpc-status: 5"], true);
    let (response, ends) = client.read_head(stream);
    assert_eq!((ends, response.header("grpc-status"), response.header("content-length")), (true, Some("5"), None));
}

#[test]
fn a_request_that_is_answered_early_may_still_end_without_a_reset() {
    let server = Server::start(HELLO);
    let mut client = connect(&server);
    let stream = client.open("POST /", &[], false);
    assert_eq!(client.read_message(stream).text(), "hello");
    assert!(client.ping() && client.unread().is_empty());
    client.send_data(stream, "late", true);
    assert!(client.get("/").status == 200 && client.unread().is_empty());
}

#[test]
fn trailers_follow_a_body_of_declared_length() {
    let app = App::listen();
    let server = proxying_h2c(&app, "");
    let (mut client, mut upstream) = (connect(&server), None);
    for body in ["", "data"] {
        let stream = client.open("GET /", &[], true);
        let upstream = upstream.get_or_insert_with(|| accept(&app));
        let (theirs, _) = upstream.read_request();
        upstream.send_fields(theirs, &[":status: 200", &format!("content-length: {}", body.len())], false);
        upstream.send_data(theirs, body, false);
        upstream.send_fields(theirs, &["grpc-status: 0"], true);
        let response = client.read_message(stream);
        assert_eq!((response.text(), response.trailer("grpc-status")), (body, Some("0")));
    }
}

#[test]
fn files_and_their_ranges_come_side_by_side() {
    let bytes = noise(1_500_000);
    let server = Setup::new().file("www/a.bin", &bytes).file("www/empty", "").start("[[site.route]]\nroot = 'www'");
    let mut client = connect(&server);
    let whole = [(); 3].map(|()| client.open("GET /a.bin", &[], true));
    assert!(client.ask("GET /a.bin", &["range: bytes=5-70004"], "").body == bytes[5..70_005]);
    assert_eq!(client.ask("HEAD /a.bin", &[], "").header("content-length"), Some("1500000"));
    assert_eq!((client.get("/empty").status, client.get("/missing").status), (200, 404));
    assert!(whole.into_iter().all(|stream| client.read_message(stream).body == bytes));
}
