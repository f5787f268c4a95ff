//! Upstream connections are multiplexed, and a request that a backend refuses unprocessed is retried.

use std::sync::{
    Arc,
    atomic::{AtomicU16, Ordering::Relaxed},
};

use super::{accept, connect, proxying_h2c};
use crate::harness::{
    App, Authority, Conn, Server, Setup, free_address,
    h2::{Event, H2Conn, code::*},
    reply, wait_until,
};

/// Starts an app that answers each request with the status that `status` returns for its target.
fn answering(status: impl Fn(&str) -> u16 + Send + Sync + 'static) -> App {
    App::listen().script(move |conn| {
        let mut conn = H2Conn::app(conn, &[]);
        while let Some(stream) = conn.try_accept() {
            let target = conn.read_message(stream).target;
            conn.send_fields(stream, &[format!(":status: {}", status(&target))], true);
        }
    })
}

#[test]
fn requests_that_come_together_share_one_connection_and_are_answered_in_any_order() {
    let app = App::listen();
    let server = proxying_h2c(&app, "");
    let mut client = connect(&server);
    let streams: Vec<_> = (0..50).map(|index| client.open(&format!("GET /{index}"), &[], true)).collect();
    let mut upstream = accept(&app);
    let requests: Vec<_> = streams.iter().map(|_| upstream.read_request()).collect();
    requests.iter().rev().for_each(|(stream, request)| upstream.reply(*stream, &request.target));
    for (index, stream) in streams.into_iter().enumerate() {
        assert_eq!(client.read_message(stream).text(), format!("/{index}"));
    }
    assert!(app.try_accept().is_none());
}

#[test]
fn more_connections_open_at_the_servers_limit_on_streams() {
    let app = App::listen();
    let server = proxying_h2c(&app, "");
    let mut client = connect(&server);
    let streams = [(); 6].map(|()| client.open("GET /", &[], true));
    let mut upstreams = [(); 3].map(|()| H2Conn::app(app.accept(), &[(MAX_CONCURRENT_STREAMS, 2)]));
    let held = upstreams.each_mut().map(|upstream| [(); 2].map(|()| upstream.read_request().0));
    for (upstream, streams) in upstreams.iter_mut().zip(held) {
        streams.into_iter().for_each(|stream| upstream.reply(stream, "ok"));
    }
    assert!(streams.into_iter().all(|stream| client.read_message(stream).text() == "ok"));
    assert!(app.try_accept().is_none());
}

#[test]
fn a_connection_closes_with_a_goaway_once_it_is_idle_for_too_long_or_none_may_be_kept() {
    let exchange_once = |keepalive| {
        let app = App::listen();
        let server = proxying_h2c(&app, keepalive);
        let mut client = server.connect();
        client.send_request("GET /", &[], "");
        let mut upstream = accept(&app);
        let (stream, _) = upstream.read_request();
        upstream.reply(stream, "ok");
        assert_eq!(client.read_response().text(), "ok");
        (server, upstream)
    };
    // If the default idle time applied to all servers, this earlier connection would close first.
    let (_control, mut kept) = exchange_once("keepalive.idle = '1h'");
    for keepalive in ["keepalive.idle = '100ms'", "keepalive = { idle = '1h', max = 0 }"] {
        let (_server, mut upstream) = exchange_once(keepalive);
        assert_eq!(upstream.read_to_close(), Some((0, NO_ERROR)));
    }
    assert!(kept.ping());
}

#[test]
fn a_post_past_a_goaway_goes_to_a_new_connection_while_those_before_it_finish() {
    let app = App::listen();
    let server = proxying_h2c(&app, "");
    let mut client = connect(&server);
    let early = client.open("GET /", &[], true);
    let mut old = accept(&app);
    let (kept, _) = old.read_request();
    let late = client.open("POST /", &[], false);
    client.send_data(late, "start, ", false);
    let dropped = old.try_accept().unwrap();
    old.read_head(dropped);
    assert_eq!(old.event(dropped), Event::Data(b"start, ".into(), false));
    old.go_away(kept);

    let mut new = accept(&app);
    client.send_data(late, "end", true);
    let (stream, request) = new.read_request();
    new.reply(stream, request.text());
    old.reply(kept, "kept");
    assert_eq!((client.read_message(late).text(), client.read_message(early).text()), ("start, end", "kept"));
    assert!(!server.error_log().contains("upstream"), "{}", server.error_log());
}

#[test]
fn a_refused_post_is_sent_again_with_its_trailers_but_not_for_ever() {
    let app = App::listen();
    let server = proxying_h2c(&app, "");
    let (mut client, mut upstream) = (connect(&server), None);
    for (refusals, status) in [(3, 200), (4, 502)] {
        let stream = client.open("POST /", &[], false);
        client.send_data(stream, "data", false);
        client.send_fields(stream, &["x-sum: 1"], true);
        let upstream = upstream.get_or_insert_with(|| accept(&app));
        for round in 0..4 {
            let (theirs, request) = upstream.read_request();
            assert_eq!((request.text(), request.trailer("x-sum")), ("data", Some("1")));
            if round < refusals { upstream.reset(theirs, REFUSED_STREAM) } else { upstream.reply(theirs, "ok") }
        }
        assert_eq!(client.read_message(stream).status, status);
    }
}

#[test]
fn a_refused_post_too_long_to_keep_gets_502() {
    let app = App::listen();
    let server = proxying_h2c(&app, "");
    let mut client = server.connect();
    client.send_request("POST /", &[], vec![b'x'; 70_000]);
    let mut upstream = accept(&app);
    let (stream, _) = upstream.read_request();
    upstream.reset(stream, REFUSED_STREAM);
    assert_eq!(client.read_response().status, 502);
}

#[test]
fn a_get_on_a_pooled_connection_that_closes_is_repeated_and_a_post_is_not() {
    for (method, status) in [("GET", 200), ("POST", 502)] {
        let app = App::listen();
        let server = proxying_h2c(&app, "");
        let mut client = connect(&server);
        client.open("GET /first", &[], true);
        let mut upstream = accept(&app);
        upstream.read_request();
        upstream.reply(1, "ok");
        client.read_message(1);
        let stream = client.open(&format!("{method} /"), &[], true);
        upstream.read_request();
        drop(upstream);
        let _again = (method == "GET").then(|| {
            let mut upstream = accept(&app);
            upstream.read_request();
            upstream.reply(1, "ok");
            upstream
        });
        assert_eq!(client.read_message(stream).status, status);
    }
}

#[test]
fn a_connection_that_has_fallen_silent_is_not_used_again() {
    let app = App::listen();
    let server = proxying_h2c(&app, "");
    let mut client = connect(&server);
    client.open("GET /", &[], true);
    let mut silent = accept(&app);
    silent.read_request();
    silent.reply(1, "ok");
    client.read_message(1);
    let stream = client.open("GET /", &[], true);
    silent.read_request();
    client.reset(stream, CANCEL);
    assert_eq!(silent.read_to_close(), Some((0, NO_ERROR)));
    client.open("GET /again", &[], true);
    assert_eq!(accept(&app).read_request().1.target, "/again");
}

#[test]
fn a_server_that_does_not_speak_http2_is_named_in_the_log() {
    let app = App::listen().script(|mut conn| {
        conn.send(reply(400, &[], "what?"));
        conn.read_to_close();
    });
    let server = proxying_h2c(&app, "");
    assert_eq!(server.get("/").status, 502);
    server.wait_error("it does not speak HTTP/2");
}

#[test]
fn a_head_past_max_header_size_gets_502() {
    let app = App::listen();
    let server = proxying_h2c(&app, "[server]\nmax_header_size = '4k'");
    let mut client = server.connect();
    client.send_request("GET /", &[], "");
    let mut upstream = accept(&app);
    upstream.read_request();
    upstream.send_fields(1, &[":status: 200", &format!("x-long: {}", "x".repeat(5000))], true);
    assert_eq!(client.read_response().status, 502);
    server.wait_error("server.max_header_size");
}

#[test]
fn what_only_http1_takes_raw_in_a_target_is_escaped() {
    let app = answering(|target| if target == "/%3Ca%3E?%22b%22=%20" { 200 } else { 404 });
    assert_eq!(proxying_h2c(&app, "").get("/<a>?\"b\"=%20").status, 200);
}

#[test]
fn health_checks_speak_http2() {
    let healthy = Arc::new(AtomicU16::new(503));
    let status = healthy.clone();
    let app = answering(move |target| if target == "/up" { status.load(Relaxed) } else { 204 });
    let server = proxying_h2c(&app, "health = { path = '/up', every = '50ms', timeout = '20s' }");
    server.wait_error("it answers 503");
    healthy.store(200, Relaxed);
    server.wait_error("passes its health check again");
    wait_until("the app to get requests", || server.get("/").status == 204);
}

#[test]
fn forward_auth_asks_over_http2() {
    let app = answering(|_| 403);
    let config = "[[site.route]]\nrespond = 204\nforward_auth.url = 'h2c://$APP/check'";
    assert_eq!(Setup::new().var("APP", app.address()).start(config).get("/").status, 403);
}

/// Starts a server with a route to an app that prefers HTTP/2 by ALPN, and returns it with the app's TLS config.
fn proxying_https(app: &App) -> (Server, rustls::ServerConfig) {
    let authority = Authority::new("apps");
    let mut tls = authority.issue(&["127.0.0.1"]).server_config(None);
    tls.alpn_protocols = vec!["h2".into(), "http/1.1".into()];
    let config = "[[site.route]]\nproxy = 'app'\n[upstream.app]\nservers = 'https://$APP'\nkeepalive.idle = '1m'\ntls.ca = 'ca.pem'";
    (Setup::new().var("APP", app.address()).file("ca.pem", authority.pem()).start(config), tls)
}

#[test]
fn even_the_first_request_to_an_https_app_that_chooses_http2_is_not_buffered() {
    let app = App::listen();
    let (server, tls) = proxying_https(&app);
    let mut client = connect(&server);
    client.open("POST /", &[], false);
    let mut upstream = H2Conn::app(app.accept().accept_tls(&tls).unwrap(), &[]);
    let (request, ends) = upstream.read_head(1);
    assert_eq!((request.header(":scheme"), request.header("host"), ends), (Some("https"), None, false));
}

#[test]
fn an_upgrade_to_an_https_app_goes_over_http1_and_nothing_else_follows_it_there() {
    let app = App::listen();
    let (server, tls) = proxying_https(&app);
    let upgrade = ["Connection: upgrade", "Upgrade: websocket"];
    let mut client = server.connect();
    client.send_request("GET /", &upgrade, "");
    let mut old = app.accept().accept_tls(&tls).unwrap();
    old.read_request();
    old.send(reply(403, &[], ""));
    assert_eq!(client.read_response().status, 403);

    client.send_request("GET /", &[], "");
    let mut new = H2Conn::app(app.accept().accept_tls(&tls).unwrap(), &[]);
    new.read_request();
    new.reply(1, "over HTTP/2");
    assert_eq!(client.read_response().text(), "over HTTP/2");

    client.send_request("GET /", &upgrade, "");
    old.read_request();
    old.send(reply(101, &upgrade, "tunnelled"));
    assert_eq!(client.read_head().status, 101);
    client.expect("tunnelled");
}

#[test]
fn a_request_that_http2_cannot_carry_gets_400_and_counts_against_no_server() {
    let app = App::listen().script(|conn| {
        let mut conn = H2Conn::app(conn, &[(MAX_HEADER_LIST_SIZE, 8 << 10)]);
        while let Some(stream) = conn.try_accept() {
            conn.read_message(stream);
            conn.reply(stream, "ok");
        }
    });
    let server = proxying_h2c(&app, "max_fails = 1");
    // The target exceeds the app's limit only after percent-encoding.
    assert_eq!(server.get(&format!("/?{}", "<".repeat(3000))).status, 400);
    assert_eq!(server.get("/").status, 200);
    server.wait_error("HTTP/2 cannot carry it");
    assert!(!server.error_log().contains("max_fails"));
}

#[test]
fn interim_responses_cannot_pile_up_behind_a_client_that_does_not_read() {
    let app = App::listen();
    let server = proxying_h2c(&app, "");
    let narrow = |socket: &socket2::Socket| socket.set_tcp_mss(1400).and(socket.set_recv_buffer_size(4 << 10));
    let mut client = Conn::open_with(&server.address(), narrow).unwrap();
    client.send_request("GET /", &[], "");
    let mut upstream = accept(&app);
    let (stream, _) = upstream.read_request();
    let hints = [":status: 103".to_owned(), format!("link: {}", "a".repeat(12_000))];
    (0..300).for_each(|_| upstream.send_fields(stream, &hints, false));
    assert_eq!(upstream.event(stream), Event::Reset(ENHANCE_YOUR_CALM));
    assert_eq!(client.read_response().status, 502);
    server.wait_error("more than 100 interim responses");
}

#[test]
fn a_stream_to_a_tls_upstream_that_has_never_answered_gets_502_before_its_body_ends() {
    let setup = Setup::new().file("ca.pem", Authority::new("apps").pem());
    let server = setup.var("APP", free_address()).start(
        "[[site.route]]\nproxy = 'app'\ntimeouts.body = '1h'\n[upstream.app]\nservers = 'https://$APP'\ntls.ca = 'ca.pem'",
    );
    let mut client = connect(&server);
    let stream = client.open("POST /a.B/C", &[], false);
    assert_eq!(client.read_head(stream).0.status, 502);
}

#[test]
fn a_post_is_not_sent_on_a_connection_whose_close_the_worker_has_yet_to_read() {
    let app = App::listen();
    let server = proxying_h2c(&app, "");
    let mut client = server.connect();
    client.send_request("GET /", &[], "");
    let socket = app.accept();
    let mut first = H2Conn::app(socket.writer(), &[]);
    let (stream, _) = first.read_request();
    first.reply(stream, "first");
    assert_eq!(client.read_response().text(), "first");
    assert!(first.ping());

    // The worker finds the request and the close in one turn, and the request first.
    server.worker().pause();
    client.send_request("POST /", &[], "once");
    // A drop would send no FIN while a child that another test is starting holds a copy of the descriptor.
    socket.half_close();
    server.worker().resume();
    let mut second = accept(&app);
    let (stream, request) = second.read_request();
    second.reply(stream, request.text());
    assert_eq!(client.read_response().text(), "once");
}
