//! Which addresses and sites have HTTP/3.

use std::net::UdpSocket;

use super::*;
use crate::harness::{TlsClient, free_address, wait_for};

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
fn automatic_certificates_serve_names_and_addresses() {
    let site = format!("[[site]]\nhosts = ['localhost', '127.0.0.1']\nlisten_tls = '$ADDR'\ntls = 'auto'\n{OK}");
    let server = Setup::new().start(&format!("[server]\nhttp3 = true\nstate_dir = '$DIR/state'\n{site}"));
    let config = TlsClient::trusting(&server.local_root()).quic(|_| {});
    for name in ["localhost", "127.0.0.1"] {
        let mut client = wait_for("the certificate", || H3Conn::connect(&config, &server.address(), name).ok());
        assert_eq!(client.get("/ok").status, 200);
    }
}

#[test]
fn the_name_chooses_the_certificate_and_a_site_with_client_certificates_stays_on_tcp() {
    let site = |name: &str, more: &str| {
        format!(
            "[[site]]\nhosts = '{name}'\nlisten_tls = '$ADDR'\ntls = {{ cert = '{name}.crt', key = '{name}.key'{more} }}
            [[site.route]]\nrespond = {{ status = 200, body = '{name}' }}\n"
        )
    };
    let names = ["localhost", "b.test", "127.0.0.1", "private.test"];
    let setup = names.iter().fold(Setup::new(), |setup, name| setup.identity(name, &CA.issue(&[name])));
    let sites = names.map(|name| site(name, if name == "private.test" { ", client_ca = 'ca.pem'" } else { "" }));
    let server = setup.file("ca.pem", CA.pem()).start(&format!("[server]\nhttp3 = true\n{}", sites.concat()));

    let member = CA.client_as(&CA.issue(&["member"]));
    let connect = |name| H3Conn::connect(&member.quic(|_| {}), &server.address(), name);
    assert_eq!(names.map(|name| connect(name).is_ok()), [true, true, true, false]);
    assert!(connect("unknown.test").is_err());

    let mut client = connect("localhost").unwrap();
    let stream = client.open_raw(quinn_proto::Dir::Bi, []);
    let head = [":method: GET", ":scheme: https", ":path: /", ":authority: private.test"];
    client.send(stream, crate::harness::h3::head_frame(&head), true);
    assert_eq!(client.read_response(stream).status, 421);
    let over_tcp = member.connect(&server.address(), "private.test").ask("GET /", &["Host: private.test"], "");
    assert_eq!((over_tcp.status, over_tcp.header("alt-svc")), (200, None));
}
