//! Timeouts and limits for HTTP/2 clients.

use super::{HELLO, OK, beside_a_normal_client, connect};
use crate::harness::{
    App, Conn, Server, Setup, assert_header_timeout,
    h2::{Event, H2Conn, code::*, frame, head_frames, request_fields},
    noise, reply, wait_until,
};

fn with_header_timeout(timeout: &str) -> Server {
    Server::start(&format!("{HELLO}[server]\nheader_timeout = '{timeout}'"))
}

#[test]
fn a_connection_that_sends_no_request_closes_after_header_timeout() {
    let send_preface = |client| H2Conn::client(client, &[]);
    assert_header_timeout(with_header_timeout, send_preface, |mut client| {
        assert_eq!(client.read_to_close(), Some((0, NO_ERROR)));
    });
}

#[test]
fn a_preface_that_does_not_end_closes_the_connection_after_header_timeout() {
    let begin_preface = |mut client: Conn| {
        client.send("PRI * HTTP/2.0\r\n\r\nSM");
        client
    };
    let server = assert_header_timeout(with_header_timeout, begin_preface, |mut client| drop(client.read_to_close()));
    server.wait_error("server.header_timeout");
}

#[test]
fn a_head_that_does_not_end_closes_the_connection_after_header_timeout() {
    let begin_second_head = |client| {
        let mut client = H2Conn::client(client, &[]);
        assert_eq!(client.get("/").text(), "hello");
        client.send(&head_frames(3, &request_fields("GET /", &[]), true)[..12]);
        client
    };
    let server = assert_header_timeout(with_header_timeout, begin_second_head, |mut client| {
        assert_eq!(client.read_to_close(), Some((1, ENHANCE_YOUR_CALM)));
    });
    server.wait_error("a head took longer than server.header_timeout");
}

#[test]
fn a_normal_client_is_served_while_stalled_heads_time_out() {
    let server = with_header_timeout("2s");
    beside_a_normal_client(&server, 2, || {
        let (mut client, mut silent) = (connect(&server), connect(&server));
        assert_eq!(client.get("/").text(), "hello");
        client.send(&head_frames(3, &request_fields("GET /", &[]), true)[..12]);
        assert_eq!(client.read_to_close(), Some((1, ENHANCE_YOUR_CALM)));
        assert_eq!(silent.read_to_close(), Some((0, NO_ERROR)));
    });
    server.wait_error("a head took longer than server.header_timeout");
}

#[test]
fn a_push_promise_closes_the_connection_before_its_head_is_whole() {
    let server = Server::start(HELLO);
    let mut client = connect(&server);
    assert_eq!(client.get("/").text(), "hello");
    client.send(frame(PUSH_PROMISE, 0, 1, &[0, 0, 0, 2, 0x82]));
    assert_eq!(client.read_to_close(), Some((1, PROTOCOL_ERROR)));
}

#[test]
fn pings_do_not_keep_an_idle_connection_past_keepalive_timeout_but_a_request_in_flight_does() {
    let app = App::listen();
    let server = Server::proxying(&app, "[server]\nkeepalive_timeout = '200ms'");
    let (mut busy, mut idle) = (connect(&server), connect(&server));
    let stream = busy.open("GET /", &[], true);
    let mut upstream = app.accept();
    assert_eq!(idle.get("/..").status, 400);
    wait_until("the idle connection to close", || !idle.ping());
    assert_eq!(idle.read_to_close(), Some((1, NO_ERROR)));

    upstream.read_request();
    upstream.send(reply(200, &[], "late"));
    assert_eq!(busy.read_message(stream).text(), "late");
}

#[test]
fn a_window_that_never_opens_resets_the_stream_after_the_send_timeout() {
    let server = Server::start(&format!("{HELLO}timeouts.send = '200ms'"));
    let mut client = H2Conn::client(server.connect(), &[(INITIAL_WINDOW_SIZE, 0)]);
    let stream = client.open("GET /", &[], true);
    assert_eq!((client.read_head(stream).0.status, client.event(stream)), (200, Event::Reset(INTERNAL_ERROR)));
    server.wait_error("timeouts.send");
}

#[test]
fn a_client_that_never_reads_costs_bounded_memory_and_is_closed_after_the_send_timeout() {
    let server = Setup::new()
        .file("www/a", vec![0; 8 << 20])
        .start(&format!("{OK}[[site.route]]\nroot = 'www'\ntimeouts.send = '500ms'"));
    assert_eq!(connect(&server).get("/a").status, 200);
    beside_a_normal_client(&server, 5, || {
        let mut client = H2Conn::client(server.connect(), &[(INITIAL_WINDOW_SIZE, 1 << 30)]);
        client.grant(0, 1 << 30);
        (0..128).for_each(|_| _ = client.open("GET /a", &[], true));
        server.wait_error("it took nothing for timeouts.send");
    });
}

#[test]
fn frames_that_always_end_in_the_start_of_another_do_not_keep_an_idle_connection() {
    let server = Server::start(&format!("{HELLO}[server]\nkeepalive_timeout = '200ms'"));
    let mut client = connect(&server);
    assert_eq!(client.get("/").status, 200);
    let ping = frame(PING, 0, 0, &[0; 8]);
    client.send(&ping[..1]);
    wait_until("the connection to close", || {
        client.send([&ping[1..], &ping[..1]].concat());
        !client.read_frame() || !client.unread().is_empty()
    });
    assert_eq!(client.read_to_close(), Some((1, NO_ERROR)));
}

#[test]
fn a_response_that_the_kernel_still_holds_outlasts_the_close_of_its_idle_connection() {
    let server = Setup::new()
        .file("www/a", noise(40_000))
        .start("[[site.route]]\nroot = 'www'\n[server]\nkeepalive_timeout = '100ms'");
    let socket = Conn::open_with(&server.address(), |socket| socket.set_recv_buffer_size(4 << 10)).unwrap();
    let mut client = H2Conn::client(socket, &[]);
    let stream = client.open("GET /a", &[], true);
    server.wait_access(" 200 40000 ");
    // A lingering close gives up after 5 s of silence, unless bytes are still on their way.
    std::thread::sleep(std::time::Duration::from_secs(6));
    assert!(client.read_message(stream).body == noise(40_000));
}

#[test]
fn a_page_of_requests_with_long_cookies_all_reach_an_app_that_has_answered_none() {
    let app = App::listen();
    let server = Server::proxying(&app, "");
    let (mut client, cookie) = (connect(&server), format!("cookie: sso={}", "x".repeat(10_000)));
    (0..100).for_each(|_| _ = client.open("GET /", &[&cookie], true));
    assert!(client.ping() && client.unread().is_empty());
    assert_eq!((0..100).map(|_| app.accept()).collect::<Vec<_>>().len(), 100);
}

#[test]
fn a_long_upload_that_is_answered_early_may_end_short_without_a_reset() {
    let server = Server::start(HELLO);
    let mut client = connect(&server);
    let stream = client.open("POST /", &["content-length: 5000000"], false);
    assert_eq!(client.read_message(stream).text(), "hello");
    client.send_data(stream, vec![0; 1 << 20], true);
    assert!(client.get("/").status == 200 && client.unread().is_empty());
}

#[test]
fn a_body_that_stalls_gets_408() {
    let server = Server::proxying(&App::listen(), "timeouts.body = '200ms'");
    let mut client = connect(&server);
    let stream = client.open("POST /", &[], false);
    assert_eq!((client.read_message(stream).status, client.event(stream)), (408, Event::Reset(NO_ERROR)));
    server.wait_error("timeouts.body");
}

#[test]
fn a_stream_past_the_limit_is_refused_and_the_others_go_on() {
    let app = App::listen().saying("ok");
    let server = Server::proxying(&app, "");
    let mut client = connect(&server);
    let streams: Vec<_> = (0..129).map(|_| client.open("POST /", &[], false)).collect();
    assert_eq!(client.event(streams[128]), Event::Reset(REFUSED_STREAM));
    assert_eq!(client.settings[&MAX_CONCURRENT_STREAMS], 128);
    client.send_data(streams[0], "data", true);
    assert_eq!((client.read_message(streams[0]).text(), client.get("/").text()), ("ok", "ok"));
}

#[test]
fn a_reset_frees_the_app_and_is_logged_as_499() {
    let app = App::listen();
    let server = Server::proxying(&app, "");
    let mut client = connect(&server);
    let stream = client.open("GET /", &[], true);
    let mut upstream = app.accept();
    upstream.read_request();
    client.reset(stream, CANCEL);
    upstream.expect_close();
    server.wait_access(" 499 ");
}

#[test]
fn a_browser_may_cancel_a_whole_page_but_resets_without_pause_end_the_connection() {
    let app = App::listen().saying("ok");
    let server = Server::proxying(&app, "");
    for at_once in [true, false] {
        let mut client = connect(&server);
        assert!(client.open_and_reset(128, at_once));
        assert_eq!(client.get("/").text(), "ok");
        assert!((0..200).any(|_| !client.open_and_reset(100, at_once)), "the connection stays open");
        assert_eq!(client.read_to_close().map(|(_, code)| code), Some(ENHANCE_YOUR_CALM));
    }
    server.wait_error("resets its HTTP/2 streams without pause");
    assert_eq!((connect(&server).get("/").text(), app.requests().len()), ("ok", 3));
}

#[test]
fn at_max_connections_the_longest_idle_is_closed_whatever_its_protocol() {
    let server = Server::start(&format!("{HELLO}[server]\nmax_connections = 3"));
    let (mut first, mut second, mut third) = (connect(&server), server.connect(), connect(&server));
    // The worker's clock advances only between turns of its event loop, and each PING takes one turn.
    assert!(first.get("/").status == 200 && first.ping());
    assert!(second.get("/").status == 200 && first.ping() && first.ping());
    assert_eq!(third.get("/").status, 200);
    let mut fourth = connect(&server);
    assert_eq!((fourth.get("/").status, first.read_to_close()), (200, Some((1, NO_ERROR))));
    assert_eq!(connect(&server).get("/").status, 200);
    second.expect_close();
    assert_eq!([third.get("/").status, fourth.get("/").status], [200; 2]);
    server.wait_error("server.max_connections (3) is reached");
}
