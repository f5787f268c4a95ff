//! Bodies, tunnels and closes under TLS.

use std::io::{self, ErrorKind, Read, Write};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rustls::StreamOwned;

use super::{CA, OK, SITE, VERSIONS, client, connect, setup};
use crate::harness::{App, Conn, PATIENCE, Server, TlsConn, chunk, noise, reply, request};

const UPGRADE: [&str; 2] = ["Connection: Upgrade", "Upgrade: websocket"];

fn proxying(app: &App, more: &str) -> Server {
    setup().var("APP", app.address()).start(&format!("{SITE}proxy = '$APP'\n{more}"))
}

/// Connects with a small receive buffer, so that the server's socket fills up repeatedly.
fn connect_with_small_buffer(server: &Server) -> TlsConn {
    let conn = Conn::open_with(&server.address(), |socket| socket.set_recv_buffer_size(16 << 10)).unwrap();
    CA.client().secure(conn, "localhost").unwrap()
}

/// Reads to the end of the stream, and returns an error unless it ends with a close_notify.
fn read_to_notify(conn: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut rest = Vec::new();
    conn.read_to_end(&mut rest).map(|_| rest)
}

#[test]
fn files_and_proxied_bodies_of_every_size_arrive_whole() {
    let app = App::listen().answer(|request| reply(200, &[], &request.body));
    let server = proxying(&app, "root = 'www'");
    for version in VERSIONS {
        let mut conn = client(version, None).connect(&server.address(), "localhost");
        for size in [1, 4096, 8192, 16_383, 16_384, 16_385, 65_536, 65_537, 6 << 20] {
            let bytes = noise(size);
            server.write(&format!("www/{size}"), &bytes);
            assert!(conn.get(&format!("/{size}")).body == bytes, "{size}");
            assert!(conn.ask("POST /echo", &[], &bytes).body == bytes, "{size}");
        }
    }
}

#[test]
fn a_small_response_is_one_record() {
    let server = setup().file("www/a", noise(1024)).start(&format!("{SITE}root = 'www'"));
    let mut conn = connect(&server);
    let first = conn.get("/a");
    conn.send_request("GET /a", &[], "");
    let mut header = [0; 5];
    conn.stream_mut().sock.read_exact(&mut header).unwrap();
    // TLS 1.3 adds a content type and a tag.
    assert_eq!(usize::from(u16::from_be_bytes([header[3], header[4]])), first.head.len() + 1024 + 1 + 16);
}

#[test]
fn pipelined_requests_are_all_answered_though_the_client_has_said_goodbye() {
    let server = setup().start(&format!("{SITE}{OK}"));
    for version in VERSIONS {
        let mut conn = client(version, None).connect(&server.address(), "localhost");
        conn.stream_mut().conn.writer().write_all(&request("GET /", &[], "").repeat(500)).unwrap();
        conn.notify_close();
        (0..500).for_each(|_| assert_eq!(conn.read_response().text(), "ok"));
        assert_eq!(read_to_notify(&mut conn).unwrap(), b"");
    }
}

#[test]
fn a_connection_ends_with_a_close_notify_when_asked_and_when_idle() {
    let server = setup().start(&format!("{SITE}{OK}[server]\nkeepalive_timeout = '100ms'"));
    for headers in [&["Connection: close"][..], &[]] {
        let mut conn = connect(&server);
        assert_eq!(conn.ask("GET /", headers, "").text(), "ok");
        assert_eq!(read_to_notify(&mut conn).unwrap(), b"");
    }
}

#[test]
fn a_body_that_ends_with_the_connection_gets_a_close_notify_only_if_it_is_whole() {
    let (app, bytes) = (App::listen(), noise(6 << 20));
    let server = proxying(&app, "");
    for ending in ["0\r\n\r\n", ""] {
        let mut conn = connect_with_small_buffer(&server);
        conn.send("GET / HTTP/1.0\r\n\r\n");
        let mut upstream = app.accept();
        upstream.read_request();
        let body = [chunk(&bytes), ending.into()].concat();
        let sender = std::thread::spawn(move || upstream.send(reply(200, &["Transfer-Encoding: chunked"], body)));
        assert_eq!(conn.read_head().status, 200);
        assert_eq!(read_to_notify(&mut conn).ok().map(|body| body == bytes), (!ending.is_empty()).then_some(true));
        sender.join().unwrap();
    }
}

#[test]
fn a_key_update_passes_unnoticed() {
    let server = setup().start(&format!("{SITE}{OK}"));
    let mut conn = connect(&server);
    for _ in 0..3 {
        conn.stream_mut().conn.refresh_traffic_keys().unwrap();
        conn.send("");
        assert_eq!(conn.get("/").text(), "ok");
    }
}

#[test]
fn a_damaged_record_gets_an_alert() {
    let server = setup().start(&format!("{SITE}{OK}"));
    let mut conn = connect(&server);
    assert_eq!(conn.get("/").status, 200);
    conn.stream_mut().sock.write_all(&[&b"\x17\x03\x03\x00\x20"[..], &[0; 32]].concat()).unwrap();
    let error = read_to_notify(&mut conn).unwrap_err();
    assert!(error.to_string().contains("BadRecordMac"), "{error}");
}

#[test]
fn a_tunnel_carries_much_in_both_directions_at_once_and_ends_in_order() {
    let app = App::listen().script(|mut conn| {
        conn.read_head();
        conn.send(reply(101, &UPGRADE, ""));
        let mut writer = conn.writer();
        io::copy(&mut conn, &mut writer).unwrap();
    });
    let server = proxying(&app, "");
    let mut conn = connect_with_small_buffer(&server);
    conn.send_request("GET /", &UPGRADE, "");
    assert_eq!(conn.read_head().status, 101);

    let (StreamOwned { conn: mut tls, mut sock }, sent) = (conn.into_stream(), noise(24 << 20));
    let (mut unsent, mut echoed) = (&sent[..], Vec::new());
    sock.set_nonblocking(true).unwrap();
    let moved = |outcome: io::Result<usize>| match outcome {
        Err(error) if error.kind() == ErrorKind::WouldBlock => false,
        outcome => outcome.map(|_| true).expect("the tunnel broke"),
    };
    while !moved(tls.reader().read_to_end(&mut echoed)) {
        match unsent {
            [] => tls.send_close_notify(),
            _ => unsent = &unsent[tls.writer().write(unsent).unwrap()..],
        }
        // The client reads only when it cannot write, so that every buffer on the way fills up.
        let has_moved = tls.wants_write() && moved(tls.write_tls(&mut sock)) || moved(tls.read_tls(&mut sock));
        if !has_moved {
            let events = PollFlags::POLLIN | if tls.wants_write() { PollFlags::POLLOUT } else { PollFlags::empty() };
            let mut socket = [PollFd::new(std::os::fd::AsFd::as_fd(&sock), events)];
            assert_eq!(poll(&mut socket, PollTimeout::try_from(PATIENCE).unwrap()), Ok(1), "the tunnel is stuck");
        }
        tls.process_new_packets().unwrap();
    }
    assert!(echoed == sent, "{} bytes came back", echoed.len());
}
