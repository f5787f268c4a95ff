//! Upstreams over `https://`.

use std::thread;

use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use socket2::Socket;

use super::CA;
use crate::harness::{App, Authority, Conn, Identity, Server, Setup, noise, reply, wait_until};

type AppConn = Conn<StreamOwned<ServerConnection, Socket>>;

/// Starts a server with one route to `servers`, in which `$APP` is the app's port. `ca.pem` holds [`CA`], and the
/// system's trust store holds another authority.
fn proxy(setup: Setup, app: &App, servers: &str, more: &str) -> Server {
    let setup = setup.file("ca.pem", CA.pem()).file("system.pem", Authority::new("system").pem());
    let setup = setup.env("SSL_CERT_FILE", "system.pem").var("APP", app.address().split_once(':').unwrap().1);
    setup.start(&format!("[[site.route]]\nproxy = 'app'\n[upstream.app]\nservers = '{servers}'\n{more}"))
}

fn trusting(app: &App) -> (Server, ServerConfig) {
    let server = proxy(Setup::new(), app, "https://127.0.0.1:$APP", "tls.ca = 'ca.pem'\nkeepalive.idle = '1m'");
    (server, CA.issue(&["127.0.0.1"]).server_config(None))
}

/// Starts an app that responds with the SNI and the number of client certificates that it received.
fn app(config: ServerConfig) -> App {
    App::listen().script(move |conn| {
        let Ok(mut conn) = conn.accept_tls(&config) else { return };
        while conn.has_more() {
            conn.read_request();
            let tls = &conn.stream().conn;
            let shown = tls.peer_certificates().map_or(0, <[_]>::len);
            conn.send(reply(200, &[], format!("{} {shown}", tls.server_name().unwrap_or("-"))));
        }
    })
}

/// Sends a request from `client`, answers it on the app's next connection, and returns that connection.
fn first_exchange(client: &mut Conn, app: &App, config: &ServerConfig) -> AppConn {
    client.send_request("POST /", &[], "data");
    let mut upstream = app.accept().accept_tls(config).unwrap();
    finish_exchange(client, &mut upstream);
    upstream
}

fn finish_exchange(client: &mut Conn, upstream: &mut AppConn) {
    assert_eq!(upstream.read_request().text(), "data");
    upstream.send(reply(200, &[], "ok"));
    assert_eq!(client.read_response().text(), "ok");
}

#[test]
fn the_certificate_is_checked_against_the_name_the_address_or_tls_name() {
    let app = app(CA.issue(&["localhost", "127.0.0.1", "app.test"]).server_config(None));
    for (servers, more, seen) in [
        ("https://localhost:$APP", "", "localhost 0"),
        ("https://127.0.0.1:$APP", "", "- 0"),
        ("https://127.0.0.1:$APP", "tls.name = 'app.test'", "app.test 0"),
    ] {
        let server = proxy(Setup::new(), &app, servers, &format!("tls.ca = 'ca.pem'\n{more}"));
        assert_eq!(server.get("/").text(), seen);
    }
}

#[test]
fn without_tls_ca_the_system_decides() {
    let app = app(CA.issue(&["127.0.0.1"]).server_config(None));
    let server = proxy(Setup::new(), &app, "https://127.0.0.1:$APP", "");
    assert_eq!(server.get("/").status, 502);
    server.write("system.pem", CA.pem());
    server.cli(&["reload"]);
    wait_until("the new roots to count", || server.get("/").status == 200);
}

#[test]
fn a_wrong_certificate_gives_502_and_a_line_that_names_the_setting_unless_verify_is_off() {
    let expired = CA.issue_with(&["127.0.0.1"], |params| params.not_after = date_time_ymd(2001, 1, 1));
    for (identity, words) in [
        (Authority::new("stranger").issue(&["127.0.0.1"]), "tls.ca"),
        (CA.issue(&["other.test"]), "tls.name"),
        (expired, "has expired"),
        (self_signed("127.0.0.1"), "self-signed"),
    ] {
        let app = app(identity.server_config(None));
        let server = proxy(Setup::new(), &app, "https://127.0.0.1:$APP", "tls.ca = 'ca.pem'");
        assert_eq!(server.get("/").status, 502);
        server.wait_error(words);
        assert_eq!(proxy(Setup::new(), &app, "https://127.0.0.1:$APP", "tls.verify = false").get("/").status, 200);
    }
}

/// Creates a self-signed certificate, as `openssl req -x509` does.
fn self_signed(host: &str) -> Identity {
    let (mut params, key) = (CertificateParams::new([host.into()]).unwrap(), KeyPair::generate().unwrap());
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    Identity { cert: params.self_signed(&key).unwrap().pem(), key: key.serialize_pem() }
}

#[test]
fn a_self_signed_certificate_may_be_its_own_ca_for_its_own_name() {
    let identity = self_signed("app.test");
    let app = app(identity.server_config(None));
    for (name, status) in [("app.test", 200), ("other.test", 502)] {
        let tls = format!("tls = {{ ca = 'app.crt', name = '{name}' }}");
        let server = proxy(Setup::new().identity("app", &identity), &app, "https://127.0.0.1:$APP", &tls);
        assert_eq!(server.get("/").status, status);
    }
}

#[test]
fn a_client_certificate_is_shown_to_an_app_that_demands_one() {
    let proxies = Authority::new("proxies");
    let app = app(CA.issue(&["127.0.0.1"]).server_config(Some(&proxies)));
    let start = |tls| proxy(Setup::new().identity("me", &proxies.issue(&["me"])), &app, "https://127.0.0.1:$APP", tls);
    assert_eq!(start("tls = { ca = 'ca.pem', cert = 'me.crt', key = 'me.key' }").get("/").text(), "- 1");
    assert_eq!(start("tls.ca = 'ca.pem'").get("/").status, 502);
}

#[test]
fn an_app_that_speaks_no_tls_or_nothing_is_named_in_the_log() {
    let app = App::listen();
    let server = proxy(Setup::new(), &app, "https://127.0.0.1:$APP", "[defaults]\ntimeouts.connect = '2s'");
    let mut client = server.connect();
    client.send_request("GET /", &[], "");
    let mut upstream = app.accept();
    upstream.send(reply(400, &[], ""));
    assert_eq!(client.read_response().status, 502);
    server.wait_error("does not speak TLS");
    assert_eq!(server.get("/").status, 504);
}

#[test]
fn a_pooled_connection_outlasts_a_handshake_message_but_not_a_close_notify_or_stray_data() {
    let app = App::listen();
    let (server, config) = trusting(&app);
    let mut client = server.connect();
    let mut upstream = first_exchange(&mut client, &app, &config);
    for _ in 0..3 {
        // Like a late ticket, a key update makes the socket readable and carries no data.
        upstream.stream_mut().conn.refresh_traffic_keys().unwrap();
        upstream.send("");
        client.send_request("POST /", &[], "data");
        finish_exchange(&mut client, &mut upstream);
    }
    upstream.notify_close();
    let mut upstream = first_exchange(&mut client, &app, &config);
    upstream.send(reply(200, &[], "stray"));
    first_exchange(&mut client, &app, &config);
}

#[test]
fn a_later_connection_resumes_the_session() {
    let app = App::listen();
    let (server, config) = trusting(&app);
    let mut client = server.connect();
    first_exchange(&mut client, &app, &config).notify_close();
    let upstream = first_exchange(&mut client, &app, &config);
    assert_eq!(upstream.stream().conn.handshake_kind(), Some(rustls::HandshakeKind::Resumed));
}

#[test]
fn a_body_that_ends_with_the_connection_is_whole_only_after_a_close_notify() {
    let app = App::listen();
    let (server, config) = trusting(&app);
    for notifies in [true, false] {
        let mut client = server.connect();
        client.send_request("GET /", &["Connection: close"], "");
        let mut upstream = app.accept().accept_tls(&config).unwrap();
        upstream.read_request();
        upstream.send("HTTP/1.1 200 OK\r\n\r\nsome");
        assert!(client.read_head().is_chunked());
        if notifies {
            upstream.notify_close();
        }
        drop(upstream);
        assert_eq!(client.read_to_close().ends_with(b"some\r\n0\r\n\r\n"), notifies);
    }
    server.wait_error("without a TLS close_notify");
}

#[test]
fn large_bodies_pass_both_ways_spooled_or_streamed() {
    let (app, bytes) = (App::listen(), noise(8 << 20));
    let config = CA.issue(&["127.0.0.1"]).server_config(None);
    for buffer in [true, false] {
        let more = format!("tls.ca = 'ca.pem'\n[defaults]\nbuffer_request = {buffer}");
        let server = proxy(Setup::new(), &app, "https://127.0.0.1:$APP", &more);
        thread::scope(|scope| {
            scope.spawn(|| assert!(server.ask("PUT /", &[], &bytes).body == bytes));
            let mut upstream = app.accept().accept_tls(&config)?;
            let request = upstream.read_request();
            upstream.try_send(reply(200, &[], request.body)).map(|()| upstream)
        })
        .unwrap();
    }
}
