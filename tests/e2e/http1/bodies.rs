//! Request bodies: by length, in chunks, after `Expect`, and however the bytes are split.

use std::thread;

use crate::harness::{App, Conn, Server, chunk, noise, reply, request};

const MODES: [&str; 2] = ["buffer_request = true", "buffer_request = false"];

fn echo() -> App {
    App::listen().answer(|request| reply(200, &[&format!("X-Uri: {}", request.target)], &request.body))
}

#[test]
fn bodies_around_every_buffer_size_arrive_whole() {
    let app = echo();
    for mode in MODES {
        let server = Server::proxying(&app, mode);
        let mut client = server.connect();
        for length in (0..=20).flat_map(|bits| [(1 << bits) - 1, 1 << bits, (1 << bits) + 1]) {
            let body = noise(length);
            assert!(client.ask("POST /", &[], &body).body == body, "{length} bytes, {mode}");
            let chunks: Vec<_> = body.chunks(7001).chain([&[][..]]).flat_map(chunk).collect();
            let response = client.ask("POST /", &["Transfer-Encoding: chunked"], chunks);
            assert!(response.body == body, "{length} bytes in chunks, {mode}");
        }
    }
}

#[test]
fn every_valid_spelling_of_a_chunk_is_understood() {
    let app = echo();
    let chunks = "A\r\n0123456789\r\n00a;x\r\nabcdefghij\r\n1;a=b;c=\"d;e\"\r\n!\r\n000;last\r\nX-Sum: 1\r\n\r\n";
    for mode in MODES {
        let server = Server::proxying(&app, mode);
        let mut client = server.connect();
        assert_eq!(client.ask("POST /", &["transfer-encoding:  Chunked "], chunks).text(), "0123456789abcdefghij!");
        assert_eq!(app.last_request().header("x-sum"), None, "a trailer became a header");
        assert_eq!(client.get("/next").header("x-uri"), Some("/next"));
    }
}

#[test]
fn a_get_may_have_a_body() {
    let app = echo();
    assert_eq!(Server::proxying(&app, "").ask("GET /", &[], "query").text(), "query");
}

#[test]
fn expect_gets_exactly_one_100_even_if_the_app_sends_its_own() {
    let app = App::listen().script(|mut conn| {
        let mut request = conn.read_head();
        conn.send(reply(100, &[], ""));
        conn.read_body(&mut request);
        conn.send(reply(200, &["Connection: close"], request.body));
    });
    for mode in MODES {
        let server = Server::proxying(&app, mode);
        let mut client = server.connect();
        client.send_request("POST /", &["Expect: 100-Continue", "Content-Length: 4"], "");
        assert_eq!(client.read_head().status, 100, "{mode}");
        client.send("data");
        let response = client.read_response();
        assert_eq!((response.text(), response.interim.len()), ("data", 0), "{mode}");
    }
}

#[test]
fn expect_gets_its_100_from_an_app_that_knows_nothing_of_it() {
    let app = echo();
    for mode in MODES {
        let server = Server::proxying(&app, mode);
        let mut client = server.connect();
        client.send_request("POST /", &["Expect: 100-continue", "Content-Length: 4"], "");
        assert_eq!(client.read_head().status, 100, "{mode}");
        client.send("data");
        assert_eq!(client.read_response().text(), "data");
    }
}

#[test]
fn a_request_that_is_refused_by_its_head_gets_no_100_and_a_close() {
    let server = Server::start("[[site.route]]\nrespond = 403");
    let mut client = server.connect();
    let response = client.ask("POST /", &["Expect: 100-continue", "Content-Length: 4"], "");
    assert_eq!((response.status, response.interim.len()), (403, 0));
    // The server cannot tell whether the next bytes are the body or a new request, so it must close.
    assert_eq!(response.header("connection"), Some("close"));
    client.half_close();
    client.expect_close();
}

#[test]
fn an_http_1_0_client_gets_no_100() {
    let app = echo();
    let server = Server::proxying(&app, "");
    let mut client = server.connect();
    client.send("POST / HTTP/1.0\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\ndata");
    let response = client.read_response();
    assert_eq!((response.text(), response.interim.len()), ("data", 0));
}

#[test]
fn an_unknown_expectation_gets_417() {
    let app = echo();
    assert_eq!(Server::proxying(&app, "").ask("POST /", &["Expect: miracles"], "data").status, 417);
}

#[test]
fn any_split_of_the_byte_stream_gives_the_same_requests() {
    let stream = [
        request("POST /a", &[], "one\r\n\r\n"),
        request("PUT /b?c", &["Transfer-Encoding: chunked"], "2;x=y\r\ntw\r\n1\r\no\r\n0\r\nT: v\r\n\r\n"),
        request("GET /c", &[], ""),
    ]
    .concat();
    let app = echo();
    for mode in MODES {
        let server = Server::proxying(&app, &format!("path = ['/a', '/b', '/c']\n{mode}"));
        let mut pacer = server.connect();
        let in_two = (1..stream.len()).map(|at| vec![&stream[..at], &stream[at..]]);
        for pieces in in_two.chain([stream.chunks(1).collect()]) {
            let mut client = server.connect();
            for piece in &pieces {
                client.send(piece);
                // Once the only worker has answered this request, it has also had the event for the piece just sent.
                pacer.get("/pace");
            }
            for expected in [("/a", "one\r\n\r\n"), ("/b?c", "two"), ("/c", "")] {
                let response = client.read_response();
                let found = (response.header("x-uri").unwrap_or_default(), response.text());
                assert_eq!(found, expected, "split after {} bytes, {mode}", pieces[0].len());
            }
        }
    }
}

#[test]
fn concurrent_bodies_do_not_mix() {
    let app = echo();
    let server = Server::proxying(&app, "");
    let exchange = |mut client: Conn, seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in 0..20 {
            let body = noise(random.usize(..300_000));
            assert!(client.ask("POST /", &[], &body).body == body, "{} bytes", body.len());
        }
    };
    thread::scope(|scope| {
        for seed in 0..8 {
            let client = server.connect();
            scope.spawn(move || exchange(client, seed));
        }
    });
}
