//! Timeouts, floods, and the limits on connections and memory.

use quinn_proto::Dir;

use super::*;
use crate::harness::{
    h2::request_fields,
    h3::{code::*, frame, head_frame},
    noise, reply, wait_until,
};

#[test]
fn an_idle_connection_gets_goaway_and_is_closed() {
    let server = serving_files(setup(), "keepalive_timeout = '300ms'");
    let mut client = connect(&server);
    assert_eq!(client.get("/ok").status, 200);
    assert_eq!((client.goaway(true), client.close_code()), (Some(4), NO_ERROR));
}

#[test]
fn a_silent_client_and_a_slow_head_are_closed_after_header_timeout() {
    let server = serving_files(setup(), "header_timeout = '2s'\nkeepalive_timeout = '1h'");
    let [silent, mut slow] = [(); 2].map(|()| connect(&server));
    assert_eq!(slow.get("/ok").status, 200);
    slow.open_raw(Dir::Bi, &head_frame(&request_fields("GET /ok", &[]))[..10]);
    assert_eq!([silent.close_code(), slow.close_code()], [NO_ERROR, EXCESSIVE_LOAD]);
}

#[test]
fn a_request_that_waits_for_its_app_outlasts_the_clients_idle_timeout() {
    let app = App::listen();
    let server = proxying(&app, "", "");
    let config =
        CA.client().quic(|transport| _ = transport.max_idle_timeout(Some(quinn_proto::VarInt::from(3000_u32).into())));
    let mut client = H3Conn::connect(&config, &server.address(), "localhost").unwrap();
    let (stream, mut upstream) = (client.open("GET /", &[], true), app.accept());
    client.wait(|quic| (quic.connection.stats().frame_rx.ping >= 7).then_some(())).unwrap();
    upstream.send(reply(200, &[], "at last"));
    assert_eq!(client.read_response(stream).text(), "at last");
}

#[test]
fn a_flood_of_frames_that_do_no_work_closes_the_connection() {
    let app = App::listen().saying("");
    let server = proxying(&app, "", "");
    for (on_control, one) in
        [(true, frame(0x21, b"")), (true, frame(PRIORITY_UPDATE, b"\0u=1")), (false, frame(DATA, b""))]
    {
        let mut client = connect(&server);
        let stream = if on_control { client.control } else { client.open("POST /", &[], false) };
        client.send(stream, one.repeat(10_000), false);
        assert_eq!(client.close_code(), EXCESSIVE_LOAD);
    }
    assert_eq!(connect(&server).get("/ok").status, 200);
}

#[test]
fn rapid_resets_close_the_connection() {
    let server = serving_files(setup(), "");
    let mut client = connect(&server);
    for _ in 0..20_000 {
        let Ok(stream) = client.wait(|quic| quic.connection.streams().open(Dir::Bi)) else { break };
        client.send(stream, [1], false);
        client.cancel(stream);
    }
    assert_eq!(client.close_code(), EXCESSIVE_LOAD);
}

#[test]
fn a_cancelled_request_frees_its_app_and_its_stream() {
    let app = App::listen();
    let server = proxying(&app, "", "");
    let mut client = connect(&server);
    for _ in 0..120 {
        let (stream, mut upstream) = (client.open("GET /", &[], true), app.accept());
        upstream.read_request();
        client.cancel(stream);
        upstream.expect_close();
    }
    server.wait_access("HTTP/3.0\" 499");
}

#[test]
fn at_max_connections_the_longest_idle_makes_room_whatever_its_transport() {
    let server = serving_files(setup(), "max_connections = 2");
    let [first, mut second] = [(); 2].map(|()| {
        let mut client = connect(&server);
        assert_eq!(client.get("/ok").status, 200);
        // The connection is idle once the response has been acknowledged.
        std::thread::sleep(std::time::Duration::from_millis(300));
        client
    });
    let mut over_tcp = CA.client().connect(&server.address(), "localhost");
    assert_eq!((over_tcp.get("/ok").status, first.close_code()), (200, NO_ERROR));
    std::thread::sleep(std::time::Duration::from_millis(300));
    assert_eq!(second.get("/ok").status, 200);
    assert_eq!(connect(&server).get("/ok").status, 200);
    over_tcp.expect_close();
}

#[test]
fn max_client_connections_counts_quic_and_tcp_together() {
    let server = serving_files(setup(), "max_client_connections = 2");
    let (mut over_tcp, mut first) = (CA.client().connect(&server.address(), "localhost"), connect(&server));
    assert_eq!((over_tcp.get("/ok").status, first.get("/ok").status), (200, 200));
    let is_served = || {
        let Ok(mut client) = H3Conn::connect(&CA.client().quic(|_| {}), &server.address(), "localhost") else {
            return false;
        };
        let Ok(stream) = client.wait(|quic| quic.connection.streams().open(Dir::Bi)) else { return false };
        client.send(stream, head_frame(&request_fields("GET /ok", &[])), true);
        client.wait(|quic| quic.connection.recv_stream(stream).read(true).unwrap().next(1).ok()).is_ok()
    };
    assert!(!is_served());
    drop(first);
    wait_until("the closed connection to count no more", is_served);
}

#[test]
fn bodies_that_nobody_reads_stay_within_max_buffer_memory() {
    let app = App::listen();
    let route = "forward_auth = { url = 'http://$APP' }";
    let server = proxying(&app, "max_buffer_memory = '8MiB'", route);
    let (worker, mut normal, body) = (server.worker(), connect(&server), noise(900_000));
    assert_eq!(normal.get("/ok").status, 200);
    let before = worker.peak_rss();
    let mut holders = Vec::new();
    for _ in 0..30 {
        let mut client = connect(&server);
        let stream = client.open("POST /", &[], false);
        client.send_data(stream, &body, false);
        _ = client.wait(|quic| (quic.connection.stats().udp_tx.bytes > 900_000).then_some(()));
        holders.push(client);
    }
    server.wait_error("it held the most as server.max_buffer_memory was reached");
    wait_until("most holders to be closed", || holders.iter().filter(|it| it.quic().error.is_some()).count() >= 18);
    assert_eq!(normal.get("/ok").status, 200);
    let grown = worker.peak_rss().saturating_sub(before);
    assert!(grown < 16 << 20, "the worker has grown by {grown} bytes");
}
