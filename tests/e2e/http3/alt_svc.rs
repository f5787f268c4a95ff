//! How browsers learn that HTTP/3 is on, and that it is off again.

use std::net::UdpSocket;

use super::*;
use crate::harness::{free_address, reply, wait_until};

fn alt_svc(server: &Server, host: &str) -> Option<String> {
    let response = CA.client().connect(&server.address(), "localhost").ask("GET /", &[&format!("Host: {host}")], "");
    response.header("alt-svc").map(String::from)
}

#[test]
fn the_header_names_the_port_that_the_client_used_in_place_of_the_apps() {
    let app = App::listen().answer(|_| reply(200, &["Alt-Svc: h3=\":9\""], ""));
    let server = proxying(&app, "", "");
    assert_eq!(alt_svc(&server, "localhost:8443").unwrap(), "h3=\":8443\"; ma=86400");
    assert_eq!(alt_svc(&server, "localhost").unwrap(), "h3=\":443\"; ma=86400");
    assert_eq!(connect(&server).get("/").header("alt-svc"), Some("h3=\":443\"; ma=86400"));
}

#[test]
fn a_header_rule_overrides_it_and_plain_http_has_none() {
    let site = SITE.replace("listen_tls", "listen = '$PLAIN'\nhttps_redirect = false\nlisten_tls");
    let route = "[[site.route]]\nrespond = 200\nresponse_headers = { Alt-Svc = false }";
    let server = setup().var("PLAIN", free_address()).start(&format!("[server]\nhttp3 = true\n{site}{OK}{route}"));
    assert_eq!(alt_svc(&server, "localhost"), None);
    assert_eq!(crate::harness::Conn::open(&server.fill("$PLAIN")).get("/ok").header("alt-svc"), None);
}

#[test]
fn turning_http3_off_clears_the_announcement_and_frees_the_port() {
    let config = |http3: bool| config(&format!("http3 = {http3}"), "respond = 200");
    let server = setup().start(&config(false));
    assert_eq!(alt_svc(&server, "localhost"), None);
    for _ in 0..2 {
        server.reload(&config(true));
        let mut client = connect(&server);
        assert_eq!(client.get("/ok").status, 200);
        server.reload(&config(false));
        assert_eq!(alt_svc(&server, "localhost").unwrap(), "clear");
        assert!(client.goaway(true).is_some());
    }
    wait_until("the UDP port to be free", || UdpSocket::bind(server.address()).is_ok());
}

#[test]
fn a_client_is_refused_at_once_while_the_last_worker_with_http3_drains() {
    let app = App::listen();
    let server = proxying(&app, "", "");
    let mut client = connect(&server);
    let stream = client.open("GET /", &[], true);
    let mut upstream = app.accept();
    server.reload(&config("http3 = false", "respond = 200"));
    let refusal = H3Conn::connect(&CA.client().quic(|_| {}), &server.address(), "localhost").err().unwrap();
    assert!(refusal.to_string().contains("refused"), "{refusal}");
    upstream.send(reply(200, &[], "late"));
    assert_eq!(client.read_response(stream).text(), "late");
}
