//! Flow control, priorities, and clients that take nothing.

use super::*;
use crate::harness::{
    h3::{Event, code::*, frame},
    noise,
};

fn connect_with_window(server: &Server, window: u32) -> H3Conn {
    let config = CA.client().quic(|transport| _ = transport.stream_receive_window(window.into()));
    H3Conn::connect(&config, &server.address(), "localhost").unwrap()
}

#[test]
fn streams_with_shut_windows_hold_little_and_do_not_block_others() {
    let big = noise(2_000_000);
    let server = serving_files(setup().file("www/big", &big), "");
    let (worker, mut client) = (server.worker(), connect_with_window(&server, 1000));
    assert_eq!(client.get("/").status, 200);
    let before = worker.peak_rss();
    let stalled: Vec<_> = (0..90).map(|_| client.open("GET /big", &[], true)).collect();
    stalled.iter().for_each(|&stream| assert_eq!(client.read_head(stream).status, 200));
    assert!(client.ask("GET /big", &["Range: bytes=0-99999"], "").body == big[..100_000]);
    let grown = worker.peak_rss().saturating_sub(before);
    assert!(grown < 8 << 20, "the worker has grown by {grown} bytes");
}

#[test]
fn a_stream_whose_window_stays_shut_is_reset_after_the_send_timeout() {
    let server = setup().file("www/big", noise(500_000)).start(&config("", "root = 'www'\ntimeouts.send = '300ms'"));
    let mut client = connect_with_window(&server, 1000);
    let stream = client.open("GET /big", &[], true);
    server.wait_error("took nothing of its response for timeouts.send");
    let reset = client.wait(|quic| quic.connection.recv_stream(stream).received_reset().unwrap()).unwrap();
    assert_eq!((reset.into_inner(), client.get("/ok").status), (INTERNAL_ERROR, 200));
}

#[test]
fn a_client_that_acknowledges_nothing_is_closed_after_the_send_timeout() {
    let config = config("", "root = 'www'") + "[defaults]\ntimeouts.send = '1s'";
    let server = setup().file("www/big", noise(5_000_000)).start(&config);
    let mut client = connect(&server);
    client.open("GET /big", &[], true);
    let _frozen = client.quic();
    server.wait_error("closed a connection from 127.0.0.1: it took nothing for timeouts.send");
}

#[test]
fn an_urgent_response_overtakes_others_by_its_header_or_by_an_update() {
    const SIZE: usize = 4_000_000;
    let server = serving_files(setup().file("www/a", noise(SIZE)), "");
    for by_update in [false, true] {
        let mut client = connect_with_window(&server, 2 * SIZE as u32);
        // The file's pages and the server's cache are warm afterwards, so that no response waits for the disk.
        assert_eq!(client.ask("GET /a", &["Range: bytes=0-0"], "").status, 206);
        (0..6).for_each(|_| _ = client.open("GET /a", &["Priority: u=4, i"], true));
        if by_update {
            client.send(client.control, frame(PRIORITY_UPDATE, b"\x1cu=1"), false);
        }
        let urgent = client.open("GET /a", &[if by_update { "Priority: u=7" } else { "Priority: u=1" }], true);
        assert_eq!(client.read_head(urgent).status, 200);
        while client.event(urgent) != Event::End {}
        let received = client.quic().connection.stats().udp_rx.bytes as usize;
        assert!(received < 5 * SIZE, "{received} bytes had come when the urgent response ended");
    }
}
