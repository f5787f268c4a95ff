//! NTLM and Negotiate, which tie a login to the upstream connection.

use super::upstream;
use crate::harness::{App, Authority, Conn, Server, Setup, h2::H2Conn, reply};

/// Performs the two steps of a login on one connection, and then answers each request with the user's name.
fn serve_logins(mut conn: Conn<impl std::io::Read + std::io::Write>) {
    let (mut challenged, mut user) = (false, None);
    while conn.has_more() {
        let request = conn.read_request();
        match request.header("authorization").and_then(|value| value.split_once(' ')) {
            Some((_, "hello")) => (challenged, user) = (true, None),
            Some((_, name)) if challenged => user = Some(name.to_owned()),
            _ => {}
        }
        conn.send(match &user {
            Some(user) => reply(200, &[], user),
            None => reply(401, &["WWW-Authenticate: NTLM"], ""),
        });
    }
}

#[track_caller]
fn log_in(server: &Server, scheme: &str, user: &str) -> Conn {
    let mut client = server.connect();
    assert_eq!(client.ask("GET /", &[&format!("Authorization: {scheme} hello")], "").status, 401);
    assert_eq!(server.get("/").status, 401, "another client comes between the two steps");
    assert_eq!(client.ask("GET /", &[&format!("Authorization: {scheme} {user}")], "").text(), user);
    client
}

#[track_caller]
fn assert_logins_stay_apart(server: &Server) {
    let (mut alice, mut bob) = (log_in(server, "NTLM", "alice"), log_in(server, "negotiate", "bob"));
    for _ in 0..4 {
        assert_eq!(server.get("/").status, 401);
        assert_eq!((alice.get("/").text(), bob.ask("POST /", &[], "data").text()), ("alice", "bob"));
    }
    drop((alice, bob));
    assert!((0..4).all(|_| server.get("/").status == 401));
}

#[test]
fn a_login_stays_with_its_client_whatever_the_balancing_and_the_pool() {
    let apps = [(); 2].map(|()| App::listen().script(serve_logins));
    for keys in ["servers = '$0'", "servers = ['$0', '$1']", "servers = ['$0', '$1']\nkeepalive = false"] {
        assert_logins_stay_apart(&upstream(&[apps[0].address(), apps[1].address()], keys));
    }
}

#[test]
fn a_login_to_an_https_upstream_goes_over_http1_though_it_offers_http2() {
    let authority = Authority::new("ca");
    let mut config = authority.issue(&["127.0.0.1"]).server_config(None);
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    let app = App::listen().script(move |conn| {
        let Ok(conn) = conn.accept_tls(&config) else { return };
        if conn.stream().conn.alpn_protocol() != Some(b"h2") {
            return serve_logins(conn);
        }
        let mut conn = H2Conn::app(conn, &[]);
        while let Some(stream) = conn.try_accept() {
            conn.send_fields(stream, &[":status: 401"], true);
        }
    });
    let setup = Setup::new().file("ca.pem", authority.pem()).var("APP", app.address());
    assert_logins_stay_apart(&setup.start(&super::upstream_config("servers = 'https://$APP'\ntls.ca = 'ca.pem'")));
}

#[test]
fn the_streams_of_an_http2_client_share_its_login() {
    let app = App::listen().script(serve_logins);
    let server = Server::proxying(&app, "");
    let mut client = H2Conn::client(server.connect(), &[]);
    assert_eq!(client.ask("GET /", &["authorization: NTLM hello"], "").status, 401);
    assert_eq!(client.ask("GET /", &["authorization: NTLM alice"], "").text(), "alice");
    assert_eq!(H2Conn::client(server.connect(), &[]).get("/").status, 401);
    assert_eq!(client.get("/").text(), "alice");
}

#[test]
fn the_clients_of_a_trusted_proxy_share_no_login() {
    let app = App::listen().script(serve_logins);
    let server = Server::proxying(&app, "[server]\ntrusted_proxies = '127.0.0.1'");
    let (mut proxy, alice) = (server.connect(), "X-Forwarded-For: 192.0.2.1");
    proxy.ask("GET /", &[alice, "Authorization: NTLM hello"], "");
    proxy.ask("GET /", &[alice, "Authorization: NTLM alice"], "");
    assert_eq!(proxy.ask("GET /", &["X-Forwarded-For: 192.0.2.2"], "").status, 401);
    assert_eq!(proxy.ask("GET /", &[alice], "").text(), "alice");
}

#[test]
fn the_upstream_connection_closes_with_its_client_while_other_schemes_share_the_pool() {
    let app = App::listen();
    let server = upstream(&[app.address()], "servers = '$0'\nkeepalive.idle = '1h'");
    let (mut first, mut connection) = super::exchange(&server, &app, "GET /", &["Authorization: Bearer token"]);
    connection.send(reply(200, &[], ""));
    first.read_response();
    drop(first);

    let mut second = server.connect();
    second.send_request("GET /", &["Authorization: NTLM hello"], "");
    connection.read_request();
    connection.send(reply(200, &[], ""));
    second.read_response();
    drop(second);
    connection.expect_close();
}

#[test]
fn an_http2_connection_that_has_carried_a_login_is_not_used_again() {
    let app = App::listen();
    let server = upstream(&[app.address()], "servers = 'h2c://$0'\nkeepalive.idle = '1h'");
    let [_shared, mut own] = [&[][..], &["Authorization: Negotiate alice"]].map(|headers| {
        let mut client = server.connect();
        client.send_request("GET /", headers, "");
        let mut connection = H2Conn::app(app.accept(), &[]);
        let (stream, _) = connection.read_request();
        connection.reply(stream, "ok");
        assert_eq!(client.read_response().text(), "ok");
        connection
    });
    own.read_to_close();
}
