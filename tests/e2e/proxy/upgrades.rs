//! WebSockets and other upgrades.

use std::{thread, time::Duration};

use super::exchange;
use crate::harness::{App, Conn, Server, noise, reply, request};

const UPGRADE: [&str; 2] = ["Connection: Upgrade", "Upgrade: websocket"];

fn tunnel(server: &Server, app: &App) -> (Conn, Conn) {
    let (mut client, mut upstream) = exchange(server, app, "GET /", &UPGRADE);
    upstream.send(reply(101, &UPGRADE, ""));
    assert_eq!(client.read_head().status, 101);
    (client, upstream)
}

#[test]
fn an_upgrade_passes_with_its_headers_and_the_bytes_behind_both_heads() {
    let app = App::listen();
    let server = Server::proxying(&app, "");
    for protocol in ["websocket", "tcp"] {
        let upgrade = format!("Upgrade: {protocol}");
        let mut client = server.connect();
        let head = request("GET /", &["Connection: keep-alive, Upgrade", &upgrade, "Sec-WebSocket-Key: k"], "");
        client.send([&head[..], b"early"].concat());
        let mut upstream = app.accept();
        let request = upstream.read_head();
        assert!(request.header("connection").unwrap().eq_ignore_ascii_case("upgrade"), "{request:?}");
        assert_eq!((request.header("upgrade"), request.header("sec-websocket-key")), (Some(protocol), Some("k")));

        upstream.send(reply(101, &["Connection: upgrade", &upgrade, "Sec-WebSocket-Accept: a"], "greeting"));
        let response = client.read_head();
        assert!(response.header("connection").unwrap().eq_ignore_ascii_case("upgrade"), "{response:?}");
        assert_eq!((response.header("upgrade"), response.header("sec-websocket-accept")), (Some(protocol), Some("a")));
        assert_eq!((response.header("content-length"), response.is_chunked()), (None, false));
        client.expect("greeting");
        upstream.expect("early");
    }
}

#[test]
fn a_tunnel_carries_much_in_both_directions_at_once() {
    let app = App::listen();
    let server = Server::proxying(&app, "max_body = '1k'");
    let (client, upstream) = tunnel(&server, &app);
    let (up, down) = (noise(20 << 20), noise(21 << 20));
    thread::scope(|scope| {
        for (mut end, sent, expected) in [(client, &up, &down), (upstream, &down, &up)] {
            let mut writer = end.writer();
            scope.spawn(move || writer.send(sent));
            scope.spawn(move || assert!(end.read_bytes(expected.len()) == *expected));
        }
    });
}

#[test]
fn either_side_may_shut_its_half_and_go_on_reading() {
    let app = App::listen();
    let server = Server::proxying(&app, "");
    for client_first in [true, false] {
        let (client, upstream) = tunnel(&server, &app);
        let (mut first, mut second) = if client_first { (client, upstream) } else { (upstream, client) };
        first.send("last words");
        first.half_close();
        assert_eq!(second.read_to_close(), b"last words");
        second.send("answer");
        first.expect("answer");
        drop(second);
        first.expect_close();
    }
}

#[test]
fn a_reset_on_either_side_ends_the_other() {
    let app = App::listen();
    let server = Server::proxying(&app, "");
    let (client, mut upstream) = tunnel(&server, &app);
    client.reset();
    upstream.expect_close();
    let (mut client, upstream) = tunnel(&server, &app);
    upstream.reset();
    client.expect_close();
}

#[test]
fn last_words_that_arrive_together_with_a_reset_are_passed_on() {
    let app = App::listen();
    let server = Server::proxying(&app, "");
    let ((mut client, mut upstream), worker) = (tunnel(&server, &app), server.worker());
    worker.pause();
    client.send("goodbye");
    client.reset();
    worker.resume();
    assert_eq!(upstream.read_to_close(), b"goodbye");
}

#[test]
fn a_tunnel_whose_app_stops_reading_ends_in_both_directions() {
    let app = App::listen();
    let server = Server::proxying(&app, "timeouts = { upstream = '2s' }");
    let (mut client, _deaf) = tunnel(&server, &app);
    let mut writer = client.writer();
    thread::spawn(move || writer.try_send(vec![0; 64 << 20]));
    client.expect_close();
    server.wait_error("timeouts.upstream");
}

#[test]
fn a_tunnel_lives_while_either_direction_does_and_ends_at_its_own_timeout() {
    let app = App::listen();
    let server = Server::proxying(&app, "timeouts = { tunnel = '2s' }");
    let (mut client, mut upstream) = tunnel(&server, &app);
    for _ in 0..30 {
        thread::sleep(Duration::from_millis(100));
        upstream.send("tick");
        client.expect("tick");
    }
    client.expect_close();
    upstream.expect_close();
    server.wait_error("it was silent for timeouts.tunnel");
}

#[test]
fn a_quiet_tunnel_outlives_the_timeouts_of_requests() {
    let app = App::listen();
    let server = Server::proxying(
        &app,
        "timeouts = { upstream = '2s', body = '2s', send = '2s' }\n[server]\nkeepalive_timeout = '2s'",
    );
    let (mut client, mut upstream) = tunnel(&server, &app);
    let (mut timed_out, _silent) = exchange(&server, &app, "POST /", &["Content-Length: 0"]);
    assert_eq!(timed_out.read_response().status, 504);
    client.send("still here");
    upstream.expect("still here");
}

#[test]
fn after_a_refused_upgrade_what_follows_is_routed_as_a_request() {
    let app = App::listen().saying("no");
    let server = Server::proxying(&app, "path = '/ws'");
    let mut client = server.connect();
    client.send([request("GET /ws", &UPGRADE, ""), request("GET /private", &[], "")].concat());
    assert_eq!((client.read_response().text(), client.read_response().status), ("no", 404));
    assert_eq!(app.requests().len(), 1);
}

#[test]
fn an_upgrade_that_is_not_properly_asked_for_or_would_bypass_routing_is_dropped() {
    let app = App::listen().saying("plain");
    let server = Server::proxying(&app, "");
    for bytes in [
        request("GET /", &["Upgrade: websocket"], ""),
        b"GET / HTTP/1.0\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n".to_vec(),
        request("GET /", &["Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAMAAABk"], ""),
    ] {
        let mut client = server.connect();
        client.send(&bytes);
        assert_eq!(client.read_response().text(), "plain");
        assert_eq!(app.last_request().header("upgrade"), None, "{}", bytes.escape_ascii());
    }
}

#[test]
fn an_app_may_demand_or_offer_an_upgrade() {
    let app = App::listen().answer(|request| {
        reply(request.target[1..].parse().unwrap(), &["Connection: upgrade", "Upgrade: h2c", "Upgrade: websocket"], "")
    });
    let server = Server::proxying(&app, "");
    let mut client = server.connect();
    for (target, protocols) in [("/426", "h2c, websocket"), ("/200", "websocket")] {
        let response = client.get(target);
        assert_eq!((response.header("upgrade"), response.header("connection")), (Some(protocols), Some("upgrade")));
    }
    assert_eq!(client.ask("GET /426", &["Connection: close"], "").header("connection"), Some("upgrade, close"));
}

#[test]
fn the_app_chooses_among_all_offered_protocols_that_do_not_carry_http() {
    let app = App::listen();
    let server = Server::proxying(&app, "");
    for (method, chosen, status) in [("GET", "b", 101), ("HEAD", "b", 101), ("POST", "h2c", 502)] {
        let mut client = server.connect();
        client.send_request(
            &format!("{method} /"),
            &["Connection: upgrade", "Upgrade: h2c, a/1", "Upgrade: TLS/1.2, b"],
            "",
        );
        let mut upstream = app.accept();
        assert_eq!(upstream.read_head().header("upgrade"), Some("a/1, b"));
        upstream.send(reply(101, &["Connection: upgrade", &format!("Upgrade: {chosen}")], "hello"));
        assert_eq!(client.read_head().status, status);
        if status == 101 {
            client.expect("hello");
        }
    }
}

#[test]
fn a_request_with_a_body_is_upgraded_after_that_body() {
    let app = App::listen();
    for mode in ["buffer_request = true", "buffer_request = false"] {
        let server = Server::proxying(&app, mode);
        for body in [noise(10), noise(10 << 20)] {
            let mut client = server.connect();
            let (mut writer, bytes) = (client.writer(), [&request("POST /", &UPGRADE, &body)[..], b"after"].concat());
            let sender = thread::spawn(move || writer.send(bytes));
            let mut upstream = app.accept();
            assert_eq!(upstream.read_head().header("upgrade"), Some("websocket"));
            upstream.send(reply(101, &UPGRADE, "hello"));
            assert!(upstream.read_bytes(body.len()) == body, "{mode}");
            upstream.expect("after");
            assert_eq!(client.read_head().status, 101);
            client.expect("hello");
            sender.join().unwrap();
        }
    }
}
