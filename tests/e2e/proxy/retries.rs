//! A request is retried only where that is safe.

use super::{answers, exchange, upstream};
use crate::harness::{App, Conn, Server, free_address, noise, reply};

const POOLED: &str = "servers = '$0'\nkeepalive = { idle = '1h' }";

/// Completes one exchange, and returns the client and the app's end of the now pooled connection.
fn pooled_connection(server: &Server, app: &App) -> (Conn, Conn) {
    let (mut client, mut upstream) = exchange(server, app, "GET /", &[]);
    upstream.send(reply(200, &[], ""));
    client.read_response();
    (client, upstream)
}

#[test]
fn an_idempotent_request_that_a_reused_connection_swallowed_is_sent_again_whole() {
    let app = App::listen();
    for (method, length) in [("GET", 0), ("DELETE", 0), ("OPTIONS", 0), ("PUT", 10), ("PUT", 3 << 20)] {
        let server = upstream(&[app.address()], POOLED);
        let (mut client, mut stale) = pooled_connection(&server, &app);
        client.send_request(&format!("{method} /a"), &[], noise(length));
        let first = stale.read_request();
        drop(stale);
        let mut fresh = app.accept();
        let second = fresh.read_request();
        assert!((&second.head, &second.body) == (&first.head, &noise(length)), "{first:?} became {second:?}");
        fresh.send(reply(200, &[], "again"));
        assert_eq!(client.read_response().text(), "again");
    }
}

#[test]
fn a_request_that_is_not_idempotent_gets_502_and_is_never_sent_twice() {
    let app = App::listen();
    for (method, body) in [("POST", "pay"), ("POST", ""), ("PATCH", "a"), ("PURCHASE", "")] {
        let server = upstream(&[app.address()], POOLED);
        let (mut client, mut stale) = pooled_connection(&server, &app);
        client.send_request(&format!("{method} /"), &[], body);
        stale.read_request();
        drop(stale);
        assert_eq!(client.read_response().status, 502, "{method}");
        assert!(app.try_accept().is_none(), "{method}");
    }
}

#[test]
fn a_post_that_one_server_saw_goes_to_no_other() {
    let apps = [(); 2].map(|()| App::listen().answer(|_| Vec::new()));
    let server = upstream(&apps.each_ref().map(App::address), "servers = ['$0', '$1']");
    assert_eq!(server.ask("POST /", &[], "pay").status, 502);
    assert_eq!(apps[0].requests().len() + apps[1].requests().len(), 1);
}

#[test]
fn a_post_that_was_never_sent_goes_to_the_next_server() {
    let app = App::listen().answer(|request| reply(200, &[], &request.body));
    for mode in ["true", "false"] {
        let keys = format!("servers = ['$0', '$1']\nmax_fails = 0\n[defaults]\nbuffer_request = {mode}");
        let server = upstream(&[&free_address(), app.address()], &keys);
        for length in [5, 5, 1 << 20, 1 << 20] {
            assert!(server.ask("POST /", &[], noise(length)).body == noise(length), "{length} bytes, {mode}");
        }
    }
    assert_eq!(app.requests().len(), 8);
}

#[test]
fn a_streamed_body_that_is_spent_is_not_sent_again_in_part() {
    let app = App::listen();
    let server = upstream(&[app.address()], &format!("{POOLED}\n[defaults]\nbuffer_request = false"));
    let (mut client, mut stale) = pooled_connection(&server, &app);
    client.send_request("PUT /", &["Content-Length: 1000001"], "");
    stale.read_head();
    for _ in 0..100 {
        client.send([0; 10_000]);
        stale.read_bytes(10_000);
    }
    drop(stale);
    assert_eq!(client.read_response().status, 502);
    assert!(app.try_accept().is_none());
}

#[test]
fn a_get_goes_on_to_the_next_server_after_a_close_without_an_answer() {
    let (mute, sound) = (App::listen().answer(|_| Vec::new()), App::listen().saying("b"));
    let server = upstream(&[mute.address(), sound.address()], "servers = ['$0', '$1']\nmax_fails = 0");
    assert_eq!(answers(&server, 4), "bbbb");
    assert!(!mute.requests().is_empty());
}

#[test]
fn tries_bounds_the_servers_that_one_request_troubles() {
    for (keys, expected) in [("", 3), ("tries = 1", 1), ("tries = 9", 5)] {
        let apps = [(); 5].map(|()| App::listen().answer(|_| Vec::new()));
        let keys = format!("servers = ['$0', '$1', '$2', '$3', '$4']\n{keys}");
        assert_eq!(upstream(&apps.each_ref().map(App::address), &keys).get("/").status, 502);
        let seen = apps.map(|app| app.requests().len());
        assert_eq!((seen.iter().sum::<usize>(), seen.iter().max()), (expected, Some(&1)), "{keys}");
    }
}

#[test]
fn a_response_that_has_begun_is_not_started_again() {
    let app = App::listen();
    let server = upstream(&[app.address()], POOLED);
    let (mut client, mut upstream) = pooled_connection(&server, &app);
    client.send_request("GET /", &[], "");
    upstream.read_request();
    upstream.send(reply(200, &["Content-Length: 8"], "half"));
    client.read_head();
    client.expect("half");
    drop(upstream);
    client.expect_close();
    assert!(app.try_accept().is_none());
}
