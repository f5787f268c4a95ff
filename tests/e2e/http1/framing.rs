//! A request that two parsers could read in two ways is refused, ends its connection, and never reaches an app.

use crate::harness::{App, Server};

/// Sends each request to a proxy, with a valid request pipelined behind it, and asserts that it is refused.
#[track_caller]
fn assert_refused(statuses: &[u16], requests: &[impl AsRef<str>]) {
    let app = App::listen();
    let server = Server::proxying(&app, "timeouts = { upstream = '1s' }");
    for request in requests.iter().map(AsRef::as_ref) {
        let mut client = server.connect();
        client.send(format!("{request}GET /next HTTP/1.1\r\nHost: x\r\n\r\n"));
        let response = client.read_response();
        assert!(app.try_accept().is_none(), "{request:?} was forwarded");
        assert!(statuses.contains(&response.status), "{request:?} got {response:?}");
        assert_eq!(response.header("connection"), Some("close"), "{request:?}");
        client.expect_close();
    }
}

fn post(headers: &str) -> String {
    format!("POST / HTTP/1.1\r\nHost: x\r\n{headers}\r\n\r\n0\r\n\r\n")
}

#[test]
fn a_length_together_with_chunks_is_refused() {
    let both = ["Content-Length: 5\r\nTransfer-Encoding: chunked", "Transfer-Encoding: chunked\r\nContent-Length: 0"];
    assert_refused(&[400], &both.map(post));
}

#[test]
fn lengths_that_differ_are_refused() {
    assert_refused(&[400], &["Content-Length: 5\r\nContent-Length: 0", "Content-Length: 5, 0"].map(post));
}

#[test]
fn a_length_that_is_not_just_digits_is_refused() {
    let lengths = ["", "+5", "-5", "-0", "0x5", "5.0", "5e0", "5 5", "5;", "5,", "five", "\u{665}", "\x0b5"];
    assert_refused(&[400], &lengths.map(|length| post(&format!("Content-Length: {length}"))));
}

#[test]
fn a_length_that_overflows_is_refused() {
    assert_refused(&[400, 413], &[post("Content-Length: 18446744073709551621")]);
}

#[test]
fn an_unknown_coding_gets_501() {
    let codings = ["identity", "gzip", "gzip, chunked", "xchunked", "gzip\r\nTransfer-Encoding: chunked"];
    assert_refused(&[501], &codings.map(|coding| post(&format!("Transfer-Encoding: {coding}"))));
}

#[test]
fn a_doubtful_chunked_coding_is_refused() {
    let codings = [
        "",
        "chunked,",
        "chunked, gzip",
        "chunked, chunked",
        "chunked;q=1",
        "\"chunked\"",
        "\x0bchunked",
        "\x0cchunked",
        "chunked\r\nTransfer-Encoding: chunked",
        "chunked\r\nTransfer-Encoding: identity",
    ];
    assert_refused(&[400], &codings.map(|coding| post(&format!("Transfer-Encoding: {coding}"))));
}

#[test]
fn chunks_in_http_1_0_are_refused() {
    assert_refused(
        &[400],
        &["POST / HTTP/1.0\r\nConnection: keep-alive\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n"],
    );
}

const BAD_CHUNKS: [&str; 16] = [
    "\r\n\r\n",
    ";x\r\n\r\n",
    "g\r\n\r\n",
    "0x1\r\na\r\n0\r\n\r\n",
    "+1\r\na\r\n0\r\n\r\n",
    "-1\r\na\r\n0\r\n\r\n",
    " 1\r\na\r\n0\r\n\r\n",
    "1 1\r\na\r\n0\r\n\r\n",
    "1\na\r\n0\r\n\r\n",
    "1\ra\r\n0\r\n\r\n",
    "1;x\ny\r\na\r\n0\r\n\r\n",
    "1\r\na\n0\r\n\r\n",
    "1\r\nabc0\r\n\r\n",
    "10000000000000001\r\na\r\n0\r\n\r\n",
    "0\r\nno colon\r\n\r\n",
    "0\r\n",
];

#[test]
fn a_bad_chunk_is_refused() {
    let head = "POST / HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n";
    assert_refused(&[400], &BAD_CHUNKS.map(|chunks| format!("{head}{chunks}")));
}

#[test]
fn a_bad_chunk_in_a_streamed_body_leaves_the_app_with_an_unfinished_request() {
    let app = App::listen();
    let server = Server::proxying(&app, "buffer_request = false");
    for chunks in BAD_CHUNKS {
        let mut client = server.connect();
        client.send_request("POST /", &["Transfer-Encoding: chunked"], "2\r\nok\r\n");
        let mut upstream = app.accept();
        upstream.read_head();
        assert_eq!(upstream.read_chunk().unwrap(), b"ok");
        client.send(format!("{chunks}GET /next HTTP/1.1\r\nHost: x\r\n\r\n"));
        assert_eq!(client.read_response().status, 400, "{chunks:?}");
        let rest = upstream.read_to_close();
        assert!(matches!(&rest[..], b"" | b"1\r\na\r\n"), "{chunks:?} became {}", rest.escape_ascii());
    }
}

#[test]
fn a_missing_repeated_or_malformed_host_is_refused() {
    let hosts = [
        "a\r\nHost: a",
        "a\r\nhost: b",
        "a b",
        "a/b",
        "a@b",
        "a:b",
        "a:1:2",
        "[::1",
        "a\\b",
        "<a>",
        "a?b",
        "a#b",
        "a:65536",
    ];
    assert_refused(&[400], &hosts.map(|host| format!("GET / HTTP/1.1\r\nHost: {host}\r\n\r\n")));
    assert_refused(&[400], &["GET / HTTP/1.1\r\n\r\n", "GET / HTTP/1.0\r\nHost: a\r\nHost: b\r\n\r\n"]);
}

#[test]
fn a_malformed_field_line_is_refused() {
    let lines = [
        "Content-Length : 5",
        "Content-Length\t: 5",
        " Content-Length: 5",
        "A: folded\r\n\tvalue",
        "no colon",
        ": no name",
        "A b: c",
        "A: b\rc",
        "A: b\0c",
        "Content-Length\u{a0}: 5",
        "(Transfer-Encoding): chunked",
        "Content-Length: \x0c5",
    ];
    assert_refused(&[400], &lines.map(post));
}

#[test]
fn a_malformed_request_line_is_refused() {
    let lines = [
        "GET",
        "GET /",
        "GET /a b HTTP/1.1",
        "GET /a\tb HTTP/1.1",
        "GET /a\0 HTTP/1.1",
        "GET /a\rb HTTP/1.1",
        "GET a HTTP/1.1",
        "GET ?a HTTP/1.1",
        "GET http:///a HTTP/1.1",
        "GET http://user@x/ HTTP/1.1",
        "GET / http/1.1",
        "GET / HTTP/1.1 x",
        "G(T / HTTP/1.1",
        " GET / HTTP/1.1",
    ];
    assert_refused(&[400], &lines.map(|line| format!("{line}\r\nHost: x\r\n\r\n")));
}

#[test]
fn an_unknown_version_is_refused() {
    assert_refused(&[400, 505], &["0.9", "3.0", "11", "1.10"].map(|v| format!("GET / HTTP/{v}\r\nHost: x\r\n\r\n")));
}

#[test]
fn a_tls_handshake_on_a_plain_port_is_refused_without_waiting_for_a_head() {
    let server = Server::start("[server]\nheader_timeout = '1h'\n[[site.route]]\nrespond = 200");
    let mut client = server.connect();
    client.send(b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03");
    assert_eq!(client.read_response().status, 400);
}

#[test]
fn a_body_that_ends_early_never_reaches_the_app() {
    let app = App::listen();
    let server = Server::proxying(&app, "");
    for (framing, body) in [("Content-Length: 10", "half"), ("Transfer-Encoding: chunked", "4\r\nhalf\r\n")] {
        let mut client = server.connect();
        client.send_request("POST /", &[framing], body);
        client.half_close();
        let answer = client.read_to_close();
        assert!(answer.is_empty() || answer.starts_with(b"HTTP/1.1 400"), "{}", answer.escape_ascii());
        assert!(app.try_accept().is_none());
    }
}
