//! What clients cost before they have proved their address.

use std::time::Duration;

use super::*;
use crate::harness::quic::{QuicConn, wait_readable};

#[test]
fn under_a_flood_of_initials_new_clients_get_a_retry_and_are_served() {
    let server = serving_files(setup(), "header_timeout = '1m'");
    let (worker, config) = (server.worker(), CA.client().quic(|_| {}));
    let mut established = connect(&server);
    assert_eq!((established.get("/ok").status, established.quic().retries), (200, 0));
    let before = worker.peak_rss();
    for _ in 0..20 {
        (0..50).for_each(|_| QuicConn::new(&config, &server.address(), "localhost").transmit());
        assert_eq!(established.get("/ok").status, 200);
    }
    let mut client = connect(&server);
    assert_eq!(client.get("/ok").status, 200);
    assert!(client.quic().retries > 0);
    let grown = worker.peak_rss().saturating_sub(before);
    assert!(grown < 10 << 20, "the worker has grown by {grown} bytes");
}

#[test]
fn handshakes_that_stall_after_their_retry_give_way_to_a_normal_client() {
    let server = serving_files(setup(), "header_timeout = '1m'\nmax_buffer_memory = '8MiB'");
    let (config, mut buffer) = (CA.client().quic(|_| {}), vec![0; 1 << 16]);
    // This much memory has room for 42 handshakes.
    for _ in 0..60 {
        let mut stalled = QuicConn::new(&config, &server.address(), "localhost");
        stalled.transmit();
        wait_readable(&[stalled.socket()], crate::harness::PATIENCE);
        stalled.receive(&mut buffer);
        if stalled.retries > 0 {
            stalled.transmit();
        }
    }
    assert_eq!(connect(&server).get("/ok").status, 200);
}

#[test]
fn an_unproved_address_gets_at_most_three_times_what_it_sent() {
    let names: Vec<_> = (0..400).map(|n| format!("{:x}.test", fastrand::Rng::with_seed(n).u128(..))).collect();
    let names: Vec<_> = ["localhost"].into_iter().chain(names.iter().map(String::as_str)).collect();
    let server = serving_files(Setup::new().identity("site", &CA.issue(&names)), "");
    // The datagram's length is no multiple of the server's, which a limit counted in datagrams would round up.
    let config = CA.client().quic(|transport| _ = transport.initial_mtu(1250).min_mtu(1250));
    let mut silent = QuicConn::new(&config, &server.address(), "localhost");
    silent.transmit();
    let (sent, socket, mut received) = (silent.connection.stats().udp_tx.bytes as usize, silent.socket(), 0);
    let mut patience = crate::harness::PATIENCE;
    while wait_readable(&[silent.socket()], patience)[0] {
        (received, patience) = (received + socket.recv(&mut [0; 1 << 16]).unwrap(), Duration::from_millis(1500));
    }
    assert!(sent % 1200 != 0 && (2 * sent..=3 * sent).contains(&received), "{received} bytes for {sent}");
    assert_eq!(connect(&server).get("/ok").status, 200);
}

#[test]
fn a_client_that_keeps_changing_its_address_must_pay_for_the_probes() {
    let server = serving_files(setup(), "");
    let mut client = connect(&server);
    assert_eq!(client.get("/ok").status, 200);
    let (mut quic, mut received) = (client.quic(), 0);
    for _ in 0..100 {
        quic.rebind("127.0.0.1");
        quic.connection.ping();
        quic.transmit();
        wait_readable(&[quic.socket()], Duration::from_millis(20));
        received += std::iter::from_fn(|| quic.socket().recv(&mut [0; 1 << 16]).ok()).sum::<usize>();
    }
    let sent = quic.connection.stats().udp_tx.bytes as usize;
    assert!(received <= 3 * sent, "{received} bytes for {sent}");
    drop(quic);
    assert_eq!(client.ask("GET /ok", &[&format!("X-Long: {}", "x".repeat(500))], "").status, 200);
}

#[test]
fn junk_gets_no_longer_answer_and_an_unknown_version_gets_a_list() {
    let server = serving_files(setup(), "");
    let socket = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.connect(server.address()).unwrap();
    socket.set_read_timeout(Some(crate::harness::PATIENCE)).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    for length in 0..100 {
        let mut junk = vec![0; length];
        random.fill(&mut junk);
        socket.send(&junk).unwrap();
    }
    socket.send(&[&[0xc0, 0x1a, 0x2a, 0x3a, 0x4a, 8][..], &[1; 8], &[0; 1186]].concat()).unwrap();
    let mut answer = [0; 1500];
    let length = socket.recv(&mut answer).unwrap();
    assert!(answer[1..5] == [0; 4] && answer[..length].ends_with(&[0, 0, 0, 1]), "{:?}", &answer[..length]);
}
