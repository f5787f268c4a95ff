//! More stalled connections than an ordinary user has descriptors for, combined with every other kind of stall.

use std::fs::File;

use crate::harness::{h2::H2Conn, *};

/// The cap on each process's memory, in MiB.
const CAP: usize = 160;

const CONFIG: &str = "
    [log]
    access = false
    [server]
    header_timeout = '1h'
    [defaults]
    timeouts = { body = '1h', send = '1h', upstream = '1h' }
    [[site.route]]
    path = '/ok'
    respond = 200
    [[site.route]]
    root = 'www'
    proxy = '$APP'
";

#[test]
fn one_worker_under_a_memory_cap_serves_through_fifteen_thousand_trickling_heads_and_all_other_stalls() {
    let (app, setup) = (App::listen(), Setup::new().memory_cap(CAP));
    File::create(setup.write("www/endless", "")).unwrap().set_len(1 << 30).unwrap();
    let server = setup.var("APP", app.address()).start(CONFIG);
    let sent = |bytes: &[u8]| {
        let mut client = server.connect();
        client.send(bytes);
        client
    };

    let mut heads = Crowd::gather(&server, 15_000, || sent(b"GET /ok HTTP/1.1\r\nHost: "));
    heads.trickle(|client| client.send("a"));
    heads.assert_each_holds_at_most(8, "a head");

    let upload = request("POST /", &["Content-Length: 1000000"], noise(120 << 10));
    let mut bodies = Crowd::gather(&server, 800, || sent(&upload));
    bodies.trickle(|client| client.send("a"));
    bodies.assert_each_holds_at_most(80, "a body of 120 KiB");

    let deaf = Crowd::gather(&server, 50, || sent(&request("GET /endless", &[], "")));
    deaf.assert_each_holds_at_most(16, "an unread file");

    let unanswered = Crowd::gather(&server, 200, || (sent(&request("GET /app", &[], "")), app.accept()));
    unanswered.assert_each_holds_at_most(12, "a silent app");

    for at_once in [true, false] {
        let mut client = H2Conn::client(server.connect(), &[]);
        let is_cut_off = (0..200).any(|_| {
            assert_eq!(server.get("/ok").status, 200);
            !client.open_and_reset(100, at_once)
        });
        assert!(is_cut_off);
    }

    heads.trickle(|client| client.send("\r\nConnection: close\r\n\r\n"));
    heads.trickle(|client| {
        assert_eq!(client.read_response().status, 200);
        // The server closes first, so that no client port is left in TIME_WAIT.
        client.expect_close();
    });
}
