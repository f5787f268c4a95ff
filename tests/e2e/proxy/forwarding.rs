//! Who the client is: forwarding headers, `trusted_proxies`, the PROXY protocol and request ids.

use std::collections::HashSet;

use crate::harness::{App, Conn, Message, Server, Setup, assert_header_timeout, request};

const CLAIMS: [&str; 7] = [
    "X-Forwarded-For: 203.0.113.7",
    "x-forwarded-proto: https",
    "X-Forwarded-Host: public.test",
    "X-Real-IP: 203.0.113.8",
    "X-Request-Id: given-id",
    "Forwarded: for=203.0.113.7",
    "Proxy: http://other.test",
];
const TRUSTING: &str = "[server]\ntrusted_proxies = ['127.0.0.1', '10.0.0.0/8']";

fn forwarded(request: &Message) -> [&str; 4] {
    ["x-forwarded-for", "x-forwarded-proto", "x-forwarded-host", "x-real-ip"].map(|name| request.header(name).unwrap())
}

#[test]
fn an_app_gets_the_clients_host_and_who_asked() {
    let app = App::listen().saying("ok");
    Server::proxying(&app, "").ask("GET /", &["Host: shop.test:8080"], "");
    assert_eq!(app.last_request().header("host"), Some("shop.test:8080"));
    assert_eq!(forwarded(&app.last_request()), ["127.0.0.1", "http", "shop.test:8080", "127.0.0.1"]);
}

#[test]
fn an_app_gets_the_host_that_chose_the_site() {
    let app = App::listen().saying("ok");
    Server::proxying(&app, "").ask("GET http://a.test/", &["Host: b.test"], "");
    assert_eq!(app.last_request().header("host"), Some("a.test"));
}

#[test]
fn what_an_untrusted_client_claims_is_replaced_or_dropped() {
    let app = App::listen().saying("ok");
    for config in ["", TRUSTING] {
        let server = Server::proxying(&app, config);
        Conn::open_from("127.0.0.2", &server.address()).ask("GET /", &CLAIMS.repeat(2), "");
        let request = app.last_request();
        assert_eq!(forwarded(&request), ["127.0.0.2", "http", "localhost", "127.0.0.2"]);
        assert_ne!(request.header("x-request-id").unwrap(), "given-id");
        assert_eq!((request.header("forwarded"), request.header("proxy")), (None, None));
    }
}

#[test]
fn a_client_cannot_slip_a_claim_past_in_another_spelling_or_have_ours_dropped() {
    let app = App::listen().saying("ok");
    // CGI, WSGI and PHP map all these spellings to the same variable.
    let headers = [
        "X_Forwarded_For: 203.0.113.7",
        "X.Real.IP: 203.0.113.7",
        "X~Original-URL: 203.0.113.7",
        "X-Real_IP: 203.0.113.7",
        "Connection: X-Real-IP, X-Forwarded-For, Host",
    ];
    Server::proxying(&app, "").ask("GET /", &headers, "");
    let request = app.last_request();
    assert_eq!(forwarded(&request), ["127.0.0.1", "http", "localhost", "127.0.0.1"]);
    assert_eq!(request.header("host"), Some("localhost"));
    assert!(!request.head.contains("203.0.113.7"), "{request:?}");
}

#[test]
fn what_a_trusted_peer_says_is_kept_and_it_joins_the_chain() {
    let app = App::listen().saying("ok");
    let headers = "trusted_headers = ['X-Forwarded-For', 'X-Forwarded-Proto', 'x-forwarded-host', 'X-Request-Id']";
    let server = Server::proxying(&app, &format!("{TRUSTING}\n{headers}"));
    server.ask("GET /", &CLAIMS, "");
    let request = app.last_request();
    assert_eq!(forwarded(&request), ["203.0.113.7, 127.0.0.1", "https", "public.test", "203.0.113.7"]);
    assert_eq!(request.header("x-request-id"), Some("given-id"));
    assert!(server.wait_access("GET /").starts_with("203.0.113.7 "));
}

#[test]
fn a_trusted_peer_is_believed_only_about_trusted_headers() {
    let app = App::listen().saying("ok");
    let names = "X-Forwarded-Host X-Forwarded-Port X-Forwarded-User X-Original-URL X-Original-Method Forwarded X-Real-IP \
                 X-Request-Id True-Client-IP Client-Cert X-SSL-Client-Verify X-Sendfile-Type X_Forwarded_Port x.ssl.cert \
                 SCRIPT_NAME X-Script-Name";
    let headers: Vec<_> = names.split(' ').map(|name| format!("{name}: forged")).collect();
    let headers: Vec<_> = headers.iter().map(String::as_str).chain([CLAIMS[0], CLAIMS[1]]).collect();
    Server::proxying(&app, TRUSTING).ask("GET /", &headers, "");
    let request = app.last_request();
    assert_eq!(forwarded(&request), ["203.0.113.7, 127.0.0.1", "https", "localhost", "203.0.113.7"]);
    assert!(!request.head.contains("forged"), "{request:?}");

    Server::proxying(&app, &format!("{TRUSTING}\ntrusted_headers = 'X-Forwarded-Port'")).ask("GET /", &headers, "");
    let request = app.last_request();
    assert_eq!(forwarded(&request), ["127.0.0.1", "http", "localhost", "127.0.0.1"]);
    assert_eq!((request.header("x-forwarded-port"), request.head.matches("forged").count()), (Some("forged"), 1));
}

#[test]
fn x_real_ip_or_forwarded_names_the_client_if_it_is_trusted() {
    let app = App::listen().saying("ok");
    let headers = [CLAIMS[0], CLAIMS[3], "Forwarded: for=192.0.2.9, For=\"[2001:db8::1]:80\";proto=https"];
    for (trusted, expected) in [("X-Real-IP", ["http", "203.0.113.8"]), ("Forwarded", ["https", "2001:db8::1"])] {
        Server::proxying(&app, &format!("{TRUSTING}\ntrusted_headers = '{trusted}'")).ask("GET /", &headers, "");
        let request = app.last_request();
        let [_, scheme, _, client] = forwarded(&request);
        assert_eq!([scheme, client], expected);
    }
}

#[test]
fn the_client_is_the_last_hop_that_is_not_trusted() {
    let server = Server::start(&format!(
        "{TRUSTING}\n[[site.route]]\nrespond = 200\ndeny = '192.0.2.66'\nresponse_headers = {{ X-Client = '{{client_ip}}' }}"
    ));
    let mut balancer = server.connect();
    for (chain, client, status) in [
        ("192.0.2.66, 192.0.2.1,10.1.1.1", "192.0.2.1", 200),
        ("192.0.2.1\r\nX-Forwarded-For: 192.0.2.66, 10.1.1.1", "192.0.2.66", 403),
        ("::ffff:192.0.2.66", "192.0.2.66", 403),
        ("2001:db8::1", "2001:db8::1", 200),
        ("10.2.2.2, 10.1.1.1", "10.2.2.2", 200),
        ("192.0.2.1, nonsense", "127.0.0.1", 200),
        ("", "127.0.0.1", 200),
    ] {
        let response = balancer.ask("GET /", &[&format!("X-Forwarded-For: {chain}")], "");
        assert_eq!((response.header("x-client"), response.status), (Some(client), status), "{chain}");
    }
}

#[test]
fn a_peer_on_a_unix_socket_is_trusted_as_loopback_is() {
    let app = App::listen().saying("ok");
    for (trust, client) in [(TRUSTING, "203.0.113.7"), ("", "127.0.0.1")] {
        let config = format!("{trust}\n[[site]]\nlisten = 'unix:$DIR/web.sock'\n[[site.route]]\nproxy = '$APP'");
        let server = Setup::new().var("APP", app.address()).start(&config);
        Conn::open(&server.fill("unix:$DIR/web.sock")).ask("GET /", &CLAIMS, "");
        assert_eq!(app.last_request().header("x-real-ip"), Some(client));
    }
}

#[test]
fn each_request_has_one_id_of_its_own_in_every_worker() {
    let app = App::listen().saying("ok");
    let server = Server::proxying(&app, "response_headers = { X-Id = '{request_id}' }\n[server]\nworkers = 3");
    let mut ids = HashSet::new();
    for _ in 0..60 {
        let id = server.get("/").header("x-id").unwrap().to_owned();
        assert_eq!(app.last_request().header("x-request-id"), Some(&*id));
        assert!(id.len() >= 16 && ids.insert(id));
    }
}

const BEHIND_BALANCER: &str = "
    [[site]]\nlisten = { address = '$ADDR', proxy_protocol = true }
    [[site.route]]\nrespond = 200\nresponse_headers = { X-Client = '{client_ip}' }";

fn v2(command: u8, family: u8, payload: &[&[u8]]) -> Vec<u8> {
    let payload = payload.concat();
    [&b"\r\n\r\n\0\r\nQUIT\n"[..], &[command, family], &(payload.len() as u16).to_be_bytes(), &payload].concat()
}

#[test]
fn a_proxy_header_names_the_client_for_the_whole_connection_however_it_is_split() {
    let server = Server::start(BEHIND_BALANCER);
    let (ipv4, ports) = (&[192, 0, 2, 1, 192, 0, 2, 2][..], &[0, 9, 0, 80][..]);
    let ipv6 = "2001:db8::1".parse::<std::net::Ipv6Addr>().unwrap().octets();
    let mut pacer = server.connect();
    pacer.send("PROXY UNKNOWN\r\n");
    for (header, expected) in [
        (b"PROXY TCP4 192.0.2.1 192.0.2.2 9 80\r\n".to_vec(), "192.0.2.1"),
        (b"PROXY TCP6 2001:db8::1 ::1 9 80\r\n".to_vec(), "2001:db8::1"),
        (b"PROXY UNKNOWN\r\n".to_vec(), "127.0.0.1"),
        (v2(0x21, 0x11, &[ipv4, ports]), "192.0.2.1"),
        (v2(0x21, 0x11, &[ipv4, ports, b"\x04\x00\x03pad"]), "192.0.2.1"),
        (v2(0x21, 0x21, &[&ipv6, &ipv6, ports]), "2001:db8::1"),
        (v2(0x20, 0, &[]), "127.0.0.1"),
    ] {
        let bytes = [header.clone(), request("GET /", &[], "")].concat();
        for at in 0..=header.len() {
            let mut client = server.connect();
            client.send(&bytes[..at]);
            pacer.get("/");
            client.send(&bytes[at..]);
            for response in [client.read_response(), client.get("/")] {
                assert_eq!(response.header("x-client"), Some(expected), "{} at {at}", header.escape_ascii());
            }
        }
    }
}

#[test]
fn only_trusted_proxies_may_send_a_proxy_header() {
    let server = Server::start(&format!("[server]\ntrusted_proxies = '127.0.0.2'\n{BEHIND_BALANCER}"));
    let bytes = [b"PROXY TCP4 10.0.0.1 10.0.0.2 9 80\r\n".to_vec(), request("GET /", &[], "")].concat();
    let [mut balancer, mut stranger] = ["127.0.0.2", "127.0.0.3"].map(|ip| Conn::open_from(ip, &server.address()));
    balancer.send(&bytes);
    assert_eq!(balancer.read_response().header("x-client"), Some("10.0.0.1"));
    stranger.send(&bytes);
    stranger.expect_close();
    assert!(server.wait_error("not in server.trusted_proxies").contains("127.0.0.3"));
}

#[test]
fn a_connection_without_a_valid_proxy_header_is_not_served() {
    let server = Server::start(BEHIND_BALANCER);
    let endless = format!("PROXY TCP4 {}", "1".repeat(200));
    for header in
        [&b""[..], b"PROXY TCP4 a b 1 2\r\n", endless.as_bytes(), &v2(0x21, 0x11, &[b"ab"]), &v2(0x31, 0, &[])]
    {
        let mut client = server.connect();
        client.send([header, &request("GET /", &[], "")].concat());
        let answer = client.read_to_close();
        assert!(answer.is_empty() || answer.starts_with(b"HTTP/1.1 400"), "{}", header.escape_ascii());
    }
}

#[test]
fn a_proxy_header_that_stalls_is_closed_at_header_timeout() {
    let start = |timeout: &str| Server::start(&format!("[server]\nheader_timeout = '{timeout}'\n{BEHIND_BALANCER}"));
    let begin_header = |mut client: Conn| {
        client.send("PROXY TCP4 192.0");
        client
    };
    assert_header_timeout(start, begin_header, |mut client| client.expect_close());
}

#[test]
fn a_proxy_header_is_refused_where_none_was_asked_for() {
    let server = Server::start("[[site.route]]\nrespond = 200");
    let mut client = server.connect();
    client.send("PROXY TCP4 192.0.2.1 192.0.2.2 9 80\r\n");
    assert_eq!(client.get("/").status, 400);
}
