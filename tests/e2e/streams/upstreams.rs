//! Streams on the same upstreams as HTTP: balancing, health, and the PROXY protocol.

use super::*;
use crate::harness::*;

/// An app that sends its name, and then holds the connection.
fn named(name: &'static str) -> App {
    App::listen().script(move |mut conn| {
        conn.send(name);
        conn.has_more();
    })
}

fn start(apps: &[&App], upstream: &str) -> Server {
    let setup = apps.iter().zip(["A", "B"]).fold(Setup::new(), |setup, (app, name)| setup.var(name, app.address()));
    setup.var("DEAD", free_address()).var("APP", "u").start(&format!("{STREAM}[upstream.u]\n{upstream}"))
}

fn greeting(mut client: Conn) -> String {
    String::from_utf8(client.read_bytes(1)).unwrap()
}

fn greetings(server: &Server, count: usize) -> String {
    (0..count).map(|_| greeting(server.connect())).collect()
}

#[test]
fn weights_share_connections_and_a_dead_server_costs_none() {
    let (a, b) = (named("a"), named("b"));
    let server = start(&[&a, &b], "servers = [{ address = '$A', weight = 2 }, '$B']");
    assert_eq!(greetings(&server, 6), "abaaba");
    server.reload(&format!("{STREAM}[upstream.u]\nservers = ['$DEAD', {{ address = '$B', backup = true }}]"));
    assert_eq!(greetings(&server, 5), "bbbbb");
    server.wait_error("has reached max_fails");
}

#[test]
fn with_no_server_left_the_client_is_closed_and_the_log_says_why() {
    let server = start(&[], "servers = '$DEAD'");
    server.connect().expect_close();
    assert!(server.wait_access(" no_upstream").contains(" 502 "));
    assert!(server.wait_error("cannot connect").contains(&server.fill("for stream=$ADDR client=127.0.0.1")));
}

#[test]
fn least_busy_counts_open_streams_and_a_hash_keeps_a_client_on_its_server() {
    let (a, b) = (named("a"), named("b"));
    let server = start(&[&a, &b], "servers = ['$A', '$B']\nbalance = 'least-busy'");
    let mut held = server.connect();
    held.expect("a");
    for ended in 1..=3 {
        assert_eq!(greetings(&server, 1), "b");
        wait_until("the stream to end", || server.access_log().lines().count() == ended);
    }
    server.reload(&format!("{STREAM}[upstream.u]\nservers = ['$A', '$B']\nbalance = 'hash'"));
    let round = || (2..30).map(|ip| greeting(Conn::open_from(&format!("127.0.0.{ip}"), &server.address())));
    let first: String = round().collect();
    assert!(first.contains('a') && first.contains('b') && round().collect::<String>() == first, "{first}");
}

#[test]
fn a_host_name_is_looked_up() {
    let app = named("a");
    let server = start(&[], &format!("servers = '{}'", app.address().replace("127.0.0.1", "localhost")));
    assert_eq!(greetings(&server, 2), "aa");
}

#[test]
fn a_check_by_connecting_takes_a_server_out_and_brings_it_back() {
    let b = named("b");
    let server = start(&[&b], "servers = ['$DEAD', '$A']\nhealth = { connect = true, every = '50ms' }");
    server.wait_error("fails its health check");
    assert_eq!(greetings(&server, 4), "bbbb");
    assert!(!server.error_log().contains("for stream="));
    let _back = App::listen_on(&server.fill("$DEAD")).script(|mut conn| drop(conn.try_send("a")));
    server.wait_error("passes its health check again");
    assert!(greetings(&server, 4).contains('a'));
}

#[test]
fn the_backend_gets_the_clients_address_in_either_version_of_the_proxy_header() {
    let app = App::listen();
    let server = start(&[&app], "servers = '$A'\nproxy_protocol = 1");
    let connect = || {
        let client = Conn::open_from("127.0.0.9", &server.address());
        (client.stream().local_addr().unwrap().as_socket().unwrap().port(), client, app.accept())
    };
    let (port, mut client, mut backend) = connect();
    backend.expect(format!("PROXY TCP4 127.0.0.9 127.0.0.1 {port} {}\r\n", server.port()));
    ping(&mut client, &mut backend);

    server.reload(&format!("{STREAM}[upstream.u]\nservers = '$A'\nproxy_protocol = 2"));
    let (port, mut client, mut backend) = connect();
    backend.expect(b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\x7f\0\0\x09\x7f\0\0\x01");
    backend.expect([port.to_be_bytes(), server.port().to_be_bytes()].concat());
    ping(&mut client, &mut backend);
}

#[test]
fn a_received_proxy_header_names_the_client_for_guards_and_is_passed_on() {
    let app = App::listen();
    let server = Setup::new().var("APP", app.address()).start(
        "[[stream]]\nlisten = { address = '$ADDR', proxy_protocol = true }\nproxy = 'u'\ndeny = '192.0.2.66'
        [upstream.u]\nservers = '$APP'\nproxy_protocol = 1",
    );
    for refused in ["PROXY TCP4 192.0.2.66 198.51.100.1 1000 25\r\n", "EHLO no header\r\n"] {
        let mut client = server.connect();
        client.send(refused);
        client.expect_close();
    }
    assert!(server.wait_access(" denied").starts_with("192.0.2.66 "));
    let (mut client, header) = (server.connect(), "PROXY TCP6 2001:db8::7 2001:db8::1 1000 25\r\n");
    client.send(header);
    let mut backend = app.accept();
    backend.expect(header);
    ping(&mut client, &mut backend);
}

#[test]
fn a_health_check_says_that_its_connection_is_our_own() {
    let app = App::listen();
    let _server = start(&[&app], "servers = '$A'\nproxy_protocol = 1\nhealth = { connect = true }");
    assert_eq!(app.accept().read_to_close(), b"PROXY UNKNOWN\r\n");
}

#[test]
fn an_http_route_never_sends_two_clients_over_a_connection_with_a_proxy_header() {
    let app = App::listen().script(|mut conn| {
        let header = conn.read_line();
        while conn.has_more() {
            conn.read_request();
            conn.send(reply(200, &[], &header));
        }
    });
    let server = Setup::new().var("APP", app.address()).start(
        "[[site.route]]\nproxy = 'u'\n[upstream.u]\nservers = '$APP'\nproxy_protocol = 1\nkeepalive.idle = '1m'",
    );
    let mut clients = ["127.0.0.8", "127.0.0.9"].map(|ip| (ip, Conn::open_from(ip, &server.address())));
    for _ in 0..3 {
        for (ip, client) in &mut clients {
            let port = client.stream().local_addr().unwrap().as_socket().unwrap().port();
            assert_eq!(client.get("/").text().trim(), format!("PROXY TCP4 {ip} 127.0.0.1 {port} {}", server.port()));
        }
    }
    assert_eq!(app.connections(), 2);
}
