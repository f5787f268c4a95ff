//! Requests go through the same pipeline as over TCP.

use super::*;
use crate::harness::{ANN, basic, noise, reply};

#[test]
fn files_are_served_whole_in_ranges_and_on_conditions() {
    let big = noise(3_000_000);
    let server = serving_files(setup().file("www/big", &big).file("www/empty", ""), "");
    let mut client = connect(&server);
    let whole = client.get("/big");
    assert!(whole.body == big && whole.header("content-length") == Some("3000000"));
    let part = client.ask("GET /big", &["Range: bytes=100000-299999"], "");
    assert!(part.status == 206 && part.body == big[100_000..300_000]);
    let unchanged = client.ask("GET /big", &[&format!("If-None-Match: {}", whole.header("etag").unwrap())], "");
    assert_eq!((unchanged.status, unchanged.body.len()), (304, 0));
    let head = client.ask("HEAD /big", &[], "");
    assert_eq!((head.header("content-length"), head.body.len()), (Some("3000000"), 0));
    assert_eq!((client.get("/empty").status, client.get("/missing").status), (200, 404));
    server.wait_access("\"GET /big HTTP/3.0\" 206 200000");
}

#[test]
fn responses_that_share_a_files_frames_get_their_own_ranges_and_versions() {
    const SIZE: usize = 1_500_000;
    let contents = noise(3 * SIZE);
    let [a, b, new_a] = [0, 1, 2].map(|n| &contents[n * SIZE..][..SIZE]);
    let server = serving_files(setup().file("www/a", a).file("www/b", b), "");
    // Frames are shared only of files whose last write is some time ago, and on connections that are past slow start.
    std::thread::sleep(std::time::Duration::from_millis(50));
    let config = CA.client().quic(|transport| _ = transport.stream_receive_window(300_000_u32.into()));
    let mut clients = [(); 2].map(|()| H3Conn::connect(&config, &server.address(), "localhost").unwrap());
    clients.iter_mut().for_each(|client| assert!(client.get("/b").body == b));
    let [holder, client] = &mut clients;
    // Each of these stops at its flow-control window, where the server holds a frame for it.
    let held =
        [0, 65_531, 200_000].map(|start| (start, holder.open("GET /a", &[&format!("Range: bytes={start}-")], true)));
    assert!(client.get("/a").body == a && client.get("/b").body == b);
    assert!(client.ask("GET /a", &["Range: bytes=131062-393185"], "").body == a[131_062..=393_185]);

    std::fs::rename(server.write("www/next", new_a), server.path("www/a")).unwrap();
    crate::harness::wait_until("the new version", || {
        let body = client.get("/a").body;
        assert!(body == a || body == new_a, "a response mixes two versions");
        body == new_a
    });
    held.into_iter().for_each(|(start, stream)| assert!(holder.read_response(stream).body == a[start..]));
}

#[test]
fn a_connection_carries_many_more_requests_than_it_may_have_open() {
    let server = serving_files(setup(), "");
    let mut client = connect(&server);
    for _ in 0..15 {
        let streams: Vec<_> = (0..80).map(|_| client.open("GET /", &[], true)).collect();
        streams.into_iter().for_each(|stream| assert_eq!(client.read_response(stream).text(), "index"));
    }
}

#[test]
fn guards_apply_and_the_app_learns_the_version() {
    let app = App::listen().saying("private");
    let route = "proxy = '$APP'\nbasic_auth = { file = 'users' }";
    let server = setup().var("APP", app.address()).file("users", ANN).start(&config("", route));
    let mut client = connect(&server);
    assert_eq!(client.get("/").status, 401);
    assert_eq!(client.ask("GET /", &[&basic("ann", "secret")], "").text(), "private");
    let request = app.last_request();
    assert_eq!((request.header("via"), request.header("x-forwarded-for")), (Some("3 turnpike"), Some("127.0.0.1")));
}

#[test]
fn a_connection_survives_a_new_address_and_keeps_the_one_that_it_proved() {
    let app = App::listen().answer(|request| reply(200, &[], request.header("x-forwarded-for").unwrap()));
    let server = proxying(&app, "workers = 4", "");
    let mut client = connect(&server);
    for host in 1..8 {
        assert_eq!(client.get("/").text(), "127.0.0.1");
        client.quic().rebind(&format!("127.0.0.{host}"));
    }
}

#[test]
fn a_key_update_does_not_disturb_a_connection() {
    let server = serving_files(setup(), "");
    let mut client = connect(&server);
    for _ in 0..3 {
        assert_eq!(client.get("/ok").status, 200);
        client.quic().connection.force_key_update();
    }
}

#[test]
fn metrics_count_connections_handshakes_and_requests() {
    let server = setup().start(&config("", "metrics = true"));
    let tls = CA.client().quic(|_| {});
    let connect = || H3Conn::connect(&tls, &server.address(), "localhost").unwrap();
    let mut first = connect();
    assert_eq!(first.get("/ok").status, 200);
    let mut second = connect();
    crate::harness::wait_until("the first connection to be idle", || {
        let metrics = second.get("/metrics");
        let value = |name: &str, label: &str| {
            let line = metrics.text().lines().find(|line| line.starts_with(name) && line.contains(label));
            line.map(|line| line.rsplit(' ').next().unwrap().to_owned())
        };
        let handshakes = ["full", "resumed"].map(|kind| value("turnpike_tls_handshakes_total", kind).unwrap());
        assert_eq!(handshakes, ["1", "1"]);
        ["idle", "active"].map(|state| value("turnpike_connections", state).unwrap()) == ["1", "1"]
    });
}
