//! What breaks HTTP/3's rules ends its stream or its connection, and never reaches an app.

use quinn_proto::Dir;

use super::*;
use crate::harness::{
    h2::request_fields,
    h3::{Event, code::*, frame, head_frame},
};

/// Reads a stream to its end, and returns the code of the reset that must end it.
#[track_caller]
fn reset_code(client: &mut H3Conn, stream: quinn_proto::StreamId) -> u64 {
    loop {
        match client.event(stream) {
            Event::Reset(code) => return code,
            event => assert_ne!(event, Event::End),
        }
    }
}

#[test]
fn a_malformed_request_is_reset_and_the_connection_goes_on() {
    let app = App::listen().saying("");
    let server = proxying(&app, "", "");
    let mut client = connect(&server);
    let post = |headers: &[&str], body: &str| {
        [head_frame(&request_fields("POST /", headers)), frame(DATA, body.as_bytes())].concat()
    };
    for request in [
        post(&["Transfer-Encoding: chunked"], "0\r\n\r\n"),
        post(&["Host: other"], "a"),
        post(&["X-A: 1\r\nX-B: 2"], "a"),
        post(&["Content-Length: 1"], "ab"),
        post(&["Content-Length: 3"], "ab"),
        head_frame(&[":method: GET", ":scheme: https", ":authority: localhost"]),
    ] {
        let stream = client.open_raw(Dir::Bi, []);
        client.send(stream, request, true);
        assert_eq!(reset_code(&mut client, stream), MESSAGE_ERROR);
    }
    let empty = client.open_raw(Dir::Bi, []);
    client.send(empty, [], true);
    assert_eq!(reset_code(&mut client, empty), REQUEST_INCOMPLETE);
    assert_eq!((client.get("/ok").status, app.requests().len()), (200, 0));
}

#[test]
fn a_broken_frame_or_stream_closes_the_connection_with_its_code() {
    let server = serving_files(setup(), "");
    for (direction, bytes, code) in [
        (Dir::Bi, frame(DATA, b"early"), FRAME_UNEXPECTED),
        (Dir::Bi, frame(SETTINGS, b""), FRAME_UNEXPECTED),
        (Dir::Bi, frame(HEADERS, &[0, 0, 0x80]), QPACK_DECOMPRESSION_FAILED),
        (Dir::Bi, vec![1, 9, 0], FRAME_ERROR),
        (Dir::Uni, vec![0], STREAM_CREATION_ERROR),
        (Dir::Uni, vec![2], CLOSED_CRITICAL_STREAM),
    ] {
        let mut client = connect(&server);
        let stream = client.open_raw(direction, []);
        client.send(stream, bytes, true);
        assert_eq!(client.close_code(), code);
    }
    server.wait_error("closed a connection from 127.0.0.1: a field section is not valid QPACK");
}

#[test]
fn unknown_frames_and_streams_are_ignored() {
    let app = App::listen().saying("");
    let server = proxying(&app, "", "");
    let mut client = connect(&server);
    let grease = frame(0x1f * 7 + 0x21, &[7; 3000]);
    client.send(client.control, &grease, false);
    for _ in 0..20 {
        let unknown = client.open_raw(Dir::Uni, []);
        client.send(unknown, [0x21, 1, 2, 3], true);
    }
    let parts =
        [head_frame(&request_fields("POST /", &[])), frame(DATA, b"one"), frame(DATA, b""), frame(DATA, b"two")];
    let stream = client.open_raw(Dir::Bi, &grease);
    client.send(stream, parts.join(&grease[..]), true);
    assert_eq!((client.read_response(stream).status, app.last_request().text()), (200, "onetwo"));
}

#[test]
fn a_head_past_the_limit_gets_431_however_long_it_is() {
    let server = serving_files(setup(), "max_header_size = '4KiB'");
    let mut client = connect(&server);
    let status =
        |client: &mut H3Conn, length| client.ask("GET /ok", &[&format!("X-Long: {}", "x".repeat(length))], "").status;
    assert_eq!([3000, 5000, 3_000_000, 10].map(|length| status(&mut client, length)), [200, 431, 431, 200]);
    assert_eq!(client.ask("GET /ok", &["A: b"; 300], "").status, 431);
    assert!(server.wait_error("with 431").contains("site="));
}
