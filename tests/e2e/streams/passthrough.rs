//! Streams that the server name selects, on the port of HTTPS sites.

use std::{thread, time::Duration};

use super::*;
use crate::harness::{h3::H3Conn, *};

const SHARED: &str = "
    [[site]]
    hosts = '*.a.test'
    listen_tls = '$ADDR'
    tls = { cert = 'site.crt', key = 'site.key' }
    [[site.route]]
    respond = { body = 'site' }
    [[stream]]
    listen = '$ADDR'
    hosts = ['mail.a.test', '*.b.test']
    proxy = '$APP'
";

fn shared(app: &App, more: &str) -> Server {
    Setup::new().identity("site", &CA.issue(&["*.a.test"])).var("APP", app.address()).start(&format!("{SHARED}{more}"))
}

fn hello(name: &str, protocols: &[&str]) -> Vec<u8> {
    let mut bytes = Vec::new();
    CA.client().offering(protocols).begin(name).write_tls(&mut bytes).unwrap();
    bytes
}

/// Spreads a ClientHello over records of this size.
fn in_records(hello: &[u8], size: usize) -> Vec<Vec<u8>> {
    hello[5..].chunks(size).map(|part| [&hello[..3], &(part.len() as u16).to_be_bytes(), part].concat()).collect()
}

#[test]
fn one_port_serves_sites_and_passes_other_names_through_also_across_a_reload() {
    let app = App::listen();
    let server = shared(&app, "");
    let identity = CA.issue(&["mail.a.test", "x.b.test"]);
    for name in ["mail.a.test", "X.b.test"] {
        let (mut client, mut backend) = thread::scope(|scope| {
            let backend = scope.spawn(|| app.accept().accept_tls(&identity.server_config(None)).unwrap());
            (CA.client().connect(&server.address(), name), backend.join().unwrap())
        });
        assert_eq!(client.stream().conn.peer_certificates(), Some(&identity.chain()[..]));
        let old = server.workers();
        server.reload(SHARED);
        wait_gone(&old);
        ping(&mut client, &mut backend);
    }
    assert!(server.wait_access("x.b.test").contains(r#""TCP mail.a.test" 200 "#));
    assert_eq!(
        CA.client().connect(&server.address(), "www.a.test").ask("GET /", &["Host: www.a.test"], "").text(),
        "site"
    );
    assert!(CA.client().secure(server.connect(), "unknown.test").is_err());
    assert_eq!(server.get("/").status, 400);
}

#[test]
fn a_request_for_a_passthrough_name_on_a_sites_connection_gets_421() {
    let app = App::listen();
    let server = shared(&app, "");
    let mut browser = CA.client().connect(&server.address(), "www.a.test");
    assert_eq!(browser.ask("GET /", &["Host: mail.a.test"], "").status, 421);
    assert!(app.try_accept().is_none());
}

#[test]
fn http3_on_the_same_port_serves_the_sites_and_not_the_passthrough() {
    let app = App::listen();
    let server = shared(&app, "[server]\nhttp3 = true");
    let connect = |name| H3Conn::connect(&CA.client().quic(|_| {}), &server.address(), name);
    assert!(connect("mail.a.test").is_err());
    let mut browser = connect("www.a.test").unwrap();
    for (host, status) in [("www.a.test", 200), ("mail.a.test", 421)] {
        let stream = browser.open_raw(quinn_proto::Dir::Bi, []);
        let head = [":method: GET", ":scheme: https", ":path: /", &format!(":authority: {host}")];
        browser.send(stream, h3::head_frame(&head), true);
        assert_eq!(browser.read_response(stream).status, status);
    }
    let (mut client, hello) = (server.connect(), hello("mail.a.test", &[]));
    client.send(&hello);
    app.accept().expect(hello);
}

#[test]
fn the_backend_gets_the_hello_as_it_was_sent_in_any_records_and_segments() {
    let app = App::listen();
    let server = shared(&app, "");
    let padding: Vec<_> = (0..30).map(|number| format!("{number:0200}")).collect();
    let long = hello("mail.a.test", &padding.iter().map(String::as_str).collect::<Vec<_>>());
    let challenge = hello("mail.a.test", &["acme-tls/1"]);
    for segments in [in_records(&long, 700), vec![in_records(&challenge, 1).concat()], vec![challenge.clone()]] {
        let mut client = server.connect();
        for segment in segments.iter().flat_map(|record| [&record[..3], &record[3..]]) {
            client.send(segment);
            thread::sleep(Duration::from_millis(2));
        }
        let mut backend = app.accept();
        backend.expect(segments.concat());
        ping(&mut client, &mut backend);
    }
}

#[test]
fn a_stream_without_hosts_takes_the_names_that_nothing_else_has() {
    let (app, other) = (App::listen(), App::listen());
    let server = shared(&app, &format!("[[stream]]\nlisten = '$ADDR'\nproxy = '{}'", other.address()));
    for name in ["unknown.test", "127.0.0.1"] {
        let (mut client, hello) = (server.connect(), hello(name, &[]));
        client.send(&hello);
        other.accept().expect(hello);
    }
}

#[test]
fn a_hello_that_is_too_long_or_not_tls_is_closed_without_a_wait() {
    let app = App::listen();
    let server = relaying(&app, "hosts = 'mail.a.test'\n[server]\nheader_timeout = '1h'");
    let endless = [22, 3, 1, 0x40, 0, 1, 0, 0xff, 0xff];
    for start in
        [&endless[..], b"SSH-2.0-x\r\n", b"GET / HTTP/1.1\r\n", b"\0", &[22, 3, 1, 0, 0], &hello("other.test", &[])]
    {
        let mut client = server.connect();
        client.send(start);
        assert!(matches!(client.read_to_close()[..], [] | [21, ..]));
    }
    server.wait_error("its ClientHello is longer than 16 KiB");
    assert!(app.try_accept().is_none());
}

#[test]
fn a_hello_that_trickles_is_closed_at_the_header_timeout() {
    let app = App::listen();
    let server = shared(&app, "[server]\nheader_timeout = '300ms'");
    let (mut client, hello) = (server.connect(), hello("mail.a.test", &[]));
    let is_closed = |byte: &u8| {
        thread::sleep(Duration::from_millis(50));
        client.try_send([*byte]).is_err()
    };
    assert!(hello[..hello.len() - 1].iter().any(is_closed));
    server.connect().expect_close();
    assert!(app.try_accept().is_none());
}

#[test]
fn an_idle_stream_takes_at_most_512_bytes_and_no_pipe() {
    assert_idle_cost("hosts = '*.b.test'", &hello("mail.b.test", &[]));
}
