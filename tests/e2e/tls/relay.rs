//! A TLS connection that outlives its worker's config is served by a new worker, through a relay.

use std::io::{ErrorKind, Read};

use super::{CA, OK, SITE, connect, setup};
use crate::harness::{App, Authority, Conn, Server, Signal, TlsConn, h2::H2Conn, noise, reply, request, wait_gone};

const NEW: &str = "respond = { status = 200, body = 'new' }\n";

/// Opens a keep-alive connection that has been served once.
fn idle(server: &Server) -> TlsConn {
    let mut conn = connect(server);
    assert_eq!(conn.get("/").header("connection"), None);
    conn
}

/// Reloads a server so that it proxies everything to `app`, and returns it with a connection from before the reload.
fn reloaded_to_proxy(app: &App) -> (Server, TlsConn) {
    let server = setup().var("APP", app.address()).start(&format!("{SITE}{OK}"));
    let conn = idle(&server);
    server.reload(&format!("{SITE}proxy = '$APP'"));
    (server, conn)
}

#[test]
fn the_new_config_answers_an_idle_connection_and_ends_it_so_that_the_old_worker_exits() {
    let app = App::listen().answer(|request| reply(200, &[], &request.body));
    let server = setup().var("APP", app.address()).start(&format!("{SITE}{OK}"));
    let mut conn = CA.client().secure(Conn::open_from("127.0.0.7", &server.address()), "localhost").unwrap();
    assert_eq!(conn.get("/").text(), "ok");
    let old = server.workers();
    server.reload(&format!("{SITE}proxy = '$APP'"));

    let body = noise(3 << 20);
    let response = conn.ask("POST /", &[], &body);
    assert!(response.body == body && response.header("connection") == Some("close"));
    let seen = app.last_request();
    assert_eq!([seen.header("x-forwarded-for"), seen.header("x-forwarded-proto")], [Some("127.0.0.7"), Some("https")]);
    assert_eq!(conn.stream_mut().read(&mut [0]).unwrap(), 0, "a close_notify follows");
    drop(conn);
    wait_gone(&old);
}

#[test]
fn the_latest_config_answers_after_several_reloads_and_an_upgrade() {
    let server = setup().start(&format!("{SITE}{OK}"));
    let (mut waiting, mut pipelining) = (idle(&server), idle(&server));
    let request = request("GET /", &[], "");
    pipelining.send(&request[..1]);
    for (round, command) in ["reload", "upgrade", "reload"].into_iter().enumerate() {
        server.configure(&format!("{SITE}respond = {{ status = 200, body = '{round}' }}"));
        assert_eq!(server.cli(&[command]).code, Some(0));
        pipelining.send([&request[1..], &request[..1]].concat());
        let response = pipelining.read_response();
        assert_eq!((response.text(), response.header("connection")), (&*round.to_string(), None));
    }
    assert_eq!(waiting.get("/").text(), "2");
}

#[test]
fn a_handshake_that_spans_the_reload_or_follows_it_leads_to_the_new_config() {
    let server = setup().start(&format!("{SITE}{OK}"));
    let [http1, http2] = ["http/1.1", "h2"].map(|protocol| {
        let (mut socket, mut tls) =
            (server.connect().into_stream(), CA.client().offering(&[protocol]).begin("localhost"));
        tls.write_tls(&mut socket).unwrap();
        // The server has answered the ClientHello, and waits for the client's Finished.
        tls.read_tls(&mut socket).unwrap();
        tls.process_new_packets().unwrap();
        Conn::over(rustls::StreamOwned::new(tls, socket))
    });
    let silent = server.connect();
    idle(&server);
    server.reload(&format!("{SITE}{NEW}"));
    assert_eq!({ http1 }.get("/").text(), "new");
    assert_eq!(H2Conn::client(http2, &[]).get("/").text(), "new");
    assert_eq!(CA.client().secure(silent, "localhost").unwrap().get("/").text(), "new");
}

#[test]
fn a_client_certificate_is_checked_against_the_new_client_ca() {
    let (staff, other) = (Authority::new("staff"), Authority::new("other"));
    let config = |client_ca: &str| {
        let site = SITE.replace("'site.key'", &format!("'site.key'{client_ca}"));
        format!("{site}{OK}response_headers = {{ Subject = '<{{client_subject}}>' }}")
    };
    let demanding = config(", client_ca = 'ca.pem'");
    let server = setup().start(&config(""));
    let ann = CA.client_as(&staff.issue(&["ann"]));
    for (new_config, authorities, expected) in [
        (&demanding, staff.pem(), (421, None)),
        (&demanding, other.pem() + &staff.pem(), (200, Some("<CN=ann>"))),
        (&config(""), String::new(), (200, Some("<>"))),
        (&demanding, staff.pem(), (421, None)),
        (&demanding, other.pem(), (421, None)),
    ] {
        let mut conn = ann.connect(&server.address(), "localhost");
        assert_eq!(conn.get("/").status, 200);
        server.write("ca.pem", authorities);
        server.reload(new_config);
        let response = conn.get("/");
        assert_eq!((response.status, response.header("subject")), expected);
    }
}

#[test]
fn the_address_from_a_proxy_header_meets_the_new_rules() {
    let site = SITE.replace("'$ADDR'", "{ address = '$ADDR', proxy_protocol = true }");
    let server = setup().start(&format!("{site}{OK}"));
    let clients = ["10.0.0.1", "10.0.0.2"].map(|ip| {
        let mut conn = server.connect();
        conn.send(format!("PROXY TCP4 {ip} 10.0.0.9 5000 443\r\n"));
        let mut conn = CA.client().secure(conn, "localhost").unwrap();
        assert_eq!(conn.get("/").status, 200);
        conn
    });
    server.reload(&format!("{site}{OK}allow = '10.0.0.2'"));
    assert_eq!(clients.map(|mut conn| conn.get("/").status), [403, 200]);
}

#[test]
fn a_tunnel_begins_on_a_relayed_connection_and_passes_on_a_close_in_each_direction() {
    let app = App::listen();
    let (_server, mut conn) = reloaded_to_proxy(&app);
    let upgrade = ["Connection: upgrade", "Upgrade: websocket"];
    conn.send_request("GET /", &upgrade, "");
    let mut upstream = app.accept();
    upstream.read_request();
    upstream.send("HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\nhello");
    assert_eq!(conn.read_head().status, 101);
    conn.expect("hello");
    conn.send("last words");
    conn.notify_close();
    assert_eq!(upstream.read_to_close(), b"last words");
    upstream.send("goodbye");
    drop(upstream);
    assert_eq!(conn.read_to_close(), b"goodbye");
}

#[test]
fn a_response_that_is_cut_off_behind_the_relay_gets_no_close_notify() {
    let app = App::listen();
    let (_server, mut conn) = reloaded_to_proxy(&app);
    conn.send("GET / HTTP/1.0\r\n\r\n");
    let mut upstream = app.accept();
    upstream.read_request();
    upstream.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n");
    conn.read_head();
    conn.expect("half");
    drop(upstream);
    assert_eq!(conn.stream_mut().read(&mut [0]).unwrap_err().kind(), ErrorKind::UnexpectedEof);
}

#[test]
fn a_client_that_goes_away_behind_the_relay_frees_the_app() {
    let app = App::listen();
    let (_server, mut conn) = reloaded_to_proxy(&app);
    conn.send_request("GET /", &[], "");
    let mut upstream = app.accept();
    upstream.read_request();
    Conn::over(conn.into_stream().sock).reset();
    upstream.expect_close();
}

#[test]
fn an_idle_connection_stays_if_its_listener_widens_and_closes_if_it_goes() {
    let server = setup().start(&format!("{SITE}{OK}"));
    let mut conn = idle(&server);
    server.reload(&format!("{SITE}{NEW}").replace("$ADDR", "0.0.0.0:$PORT"));
    assert_eq!(conn.get("/").text(), "new");
    let mut conn = idle(&server);
    server.reload("[[site]]\nlisten = 'unix:web.sock'\n[[site.route]]\nrespond = 200");
    conn.expect_close();
}

#[test]
fn a_full_worker_relays_all_its_connections_at_once() {
    let server = setup().ulimit("-n 128").start(&format!("{SITE}{OK}"));
    let mut clients: Vec<_> = (0..100).map(|_| idle(&server)).collect();
    server.reload(&format!("{SITE}{NEW}"));
    clients.iter_mut().for_each(|client| client.send_request("POST /", &[], "once"));
    clients.into_iter().for_each(|mut client| assert_eq!(client.read_response().text(), "new"));
}

#[test]
fn a_stop_does_not_bring_the_old_config_back() {
    let server = setup().start(&format!("{SITE}{OK}"));
    let mut conn = idle(&server);
    let request = request("GET /", &[], "");
    conn.send(&request[..1]);
    server.reload(&format!("{SITE}{NEW}"));
    server.signal(Signal::SIGTERM);
    server.wait_error("stopping");
    _ = conn.try_send(&request[1..]);
    assert!(!conn.has_more() || conn.read_response().text() == "new");
}
