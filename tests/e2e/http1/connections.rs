//! Keep-alive, pipelining, closing, and the forms of a request's head.

use std::time::{Duration, SystemTime};

use super::MIRROR;
use crate::harness::{App, Server, chunk, noise, reply, request, wait_until};

#[test]
fn a_connection_serves_one_request_after_another() {
    let server = Server::start(MIRROR);
    let mut client = server.connect();
    for n in 0..200 {
        let response = client.get(&format!("/{n}"));
        assert_eq!((response.status, response.text()), (200, "hello"));
        assert_eq!(response.header("x-uri"), Some(&*format!("/{n}")));
    }
}

#[test]
fn a_response_has_its_length_its_type_and_the_date() {
    let response = Server::start(MIRROR).get("/");
    assert!(response.head.starts_with("HTTP/1.1 200 OK\r\n"), "{response:?}");
    assert_eq!(response.header("content-length"), Some("5"));
    assert!(response.header("content-type").unwrap().starts_with("text/plain"), "{response:?}");
    let date = httpdate::parse_http_date(response.header("date").unwrap()).unwrap();
    assert!(SystemTime::now().duration_since(date).unwrap() < Duration::from_secs(60));
}

#[test]
fn the_date_moves_on() {
    let server = Server::start(MIRROR);
    let mut client = server.connect();
    let first = client.get("/");
    wait_until("another date", || client.get("/").header("date") != first.header("date"));
}

#[test]
fn connection_close_ends_the_connection_after_the_response() {
    let server = Server::start(MIRROR);
    for header in
        ["Connection: close", "connection: CLOSE", "Connection: foo ,close", "Connection: a\r\nConnection: close"]
    {
        let mut client = server.connect();
        client.send([request("GET /", &[header], ""), request("GET /never", &[], "")].concat());
        assert_eq!(client.read_response().header("connection"), Some("close"), "{header}");
        client.expect_close();
    }
}

#[test]
fn http_1_0_needs_no_host_and_closes_unless_it_asks_for_keep_alive() {
    let server = Server::start(MIRROR);
    let mut client = server.connect();
    client.send("GET / HTTP/1.0\r\nConnection: Keep-Alive\r\n\r\n");
    assert_eq!(client.read_response().header("connection"), Some("keep-alive"));
    client.send("GET / HTTP/1.0\r\n\r\n");
    assert_eq!(client.read_response().text(), "hello");
    client.expect_close();
}

#[test]
fn pipelined_requests_are_answered_in_order() {
    let server = Server::start(MIRROR);
    let mut client = server.connect();
    client.send((0..500).flat_map(|n| request(&format!("GET /{n}"), &[], "")).collect::<Vec<_>>());
    for n in 0..500 {
        assert_eq!(client.read_response().header("x-uri"), Some(&*format!("/{n}")));
    }
}

#[test]
fn a_pipelined_response_does_not_wait_for_the_rest_of_the_next_request() {
    let server = Server::start(MIRROR);
    let mut client = server.connect();
    client.send("GET /a HTTP/1.1\r\nHost: x\r\n\r\nGET /b HT");
    assert_eq!(client.read_response().header("x-uri"), Some("/a"));
    client.send("TP/1.1\r\nHost: x\r\n\r\n");
    assert_eq!(client.read_response().header("x-uri"), Some("/b"));
}

#[test]
fn a_quick_pipelined_response_neither_waits_for_nor_overtakes_a_slow_one() {
    let app = App::listen();
    let server = Server::proxying(&app, &format!("path = '/slow'\n{MIRROR}"));
    let mut client = server.connect();
    client.send(["GET /a", "GET /slow", "GET /b"].map(|line| request(line, &[], "")).concat());
    let mut upstream = app.accept();
    upstream.read_request();
    assert_eq!(client.read_response().header("x-uri"), Some("/a"));
    upstream.send(reply(200, &[], "slow"));
    assert_eq!(client.read_response().text(), "slow");
    assert_eq!(client.read_response().header("x-uri"), Some("/b"));
}

#[test]
fn head_gets_the_head_of_get_and_no_body() {
    let server = Server::start(&format!("[[site.route]]\npath = '/gone'\nrespond = 410\n{MIRROR}"));
    let mut client = server.connect();
    for target in ["/", "/gone"] {
        let (head, get) = (client.ask(&format!("HEAD {target}"), &[], ""), client.get(target));
        assert_eq!(head.status, get.status);
        assert_eq!(head.header("content-length"), Some(&*get.body.len().to_string()));
        assert_eq!(head.header("content-type"), get.header("content-type"));
    }
}

#[test]
fn a_204_has_no_framing_and_no_body() {
    let server = Server::start("[[site.route]]\nrespond = 204");
    let mut client = server.connect();
    for _ in 0..2 {
        let response = client.get("/");
        assert_eq!((response.status, response.header("content-length"), response.is_chunked()), (204, None, false));
    }
}

#[test]
fn an_empty_line_before_a_request_is_ignored() {
    let server = Server::start(MIRROR);
    let mut client = server.connect();
    client.send("\r\nPOST /a HTTP/1.1\r\nHost: x\r\nContent-Length: 1\r\n\r\na\r\nGET /b HTTP/1.1\r\nHost: x\r\n\r\n");
    assert_eq!(client.read_response().header("x-uri"), Some("/a"));
    assert_eq!(client.read_response().header("x-uri"), Some("/b"));
}

#[test]
fn the_host_of_an_absolute_target_wins_over_the_host_header() {
    let server = Server::start(MIRROR);
    for (target, uri) in [("http://a.test/p?q", "/p?q"), ("HTTP://A.test:80", "/"), ("http://a.test?q", "/?q")] {
        let response = server.ask(&format!("GET {target}"), &["Host: b.test"], "");
        assert_eq!((response.header("x-host"), response.header("x-uri")), (Some("a.test"), Some(uri)), "{target}");
    }
}

#[test]
fn the_asterisk_is_a_target_for_options_alone() {
    let app = App::listen();
    let server = Server::proxying(&app, "");
    let mut client = server.connect();
    assert!(matches!(client.ask("OPTIONS *", &[], "").status, 200 | 204));
    assert_eq!(client.ask("GET *", &[], "").status, 400);
}

#[test]
fn connect_opens_no_tunnel() {
    let app = App::listen();
    let server = Server::proxying(&app, "");
    let response = server.ask(&format!("CONNECT {}", app.address()), &[], "");
    assert!(matches!(response.status, 400 | 405 | 501), "{response:?}");
    assert!(app.try_accept().is_none());
}

#[test]
fn a_client_that_shuts_its_sending_side_gets_all_its_responses() {
    let server = Server::start(MIRROR);
    let mut client = server.connect();
    client.send(request("GET /", &[], "").repeat(3));
    client.half_close();
    for _ in 0..3 {
        assert_eq!(client.read_response().text(), "hello");
    }
    client.expect_close();
}

#[test]
fn a_body_that_nobody_wanted_is_not_taken_for_a_request() {
    let server = Server::start(MIRROR);
    let body = request("GET /body", &[], "");
    let mut client = server.connect();
    client.send([request("POST /a", &[], &body), request("GET /b", &[], "")].concat());
    assert_eq!(client.read_response().header("x-uri"), Some("/a"));
    assert_eq!(client.read_response().header("x-uri"), Some("/b"));

    let response = client.ask("POST /c", &["Transfer-Encoding: chunked"], [chunk(&body), chunk("")].concat());
    assert_eq!((response.header("x-uri"), response.header("connection")), (Some("/c"), None));
    // The body's chunks may also arrive after the response.
    assert_eq!(client.ask("POST /d", &["Transfer-Encoding: chunked"], "").header("connection"), None);
    client.send([chunk(&body), chunk("")].concat());
    assert_eq!(client.get("/e").header("x-uri"), Some("/e"));
}

#[test]
fn chunks_that_nobody_wanted_end_the_connection_if_they_are_long_or_malformed() {
    let server = Server::start(MIRROR);
    for start in ["10001\r\n", "x\r\n"] {
        let response = server.ask("POST /", &["Transfer-Encoding: chunked"], start);
        assert_eq!(response.header("connection"), Some("close"), "{start:?}");
    }
    let mut client = server.connect();
    client.ask("POST /", &["Transfer-Encoding: chunked"], "");
    client.send([chunk(noise(70_000)), chunk(""), request("GET /", &[], "")].concat());
    client.expect_close();
}

#[test]
fn a_client_that_reads_only_after_its_upload_gets_the_refusal_and_not_a_reset() {
    let server = Server::start("[[site.route]]\nrespond = 403");
    let response = server.ask("POST /", &[], noise(8 << 20));
    assert_eq!(response.status, 403);
}

#[test]
fn clients_that_leave_at_any_point_leave_no_descriptor_behind() {
    let app = App::listen();
    let server = Server::proxying(&app, &format!("methods = 'POST'\n{MIRROR}"));
    let mut bystander = server.connect();
    bystander.get("/");
    let before = server.worker().descriptors().len();
    let bytes = request("POST /", &["Transfer-Encoding: chunked"], chunk("half"));
    for end in 0..=bytes.len() {
        let mut client = server.connect();
        client.send(&bytes[..end]);
        if end % 2 == 0 {
            client.reset();
        }
    }
    assert_eq!(server.get("/").status, 200);
    wait_until("the descriptors to close", || server.worker().descriptors().len() <= before);
    assert_eq!(bystander.get("/").status, 200);
    assert!(app.try_accept().is_none());
}
