//! TLS that ends at a stream, and TLS from a stream to its backend.

use std::thread;

use super::*;
use crate::harness::*;

const TLS: &str = "tls = { cert = 'site.crt', key = 'site.key' }\n";

fn setup(app: &App) -> Setup {
    Setup::new()
        .identity("site", &CA.issue(&["localhost", "db.test"]))
        .file("ca.pem", CA.pem())
        .var("APP", app.address())
}

#[test]
fn tls_ends_here_with_half_closes_and_a_reload_lets_the_session_finish() {
    let app = App::listen();
    let server = setup(&app).start(&format!("{STREAM}{TLS}"));
    let mut client = CA.client().offering(&["imap"]).connect(&server.address(), "localhost");
    let mut backend = app.accept();
    backend.send("* OK\r\n");
    client.expect("* OK\r\n");
    assert_eq!(client.stream().conn.alpn_protocol(), None);

    let old = server.workers();
    server.reload(&format!("{STREAM}{TLS}"));
    ping(&mut client, &mut backend);
    client.notify_close();
    assert_eq!(read_all(&mut backend), (Vec::new(), false));
    let (bytes, mut received) = (noise(3 << 20), Vec::new());
    thread::scope(|scope| {
        scope.spawn(|| { backend }.send(&bytes));
        client.read_to_end(&mut received).expect("no close_notify came");
    });
    assert!(received == bytes);
    wait_gone(&old);
}

#[test]
fn a_stream_ends_tls_for_its_name_on_the_port_of_a_site_with_its_own_alpn() {
    let app = App::listen();
    let site = format!("[[site]]\nlisten_tls = '$ADDR'\n{TLS}[[site.route]]\nrespond = 204\n");
    let server = setup(&app).start(&format!("{site}{STREAM}hosts = 'db.test'\nalpn = 'postgresql'\n{TLS}"));
    let mut client = CA.client().offering(&["h2", "postgresql"]).connect(&server.address(), "db.test");
    assert_eq!(client.stream().conn.alpn_protocol(), Some(&b"postgresql"[..]));
    ping(&mut client, &mut app.accept());
    assert_eq!(CA.client().connect(&server.address(), "localhost").get("/").status, 204);
}

#[test]
fn client_ca_keeps_a_client_without_a_certificate_from_the_backend() {
    let app = App::listen();
    let tls = "tls = { cert = 'site.crt', key = 'site.key', client_ca = 'ca.pem' }";
    let server = setup(&app).start(&format!("{STREAM}{tls}\n[log]\nformat = '{{status}} {{client_subject}}'"));
    let mut stranger = CA.client().connect(&server.address(), "localhost");
    assert!(!stranger.has_more());
    server.wait_access("400 -");
    assert!(app.try_accept().is_none());
    let mut client = CA.client_as(&CA.issue(&["ann"])).connect(&server.address(), "localhost");
    ping(&mut client, &mut app.accept());
    drop(client);
    server.wait_access("200 CN=ann");
}

#[test]
fn tls_goes_on_to_a_backend_whose_certificate_is_verified() {
    let app = App::listen();
    let upstream = "[upstream.u]\nservers = '$APP'\nproxy_protocol = 1\ntls = { ca = 'ca.pem', name = 'db.test' }";
    let server = setup(&app).start(&format!("[[stream]]\nlisten = '$ADDR'\nproxy = 'u'\n{upstream}"));
    let accept = |name| {
        let socket = app.accept().into_stream();
        // A buffered read could take a part of the handshake with the header.
        #[expect(clippy::unbuffered_bytes)]
        let header: Vec<_> = (&socket).bytes().map(Result::unwrap).take_while(|&byte| byte != b'\n').collect();
        assert!(header.starts_with(b"PROXY TCP4 "));
        let mut config = CA.issue(&[name]).server_config(None);
        config.alpn_protocols = vec!["redis".into()];
        Conn::over(socket).accept_tls(&config)
    };
    let mut client = server.connect();
    ping(&mut client, &mut accept("db.test").unwrap());
    let mut client = server.connect();
    assert!(accept("other.test").is_err());
    client.expect_close();
    server.wait_access(" no_upstream");
}

#[test]
fn a_stream_gets_an_automatic_certificate() {
    let (app, setup) = (App::listen(), Setup::new());
    let server = setup
        .var("APP", app.address())
        .start(&format!("{STREAM}hosts = 'db.test'\ntls = 'auto'\n[server]\nstate_dir = 'state'"));
    let mut client = TlsClient::trusting(&server.local_root()).connect(&server.address(), "db.test");
    ping(&mut client, &mut app.accept());
}

#[test]
fn a_client_that_poses_as_an_authority_gets_past_no_guard() {
    let app = App::listen();
    let server = setup(&app).start(&format!("{STREAM}{TLS}allow = []"));
    let posing = CA.client().offering(&["acme-tls/1"]).secure(server.connect(), "localhost");
    assert!(!posing.is_ok_and(|mut client| client.has_more()));
    assert!(app.try_accept().is_none());
}
