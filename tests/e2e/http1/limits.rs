//! Size limits and timeouts for HTTP/1 clients.

use std::{thread, time::Duration};

use super::MIRROR;
use crate::harness::{App, Conn, Server, assert_header_timeout, chunk, noise, reply, wait_until};

/// Asserts that the server closes the connection, either after a 408 or without a response.
#[track_caller]
fn expect_timeout(client: &mut Conn) {
    let answer = client.read_to_close();
    assert!(answer.is_empty() || answer.starts_with(b"HTTP/1.1 408"), "{}", answer.escape_ascii());
}

fn with_header_timeout(timeout: &str) -> Server {
    Server::start(&format!("[server]\nheader_timeout = '{timeout}'\n{MIRROR}"))
}

#[test]
fn a_head_may_be_64_kib() {
    let server = Server::start("[[site.route]]\nrespond = 200");
    for (length, long_target, long_field) in [(63 << 10, 200, 200), (65 << 10, 414, 431)] {
        let filler = "a".repeat(length);
        assert_eq!(server.get(&format!("/{filler}")).status, long_target);
        assert_eq!(server.ask("GET /", &[&format!("Cookie: {filler}")], "").status, long_field);
    }
}

#[test]
fn a_head_that_never_ends_is_refused_at_max_header_size() {
    let server = Server::start(&format!("[server]\nmax_header_size = '2k'\nheader_timeout = '1h'\n{MIRROR}"));
    for (start, status) in [("GET /", 414), ("GET / HTTP/1.1\r\nA: ", 431)] {
        let mut client = server.connect();
        client.send(format!("{start}{}", "a".repeat(3000)));
        assert_eq!(client.read_response().status, status);
        client.expect_close();
    }
    server.wait_error("max_header_size");
}

#[test]
fn a_head_may_have_many_fields_but_not_any_number() {
    let server = Server::start(MIRROR);
    assert_eq!(server.ask("GET /", &["A: b"; 100], "").status, 200);
    assert_eq!(server.ask("GET /", &["A: b"; 20_000], "").status, 431);
    assert_eq!(server.ask("GET /", &["A: b"; 300], "").status, 431);
    server.wait_error("256 fields");
}

#[test]
fn chunk_extensions_and_trailers_cannot_grow_without_end() {
    let app = App::listen();
    let server = Server::proxying(&app, "");
    for endless in [format!("1;{}", "a".repeat(1 << 20)), format!("0\r\n{}", "A: b\r\n".repeat(1 << 18))] {
        let response = server.ask("POST /", &["Transfer-Encoding: chunked"], endless);
        assert!(matches!(response.status, 400 | 413 | 431), "{response:?}");
    }
}

#[test]
fn a_body_may_be_max_body_and_no_more() {
    let app = App::listen().script(|mut conn| {
        conn.read_head();
        conn.read_to_close();
    });
    let counter = App::listen().answer(|request| reply(200, &[], request.body.len().to_string()));
    for mode in ["buffer_request = true", "buffer_request = false"] {
        let settings = format!("max_body = '1k'\n{mode}");
        let in_chunks = |last| [chunk(noise(1000)), chunk(noise(last)), chunk("")].concat();

        let server = Server::proxying(&counter, &settings);
        assert_eq!(server.ask("POST /", &[], noise(1024)).text(), "1024");
        assert_eq!(server.ask("POST /", &["Transfer-Encoding: chunked"], in_chunks(24)).text(), "1024");

        let server = Server::proxying(&app, &settings);
        assert_eq!(server.ask("POST /", &[], noise(1025)).status, 413, "{mode}");
        assert_eq!(server.ask("POST /", &["Transfer-Encoding: chunked"], in_chunks(25)).status, 413, "{mode}");
        server.wait_error("max_body");
    }
}

#[test]
fn a_length_past_the_default_max_body_is_refused_before_the_body_is_asked_for() {
    let app = App::listen();
    let headers = ["Expect: 100-continue", "Content-Length: 104857601"];
    let response = Server::proxying(&app, "").ask("POST /", &headers, "");
    assert_eq!((response.status, response.interim.len()), (413, 0));
    assert!(app.try_accept().is_none());
}

#[test]
fn a_client_that_says_nothing_is_closed_at_header_timeout() {
    assert_header_timeout(with_header_timeout, |client| client, |mut client| expect_timeout(&mut client));
}

#[test]
fn trickling_does_not_stretch_header_timeout() {
    let begin_head = |mut client: Conn| {
        client.send("GET / HTTP/1.1\r\nA: ");
        client
    };
    let server = assert_header_timeout(with_header_timeout, begin_head, |mut client| {
        wait_until("the server to give up", || client.try_send("a").is_err() || client.is_readable());
        expect_timeout(&mut client);
    });
    server.wait_error("server.header_timeout");
}

#[test]
fn empty_lines_stretch_neither_keepalive_timeout_nor_header_timeout() {
    let server = Server::start(&format!("[server]\nkeepalive_timeout = '2s'\nheader_timeout = '2s'\n{MIRROR}"));
    let mut clients: Vec<_> = (0..4).map(|_| server.connect()).collect();
    clients[..2].iter_mut().for_each(|client| assert_eq!(client.get("/").status, 200));
    wait_until("the server to give up on all", || {
        clients.retain_mut(|client| client.try_send("\r\n").is_ok());
        clients.is_empty()
    });
}

#[test]
fn an_idle_connection_is_closed_in_silence_at_keepalive_timeout() {
    let server = Server::start(&format!("[server]\nkeepalive_timeout = '200ms'\nheader_timeout = '1h'\n{MIRROR}"));
    let mut client = server.connect();
    client.get("/");
    client.expect_close();
}

#[test]
fn with_no_keepalive_timeout_each_response_announces_the_close() {
    let server = Server::start(&format!("[server]\nkeepalive_timeout = '0s'\n{MIRROR}"));
    let mut client = server.connect();
    assert_eq!(client.get("/").header("connection"), Some("close"));
    client.expect_close();
}

#[test]
fn header_timeout_starts_with_a_head_and_not_while_a_connection_is_idle() {
    let server = with_header_timeout("2s");
    let mut client = server.connect();
    client.get("/");
    expect_timeout(&mut server.connect());
    assert_eq!(client.get("/").status, 200);
    client.send("GET / HT");
    expect_timeout(&mut client);
}

#[test]
fn a_body_that_stalls_gets_408() {
    let app = App::listen();
    for mode in ["buffer_request = true", "buffer_request = false"] {
        let server = Server::proxying(&app, &format!("timeouts = {{ body = '200ms' }}\n{mode}"));
        let mut client = server.connect();
        let response = client.ask("POST /", &["Content-Length: 10"], "half");
        assert_eq!((response.status, response.header("connection")), (408, Some("close")), "{mode}");
        client.expect_close();
        server.wait_error("timeouts.body");
    }
}

#[test]
fn a_body_that_keeps_coming_may_take_longer_than_its_timeout() {
    let app = App::listen().saying("ok");
    let server = Server::proxying(&app, "timeouts = { body = '2s', upstream = '2s' }\nbuffer_request = false");
    let mut client = server.connect();
    client.send_request("POST /", &["Content-Length: 30"], "");
    for _ in 0..30 {
        thread::sleep(Duration::from_millis(100));
        client.send("a");
    }
    assert_eq!(client.read_response().text(), "ok");
}

#[test]
fn a_client_that_stops_reading_is_closed_at_the_send_timeout() {
    let app = App::listen();
    let server = Server::proxying(&app, "timeouts = { send = '300ms' }");
    let mut client = server.connect();
    client.send_request("GET /", &[], "");
    let mut upstream = app.accept();
    upstream.read_request();
    upstream.send(reply(200, &["Content-Length: 1000000000"], ""));
    let block = noise(1 << 16);
    let error = std::iter::repeat_with(|| upstream.try_send(&block)).find_map(Result::err).unwrap();
    assert_ne!(error.kind(), std::io::ErrorKind::WouldBlock, "the upstream was never let go");
    wait_until("a reset, which frees the send buffer", || client.stream().take_error().unwrap().is_some());
    server.wait_error("timeouts.send");
}
