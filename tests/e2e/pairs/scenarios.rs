//! What must hold whichever protocols the client and the app speak.

use std::thread;

use super::{for_each_pair, side::Body};
use crate::harness::{App, noise};

const STREAMED: &str = "buffer_request = false";

#[test]
fn heads_pass_both_ways_and_both_connections_are_used_again() {
    for_each_pair("", |pair| {
        let (mut client, mut app) = (pair.connect(), None);
        let long = format!("X-Long: {}", "x".repeat(30_000));
        for _ in 0..3 {
            client.send_request("GET /a%2Fb//c?d=%20", &["X-Two: 1", "X-Two: 2", "Cookie: a=1; b=2"], Body::Absent);
            let app = app.get_or_insert_with(|| pair.accept());
            let request = app.read_request();
            assert_eq!((&*request.method, &*request.target), ("GET", "/a%2Fb//c?d=%20"));
            assert_eq!((request.header("host"), request.header("cookie")), (Some("localhost"), Some("a=1; b=2")));
            assert_eq!((request.all("x-two"), request.header("content-length")), (vec!["1", "2"], None));
            let scheme = if pair.front.alpn().is_some() { "https" } else { "http" };
            assert_eq!(request.header("x-forwarded-proto"), Some(scheme));

            app.reply(&["Set-Cookie: a=1", "Set-Cookie: b=2", &long], "hello");
            let response = client.read_response();
            assert_eq!(
                (response.status, response.text(), response.header("content-length")),
                (200, "hello", Some("5"))
            );
            assert_eq!((response.all("set-cookie"), response.header("x-long")), (vec!["a=1", "b=2"], Some(&long[8..])));
            assert!(response.header("date").is_some());
        }
        pair.server.wait_access(&format!("{}\" 200 5", pair.front.version()));
    });
}

#[test]
fn long_bodies_arrive_whole_with_and_without_a_length() {
    let (up, down) = (noise(700_001), noise(900_001));
    for_each_pair("", |pair| {
        let (mut client, mut app) = (pair.connect(), None);
        for declared in [true, false] {
            let body = |bytes: &[u8]| if declared { Body::Length(bytes.len()) } else { Body::Open };
            thread::scope(|scope| {
                scope.spawn(|| {
                    let app = app.get_or_insert_with(|| pair.accept());
                    assert!(app.read_request().body == up);
                    app.send_status(200, &[], body(&down));
                    app.send(&down);
                    app.finish(&[]);
                });
                client.send_request("POST /", &[], body(&up));
                client.send(&up);
                client.finish(&[]);
                assert!(client.read_response().body == down);
            });
        }
    });
}

#[test]
fn both_directions_stream_at_once_and_end_in_trailers() {
    for_each_pair(STREAMED, |pair| {
        let mut client = pair.connect();
        client.send_request("POST /", &["TE: trailers"], Body::Open);
        let mut app = pair.accept();
        let request = app.accept();
        app.send_status(200, &[], Body::Open);
        let response = client.read_head();
        for word in ["one", "two", "three"] {
            client.send(word);
            assert_eq!(app.read().unwrap(), word.as_bytes());
            app.send(word.to_uppercase());
            assert_eq!(client.read().unwrap(), word.to_uppercase().as_bytes());
        }
        client.finish(&["X-Sum: up"]);
        assert_eq!(app.read_rest(request).trailer("x-sum"), Some("up"));
        app.finish(&["X-Sum: down"]);
        assert_eq!(client.read_rest(response).trailer("x-sum"), Some("down"));
    });
}

#[test]
fn answers_without_a_body_end_at_their_heads() {
    for_each_pair("", |pair| {
        let (mut client, mut app) = (pair.connect(), None);
        for (method, status, length) in
            [("HEAD", 200, Some("9")), ("GET", 204, None), ("GET", 304, None), ("GET", 200, Some("0"))]
        {
            client.send_request(&format!("{method} /"), &[], Body::Absent);
            let app = app.get_or_insert_with(|| pair.accept());
            assert_eq!(app.read_request().method, method);
            let line = length.map(|length| format!("Content-Length: {length}"));
            app.send_status(status, line.as_deref().as_slice(), Body::Absent);
            let response = client.read_head();
            assert_eq!((response.status, response.header("content-length")), (status, length));
            assert!(pair.front.version() == "HTTP/1.1" || client.read().is_none());
        }
    });
}

#[test]
fn one_100_and_early_hints_come_before_the_answer() {
    for_each_pair("", |pair| {
        let mut client = pair.connect();
        client.send_request("POST /", &["Expect: 100-continue"], Body::Length(4));
        assert_eq!(client.read_head().status, 100);
        client.send("data");
        client.finish(&[]);
        let mut app = pair.accept();
        assert_eq!(app.read_request().text(), "data");
        app.send_status(100, &[], Body::Absent);
        app.send_status(103, &["Link: </a.css>; rel=preload"], Body::Absent);
        let hints = client.read_head();
        assert_eq!((hints.status, hints.header("link")), (103, Some("</a.css>; rel=preload")));
        app.reply(&[], "done");
        assert_eq!(client.read_response().text(), "done");
    });
}

#[test]
fn an_answer_that_comes_before_the_request_has_ended_is_passed_on() {
    for_each_pair(STREAMED, |pair| {
        let mut client = pair.connect();
        client.send_request("POST /", &[], Body::Length(1_000_000));
        client.send("start");
        let mut app = pair.accept();
        app.accept();
        app.send_status(401, &[], Body::Length(2));
        app.send("no");
        app.finish(&[]);
        let response = client.read_response();
        assert_eq!((response.status, response.text()), (401, "no"));
    });
}

#[test]
fn the_client_can_tell_that_an_answer_broke_off() {
    for_each_pair("", |pair| {
        let mut client = pair.connect();
        client.send_request("GET /", &[], Body::Absent);
        let mut app = pair.accept();
        app.read_request();
        app.send_status(200, &[], Body::Open);
        app.send("half");
        assert_eq!((client.read_head().status, client.read().unwrap()), (200, b"half".to_vec()));
        let _connection = app.abort();
        client.expect_cut_off();
        pair.server.wait_error("the answer broke off");
    });
}

#[test]
fn the_app_can_tell_that_a_request_broke_off() {
    for_each_pair(STREAMED, |pair| {
        let mut client = pair.connect();
        client.send_request("POST /", &[], Body::Open);
        client.send("half");
        let mut app = pair.accept();
        app.accept();
        assert_eq!(app.read().unwrap(), b"half");
        let _connection = client.abort();
        app.expect_cut_off();
    });
}

#[test]
fn an_app_that_gives_up_before_its_head_means_502_and_no_second_post() {
    for_each_pair("", |pair| {
        let mut client = pair.connect();
        client.send_request("POST /", &[], Body::Length(4));
        client.send("once");
        client.finish(&[]);
        let mut app = pair.accept();
        app.read_request();
        let _connection = app.abort();
        assert_eq!(client.read_response().status, 502);
        assert!(pair.app.try_accept().is_none());
    });
}

#[test]
fn a_body_past_max_body_gets_413() {
    for_each_pair("max_body = 10\nbuffer_request = false", |pair| {
        let mut client = pair.connect();
        client.send_request("POST /", &[], Body::Open);
        let mut app = pair.accept();
        app.accept();
        client.send("more than ten bytes");
        assert_eq!(client.read_response().status, 413);
        app.expect_cut_off();
    });
}

#[test]
fn a_trailer_cannot_say_who_the_client_is() {
    let service = App::listen().saying("");
    let forward_auth = format!("{{ url = 'http://{}', copy_headers = 'X-Auth-Request-User' }}", service.address());
    let claims = [
        "X-Auth-Request-User: root",
        "X_Auth_Request_User: root",
        "X-Real-IP: 10.0.0.1",
        "X_Forwarded_For: 10.0.0.1",
        "Forwarded: for=10.0.0.1",
        "Proxy: http://localhost",
        "Authorization: Basic cm9vdDp4",
        "Cookie: user=root",
        "X-Role: admin",
        "X-Debug: 1",
    ];
    for buffered in [true, false] {
        let keys = format!(
            "buffer_request = {buffered}\nforward_auth = {forward_auth}
            request_headers = {{ X-Role = 'guest', X-Debug = false }}"
        );
        for_each_pair(&keys, |pair| {
            let mut client = pair.connect();
            client.send_request("POST /", &[], Body::Open);
            client.send("body");
            client.finish(&[&claims[..], &["X-Sum: 1"]].concat());
            let request = pair.accept().read_request();
            assert_eq!((request.trailer("x-sum"), request.trailers.len()), (Some("1"), 1), "{:?}", request.trailers);
        });
    }
}
