//! PHP, the cache, compression and the limits on requests, which must not depend on the client's protocol.

use std::io::Read;

use super::*;
use crate::harness::{chunk, h3::Event, noise, reply, wait_until};

const FRESH: &str = "Cache-Control: max-age=600";

#[test]
fn a_script_gets_the_body_and_the_connections_addresses() {
    let (app, body) = (App::listen().echoing_cgi(), noise(300_000));
    let config = config("", "root = '.'\nphp = '$APP'").replace("'$ADDR'", "$PORT");
    let server = setup().file("index.php", "").var("APP", app.address()).start(&config);
    let mut client = connect(&server);
    // The request has no Content-Length, which FastCGI needs.
    let response = client.ask("POST /index.php", &[], &body);
    assert!(response.body == body);
    let names = ["SERVER_PROTOCOL", "HTTPS", "CONTENT_LENGTH", "REMOTE_ADDR", "SERVER_ADDR"];
    assert_eq!(names.map(|name| response.param(name).unwrap()), ["HTTP/3.0", "on", "300000", "127.0.0.1", "127.0.0.1"]);
}

#[test]
fn the_cache_is_shared_with_tcp_and_stores_no_announcement() {
    let body = noise(1_000_000);
    let app = App::listen().answer(|_| reply(200, &[FRESH, "ETag: \"1\""], noise(1_000_000)));
    let config = |http3| config(&format!("http3 = {http3}\ncache_dir = 'cache'"), "proxy = '$APP'\ncache = true");
    let server = setup().var("APP", app.address()).start(&config(true));
    let over_tcp = || CA.client().connect(&server.address(), "localhost").ask("GET /", &["Host: localhost"], "");
    let mut client = connect(&server);
    assert!(client.get("/").body == body);
    wait_until("a hit", || client.get("/").header("cache-status").unwrap().contains("hit"));
    let part = client.ask("GET /", &["Range: bytes=70000-169999"], "");
    assert!(part.status == 206 && part.body == body[70_000..170_000]);
    assert_eq!(client.ask("GET /", &["If-None-Match: \"1\""], "").status, 304);
    assert!(over_tcp().body == body);
    server.reload(&config(false));
    assert_eq!((over_tcp().all("alt-svc"), app.requests().len()), (vec!["clear"], 1));
}

#[test]
fn streams_read_a_response_while_it_fills_the_cache_and_outlive_the_first() {
    let (app, body) = (App::listen(), noise(400_000));
    let server = proxying(&app, "cache_dir = 'cache'", "cache = true");
    let mut client = connect(&server);
    let (first, mut upstream) = (client.open("GET /", &[], true), app.accept());
    upstream.read_request();
    upstream.send(reply(200, &[FRESH, "Transfer-Encoding: chunked"], chunk(&body[..100_000])));
    assert_eq!(client.read_head(first).status, 200);
    let late: Vec<_> = (0..10).map(|_| client.open("GET /", &[], true)).collect();
    late.iter().for_each(|&stream| assert_eq!(client.read_head(stream).status, 200));
    client.cancel(first);
    upstream.send([chunk(&body[100_000..]), chunk("")].concat());
    for stream in late {
        let mut received = Vec::new();
        while let Event::Data(bytes) = client.event(stream) {
            received.extend(bytes);
        }
        assert!(received == body);
    }
    assert!(app.try_accept().is_none());
}

#[test]
fn a_response_is_compressed() {
    let text = "a line of text\n".repeat(50_000);
    let server = setup().file("www/a.txt", &text).start(&config("", "root = 'www'\ncompress = true"));
    let (response, mut decoded) = (connect(&server).ask("GET /a.txt", &["Accept-Encoding: gzip"], ""), String::new());
    flate2::read::GzDecoder::new(&response.body[..]).read_to_string(&mut decoded).unwrap();
    assert!(decoded == text);
}

#[test]
fn a_rate_limit_counts_quic_and_tcp_together_and_a_new_address_does_not_escape_it() {
    let server = setup().start(&config("", "respond = 200\nrate_limit = { rate = '1/h', burst = 2 }"));
    let (mut over_tcp, mut client) = (CA.client().connect(&server.address(), "localhost"), connect(&server));
    assert_eq!([over_tcp.get("/").status, client.get("/").status, client.get("/").status], [200, 200, 429]);
    client.quic().rebind("127.0.0.2");
    assert_eq!(client.get("/").status, 429);
}

#[test]
fn a_concurrency_limit_counts_streams_and_frees_those_that_are_cancelled_or_closed() {
    let app = App::listen();
    let server = proxying(&app, "workers = 2", "concurrency_limit = { max = 2 }");
    let (mut one, mut other) = (connect(&server), connect(&server));
    let (stream, mut first) = (one.open("GET /", &[], true), app.accept());
    let (_, mut second) = (other.open("GET /", &[], true), app.accept());
    assert_eq!(one.get("/").status, 429);
    assert_eq!(CA.client().connect(&server.address(), "localhost").get("/").status, 429);
    _ = (first.read_request(), second.read_request());
    one.cancel(stream);
    drop(other);
    wait_until("both requests to end", || server.access_log().matches("\" 499 ").count() == 2);
    let _admitted = [(); 2].map(|()| (one.open("GET /", &[], true), app.accept()));
    assert_eq!(one.get("/").status, 429);
}

#[test]
fn explain_shows_the_listener_and_the_announcement() {
    let setup = setup();
    setup.configure(&config("", "respond = 200"));
    let text = setup.cli(&["explain", "https://$ADDR/"]).stdout;
    assert!(text.contains(&setup.fill("$ADDR, and HTTP/3 on its UDP port")), "{text}");
    assert!(text.contains(&setup.fill("Alt-Svc: h3=\":$PORT\"")), "{text}");
}
