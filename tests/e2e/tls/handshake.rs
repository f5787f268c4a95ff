//! Versions, ciphers, SNI and ALPN, and what happens to clients that do not match them.

use std::io::Write;

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use rustls::{CipherSuite, crypto::aws_lc_rs::default_provider};

use super::{CA, OK, SITE, VERSIONS, client, connect, presents, setup};
use crate::harness::{Conn, Setup, assert_header_timeout, free_address, request, wait_until};

/// Builds the config of a site on `$ADDR` with these hosts and the files `NAME.crt` and `NAME.key`. It responds with
/// its name.
fn site(name: &str, hosts: &str) -> String {
    format!(
        "[[site]]\nlisten_tls = '$ADDR'\n{hosts}\ntls = {{ cert = '{name}.crt', key = '{name}.key' }}\n\
         [[site.route]]\nrespond = {{ status = 200, body = '{name}' }}\n"
    )
}

#[test]
fn both_versions_serve_one_request_after_another_with_aes_128() {
    let server = setup().start(&format!("{SITE}{OK}response_headers = {{ Scheme = '{{scheme}}' }}"));
    for version in VERSIONS {
        let mut conn = client(version, None).connect(&server.address(), "localhost");
        for _ in 0..3 {
            assert_eq!(conn.get("/").header("scheme"), Some("https"));
        }
        let suite = conn.stream().conn.negotiated_cipher_suite().unwrap();
        assert!(suite.version() == version && format!("{suite:?}").contains("AES_128_GCM"), "{suite:?}");
    }
}

#[test]
fn a_client_that_puts_chacha20_first_gets_it() {
    let server = setup().start(&format!("{SITE}{OK}"));
    let mut provider = default_provider();
    provider.cipher_suites.sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_CHACHA20_POLY1305_SHA256);
    let conn = CA.client_with(None, &VERSIONS, provider).connect(&server.address(), "localhost");
    let suite = conn.stream().conn.negotiated_cipher_suite().unwrap();
    assert_eq!(suite.suite(), CipherSuite::TLS13_CHACHA20_POLY1305_SHA256);
}

#[test]
fn alpn_prefers_http2_and_refuses_what_is_not_http() {
    let server = setup().start(&format!("{SITE}{OK}"));
    for (offer, agreed) in [(&["http/1.1", "h2"][..], "h2"), (&["spdy/3", "http/1.1"], "http/1.1")] {
        let conn = CA.client().offering(offer).connect(&server.address(), "localhost");
        assert_eq!(conn.stream().conn.alpn_protocol(), Some(agreed.as_bytes()));
    }
    let error = CA.client().offering(&["imap"]).secure(server.connect(), "localhost").unwrap_err();
    assert!(error.to_string().contains("NoApplicationProtocol"), "{error}");
    server.wait_error("no version of HTTP by ALPN");
}

#[test]
fn the_name_picks_the_certificate_exact_then_wildcard_then_default() {
    let [exact, wild, rest] = ["a.example.com", "*.example.com", "other.test"].map(|host| CA.issue(&[host]));
    let config =
        site("wild", "hosts = '*.example.com'") + &site("rest", "") + &site("exact", "hosts = 'a.example.com'");
    let server = Setup::new().identity("exact", &exact).identity("wild", &wild).identity("rest", &rest).start(&config);
    for (name, identity) in [("a.example.com", &exact), ("A.Example.COM", &exact), ("b.example.com", &wild)] {
        assert!(presents(&CA.client().connect(&server.address(), name), identity), "{name}");
    }
    let mut conn = CA.client().connect(&server.address(), "other.test");
    assert!(presents(&conn, &rest));
    // Browsers share a connection among hosts, so the Host picks the site.
    assert_eq!(conn.ask("GET /", &["Host: a.example.com"], "").text(), "exact");
}

#[test]
fn with_no_default_site_an_unknown_name_is_refused_and_a_local_client_may_send_none() {
    let (first, second) = (CA.issue(&["a.test", "unknown.test", "127.0.0.1"]), CA.issue(&["b.test"]));
    let config = site("first", "hosts = 'a.test'") + &site("second", "hosts = 'b.test'");
    let server = Setup::new().identity("first", &first).identity("second", &second).start(&config);
    for version in VERSIONS {
        let error = client(version, None).secure(server.connect(), "unknown.test").unwrap_err();
        assert!(error.to_string().contains("UnrecognisedName"), "{error}");
    }
    server.wait_error("no site has unknown.test in its hosts");
    let mut conn = CA.client().connect(&server.address(), "127.0.0.1");
    assert!(presents(&conn, &first));
    assert_eq!(conn.ask("GET /", &["Host: b.test"], "").text(), "second");
}

#[test]
fn with_no_default_site_a_client_from_outside_that_sends_no_name_is_refused() {
    let config = site("first", "hosts = 'a.test'").replace("'$ADDR'", "{ address = '$ADDR', proxy_protocol = true }");
    let server = Setup::new().identity("first", &CA.issue(&["a.test", "127.0.0.1"])).start(&config);
    for (name, is_served) in [("a.test", true), ("127.0.0.1", false)] {
        let mut conn = server.connect();
        conn.send("PROXY TCP4 192.0.2.1 192.0.2.2 1000 443\r\n");
        assert_eq!(CA.client().secure(conn, name).is_ok(), is_served, "{name}");
    }
    server.wait_error("the client sent no server name");
}

#[test]
fn a_client_that_sends_no_name_gets_the_site_of_the_address() {
    let (named, by_address) = (CA.issue(&["a.test"]), CA.issue(&["127.0.0.1"]));
    let config = site("named", "") + &site("address", "hosts = '127.0.0.1'");
    let server = Setup::new().identity("named", &named).identity("address", &by_address).start(&config);
    assert!(presents(&CA.client().connect(&server.address(), "127.0.0.1"), &by_address));
    assert!(!server.error_log().contains("does not cover"));
}

#[test]
fn plain_http_on_a_tls_port_gets_a_400_that_says_so() {
    let server = setup().start(&format!("{SITE}{OK}"));
    for (line, body) in [("GET /", vec![]), ("POST /", vec![b'x'; 1 << 20])] {
        let mut conn = server.connect();
        let response = conn.ask(line, &[], body);
        assert!(response.status == 400 && response.text().contains("use https://"), "{response:?}");
        conn.expect_close();
    }
}

#[test]
fn bytes_that_are_not_tls_end_their_connection_and_no_other() {
    let server = setup().start(&format!("{SITE}{OK}"));
    let mut established = connect(&server);
    for bytes in
        [&b"\0\0\0\0\0\0\0\0"[..], b"\x16\x03\x01\x00\x04\x01\0\0\0", b"\x16\x03\x01\xff\xff", b"\x17\x03\x03\0\x01x"]
    {
        let mut conn = server.connect();
        conn.send(bytes);
        assert!(matches!(conn.read_to_close()[..], [] | [21, ..]));
    }
    server.wait_error("does not speak TLS");
    assert_eq!(established.get("/").text(), "ok");
}

#[test]
fn a_handshake_or_a_record_that_stalls_meets_the_header_timeout() {
    let start = |timeout: &str| setup().start(&format!("{SITE}{OK}[server]\nheader_timeout = '{timeout}'"));
    let mut hello = Vec::new();
    CA.client().begin("localhost").write_tls(&mut hello).unwrap();
    let begin_handshake = |mut conn: Conn| {
        conn.send(&hello[..20]);
        conn
    };
    let server = assert_header_timeout(start, begin_handshake, |mut conn| drop(conn.read_to_close()));
    let stalled = [&hello[..0], &hello].map(|sent| {
        let mut conn = server.connect();
        conn.send(sent);
        conn
    });
    let mut served = connect(&server);
    assert_eq!(served.get("/").status, 200);
    served.stream_mut().sock.write_all(b"\x17\x03\x03\x01\x00half").unwrap();
    assert_eq!(served.read_response().status, 408);
    for mut conn in stalled {
        conn.read_to_close();
    }
    server.wait_error("its handshake took longer than server.header_timeout");
}

#[test]
fn a_request_in_the_last_flight_is_answered_however_the_bytes_arrive() {
    let server = setup().start(&format!("{SITE}{OK}"));
    for piece in [1, 1 << 16] {
        let (mut tls, mut socket) = (CA.client().begin("localhost"), server.connect().into_stream());
        tls.writer().write_all(&request("GET /", &[], "").repeat(2)).unwrap();
        loop {
            let mut flight = Vec::new();
            while tls.write_tls(&mut flight).unwrap() > 0 {}
            flight.chunks(piece).for_each(|bytes| socket.write_all(bytes).unwrap());
            if !tls.is_handshaking() {
                break;
            }
            assert_ne!(tls.read_tls(&mut socket).unwrap(), 0);
            tls.process_new_packets().unwrap();
        }
        let mut conn = Conn::over(rustls::StreamOwned::new(tls, socket));
        assert_eq!((conn.read_response().text(), conn.read_response().text()), ("ok", "ok"));
    }
}

#[test]
fn a_burst_of_handshakes_lets_an_established_connection_go_first() {
    let server = setup().start(&format!("{SITE}{OK}"));
    let (mut established, worker) = (connect(&server), server.worker());
    assert_eq!(established.get("/").status, 200);
    let mut hello = Vec::new();
    CA.client().begin("localhost").write_tls(&mut hello).unwrap();
    let mut burst: Vec<_> = (0..400).map(|_| server.connect()).collect();
    // Connections are accepted in order, so the worker has accepted all the others once it has served this one.
    assert_eq!(connect(&server).get("/").status, 200);

    worker.pause();
    burst.iter_mut().for_each(|conn| conn.send(&hello));
    established.send_request("GET /", &[], "");
    let order = ReadinessOrder::watch(burst.iter().map(Conn::stream).chain([&established.stream().sock]));
    worker.resume();
    burst.iter_mut().for_each(|conn| assert!(conn.has_more()));
    assert!(established.stream().sock.peek(&mut [std::mem::MaybeUninit::uninit()]).is_ok());
    let place = order.read().iter().position(|&index| index == 400).unwrap();
    assert!(place < 200, "the request, which was sent last, was answered after {place} handshakes");
}

/// Records the order in which sockets become readable, using epoll's ready list.
struct ReadinessOrder(Epoll);

impl ReadinessOrder {
    fn watch<'a>(sockets: impl Iterator<Item = &'a socket2::Socket>) -> Self {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).unwrap();
        for (index, socket) in sockets.enumerate() {
            epoll.add(socket, EpollEvent::new(EpollFlags::EPOLLIN, index as u64)).unwrap();
        }
        Self(epoll)
    }

    fn read(&self) -> Vec<u64> {
        let mut events = [EpollEvent::empty(); 1024];
        let count = self.0.wait(&mut events, 0_u8).unwrap();
        events[..count].iter().map(|event| event.data()).collect()
    }
}

#[test]
fn a_proxy_header_comes_before_the_handshake() {
    let site = SITE.replace("'$ADDR'", "{ address = '$ADDR', proxy_protocol = true }");
    let server = setup().start(&format!("{site}{OK}response_headers = {{ Ip = '{{client_ip}}' }}"));
    let mut conn = server.connect();
    conn.send("PROXY TCP4 192.0.2.7 192.0.2.1 5000 443\r\n");
    assert_eq!(CA.client().secure(conn, "localhost").unwrap().get("/").header("ip"), Some("192.0.2.7"));
}

#[test]
fn plain_listeners_redirect_to_the_tls_port_but_for_acme_challenges() {
    let (plain, site) = (free_address(), SITE.replace("listen_tls", "listen = '$PLAIN'\nlisten_tls"));
    let server = setup().var("PLAIN", &plain).start(&format!("{site}{OK}"));
    let response = Conn::open(&plain).ask("POST /a%20b?c=d", &["Host: Example.com:8080"], "x");
    let location = format!("https://example.com:{}/a%20b?c=d", server.port());
    assert_eq!((response.status, response.header("location")), (308, Some(&*location)));
    let mapped = Conn::open(&plain).ask("GET /a", &["Host: example.com"], "");
    assert_eq!(mapped.header("location"), Some("https://example.com/a"));
    assert_eq!(Conn::open(&plain).get("/.well-known/acme-challenge/token").text(), "ok");
    assert_eq!(Conn::open(&plain).get("/.well-known/acme-challenge/../x").status, 308);
    assert_eq!(connect(&server).get("/").text(), "ok");

    server.reload(&format!("{}{OK}", site.replace("listen =", "https_redirect = false\nlisten =")));
    wait_until("the redirect to end", || Conn::open(&plain).get("/").status == 200);
}

#[test]
fn the_metrics_count_full_resumed_and_failed_handshakes() {
    let server = setup().start(&format!("{SITE}metrics = true"));
    assert!(CA.client().offering(&["imap"]).secure(server.connect(), "localhost").is_err());
    let client = CA.client();
    (0..2).for_each(|_| assert_eq!(client.connect(&server.address(), "localhost").get("/").status, 200));
    let mut conn = client.connect(&server.address(), "localhost");
    wait_until("the counts", || {
        let page = conn.get("/");
        [("full", 1), ("resumed", 2), ("failed", 1)].iter().all(|(result, count)| {
            page.text().contains(&format!("tls_handshakes_total{{result=\"{result}\"}} {count}\n"))
        })
    });
}
