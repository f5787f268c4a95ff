//! Which addresses and sites have HTTP/3.

use std::net::UdpSocket;

use super::*;
use crate::harness::{free_address, h3::head_frame, wait_until};

#[test]
fn a_udp_port_that_is_taken_is_a_clear_error_at_a_start_a_reload_and_an_upgrade() {
    let setup = setup();
    let _taken = UdpSocket::bind(setup.address()).unwrap();
    let message = setup.fill("cannot listen on UDP $ADDR for HTTP/3: the UDP port is already in use");
    setup.configure(&config("", "respond = 200"));
    let start = setup.cli(&["run"]);
    assert!(start.code == Some(1) && start.stderr.contains(&message), "{start:?}");

    let server = setup.start(&config("http3 = false", "respond = 200"));
    server.configure(&config("", "respond = 200"));
    for command in ["reload", "upgrade"] {
        let outcome = server.cli(&[command]);
        assert!(outcome.code == Some(1) && outcome.stderr.contains(&message), "{outcome:?}");
    }
    assert_eq!(CA.client().connect(&server.address(), "localhost").get("/ok").header("alt-svc"), None);
}

#[test]
fn a_listener_on_all_addresses_answers_from_the_one_that_was_hit() {
    let server = setup().start(&config("", "respond = 200").replace("'$ADDR'", "$PORT"));
    for ip in ["127.0.0.1", "127.0.0.9"] {
        // quinn drops packets from any other address than the one that it has sent to.
        assert_eq!(CA.client().connect_h3(&format!("{ip}:{}", server.port()), "localhost").get("/ok").status, 200);
    }
}

#[test]
fn a_listener_with_the_proxy_protocol_has_no_udp_port() {
    let config = config("trusted_proxies = '127.0.0.1'", "respond = 200");
    let listeners = "['$ADDR', { address = '$BALANCED', proxy_protocol = true }]";
    let server = setup().var("BALANCED", free_address()).start(&config.replace("'$ADDR'", listeners));
    assert!(UdpSocket::bind(server.address()).is_err() && UdpSocket::bind(server.fill("$BALANCED")).is_ok());
}

#[test]
fn check_reports_a_udp_stream_on_the_same_port_and_a_setting_without_effect() {
    let setup = setup();
    setup.configure(&config("", "respond = 200\n[[stream]]\nlisten = '$ADDR'\nudp = true\nproxy = '127.0.0.1:53'"));
    let clash = setup.cli(&["check"]);
    assert!(clash.code == Some(1) && clash.stderr.contains("cannot serve both HTTP/3 and a stream"), "{clash:?}");
    setup.configure("[server]\nhttp3 = true\n[[site.route]]\nrespond = 200");
    let unused = setup.cli(&["check"]);
    assert!(unused.code == Some(0) && unused.stderr.contains("no listener can serve HTTP/3"), "{unused:?}");
}

#[test]
fn a_udp_port_moves_between_http3_and_a_stream_only_by_way_of_a_config_with_neither() {
    let neither = config("http3 = false", "respond = 200");
    let stream = format!("{neither}[[stream]]\nlisten = '$ADDR'\nudp = true\nproxy = '127.0.0.1:1'");
    let http3 = config("", "respond = 200");
    let server = setup().start(&http3);
    for next in [&stream, &http3] {
        server.configure(next);
        let refusal = server.cli(&["reload"]);
        assert!(refusal.code == Some(1) && refusal.stderr.contains("in use"), "{refusal:?}");
        server.reload(&neither);
        wait_until("the UDP port to be free", || UdpSocket::bind(server.address()).is_ok());
        server.reload(next);
    }
    assert_eq!(connect(&server).get("/ok").status, 200);
}

#[test]
fn the_hosts_of_streams_on_the_same_port_stay_on_tcp() {
    let streams = "[[stream]]\nlisten = '$ADDR'\nhosts = 'passed.test'\nproxy = '$APP'
        [[stream]]\nlisten = '$ADDR'\nhosts = 'ended.test'\nproxy = '$APP'\ntls = { cert = 'site.crt', key = 'site.key' }";
    let (app, names) = (App::listen(), ["localhost", "passed.test", "ended.test"]);
    let setup = Setup::new().identity("site", &CA.issue(&names)).var("APP", app.address());
    let server = setup.start(&(config("", "respond = 200") + streams));
    let is_served = |name| H3Conn::connect(&CA.client().quic(|_| {}), &server.address(), name).is_ok();
    assert_eq!(names.map(is_served), [true, false, false]);

    let mut client = connect(&server);
    let stream = client.open_raw(quinn_proto::Dir::Bi, []);
    client.send(stream, head_frame(&[":method: GET", ":scheme: https", ":path: /", ":authority: passed.test"]), true);
    assert_eq!(client.read_response(stream).status, 421);
    assert!(app.try_accept().is_none());

    let mut over_tcp = CA.client().connect(&server.address(), "ended.test");
    over_tcp.send("ping");
    app.accept().expect("ping");
}
