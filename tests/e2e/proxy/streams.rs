//! Bodies stream in both directions, for as long as both sides stay connected.

use std::{io::Write, thread, time::Duration};

use super::{exchange, upstream};
use crate::harness::{App, Server, chunk, reply};

const CHUNKED: &str = "Transfer-Encoding: chunked";

#[test]
fn the_head_and_each_event_of_a_stream_arrive_before_the_next_is_written() {
    let app = App::listen();
    for mode in ["", "buffer_response = true", "compress = true"] {
        let server = Server::proxying(&app, mode);
        let (mut client, mut upstream) = exchange(&server, &app, "GET /", &["Accept-Encoding: gzip"]);
        upstream.send(reply(200, &["Content-Type: text/event-stream", CHUNKED], ""));
        let is_encoded = client.read_head().header("content-encoding").is_some();
        let mut decoder = flate2::write::GzDecoder::new(Vec::new());
        for event in ["data: 1\n\n", "data: 2\n\n", ":\n"] {
            upstream.send(chunk(event));
            let mut received = Vec::new();
            while received.len() < event.len() {
                let data = client.read_chunk().unwrap();
                if is_encoded {
                    decoder.write_all(&data).and_then(|()| decoder.flush()).unwrap();
                    received.append(decoder.get_mut());
                } else {
                    received.extend(data);
                }
            }
            assert_eq!(received, event.as_bytes(), "{mode}");
        }
    }
}

#[test]
fn part_of_a_chunk_or_of_a_counted_body_does_not_wait_for_the_rest() {
    let app = App::listen();
    let server = Server::proxying(&app, "");
    for length in [100, 10_000_000] {
        let (mut client, mut upstream) = exchange(&server, &app, "GET /", &[]);
        upstream.send(reply(200, &[&format!("Content-Length: {length}")], ""));
        client.read_head();
        for _ in 0..3 {
            upstream.send("part");
            client.expect("part");
        }
    }
    let (mut client, mut upstream) = exchange(&server, &app, "GET /", &[]);
    upstream.send(reply(200, &[CHUNKED], "ff\r\npart"));
    client.read_head();
    client.read_line();
    client.expect("part");
}

#[test]
fn a_stream_that_keeps_coming_may_last_longer_than_the_timeouts() {
    let app = App::listen();
    let server = Server::proxying(&app, "timeouts = { upstream = '2s', send = '2s', body = '2s' }");
    let (mut client, mut upstream) = exchange(&server, &app, "GET /", &[]);
    upstream.send(reply(200, &[CHUNKED], ""));
    client.read_head();
    for _ in 0..30 {
        thread::sleep(Duration::from_millis(100));
        upstream.send(chunk("tick"));
        assert_eq!(client.read_chunk().unwrap(), b"tick");
    }
}

#[test]
fn interim_responses_without_end_give_502() {
    let app = App::listen().answer(|_| b"HTTP/1.1 102 Processing\r\n\r\n".repeat(1000));
    let server = Server::proxying(&app, "");
    assert_eq!(server.get("/").status, 502);
    server.wait_error("more than 100 interim responses");
}

#[test]
fn interim_responses_pass_as_they_come() {
    let app = App::listen();
    let server = Server::proxying(&app, "");
    let (mut client, mut upstream) = exchange(&server, &app, "GET /", &[]);
    for (status, link) in [(103, "</a.css>"), (102, "</b>"), (103, "</c.js>")] {
        upstream.send(reply(status, &[&format!("Link: {link}")], ""));
        let interim = client.read_head();
        assert_eq!((interim.status, interim.header("link"), interim.is_chunked()), (status, Some(link), false));
    }
    upstream.send(reply(200, &[], "done"));
    let response = client.read_response();
    assert_eq!((response.text(), response.header("link")), ("done", None));
}

#[test]
fn trailers_pass_in_both_directions() {
    let app = App::listen().answer(|_| reply(200, &[CHUNKED, "Trailer: X-Sum"], "2\r\nok\r\n0\r\nX-Sum: down\r\n\r\n"));
    for mode in ["buffer_request = false", "buffer_request = true\nbuffer_response = true"] {
        let server = Server::proxying(&app, mode);
        let response = server.ask("POST /", &[CHUNKED, "TE: trailers"], "2\r\nin\r\n0\r\nX-Sum: up\r\n\r\n");
        assert_eq!((response.text(), response.trailer("x-sum")), ("ok", Some("down")), "{mode}");
        assert_eq!(app.last_request().trailer("x-sum"), Some("up"), "{mode}");
    }
}

#[test]
fn the_answer_flows_while_the_upload_still_does() {
    let app = App::listen();
    let server = Server::proxying(&app, "buffer_request = false");
    let (mut client, mut upstream) = exchange(&server, &app, "POST /", &[CHUNKED]);
    upstream.send(reply(200, &[CHUNKED], ""));
    assert_eq!(client.read_head().status, 200);
    for _ in 0..3 {
        client.send(chunk("ping"));
        assert_eq!(upstream.read_chunk().unwrap(), b"ping");
        upstream.send(chunk("pong"));
        assert_eq!(client.read_chunk().unwrap(), b"pong");
    }
    client.send(chunk(""));
    upstream.expect(chunk(""));
    upstream.send(chunk(""));
    client.expect(chunk(""));
}

#[test]
fn an_early_refusal_of_a_large_upload_reaches_the_client() {
    let app = App::listen().script(|mut conn| {
        conn.read_head();
        conn.send(reply(401, &["Connection: close"], "who are you?"));
    });
    for (mode, megabytes) in [("buffer_request = false", 100), ("buffer_request = true", 20)] {
        let server = Server::proxying(&app, mode);
        let mut client = server.connect();
        client.send_request("POST /", &[&format!("Content-Length: {}", megabytes << 20)], "");
        let block = vec![0; 1 << 20];
        for _ in 0..megabytes {
            client.send(&block);
            if client.is_readable() {
                break;
            }
        }
        let response = client.read_response();
        assert_eq!((response.status, response.text()), (401, "who are you?"), "{mode}");
    }
}

#[test]
fn a_connection_whose_request_was_not_finished_is_not_pooled() {
    let app = App::listen();
    let server =
        upstream(&[app.address()], "servers = '$0'\nkeepalive = { idle = '1h' }\n[defaults]\nbuffer_request = false");
    let (mut client, mut upstream) = exchange(&server, &app, "POST /", &["Content-Length: 100"]);
    upstream.send(reply(403, &[], "no"));
    assert_eq!(client.read_response().status, 403);
    let (_next, _fresh) = exchange(&server, &app, "GET /", &[]);
    drop(client);
    upstream.expect_close();
}

#[test]
fn a_client_that_goes_away_frees_its_upstream() {
    let app = App::listen();
    let server = Server::proxying(&app, "buffer_request = false");
    for is_reset in [false, true] {
        let waiting = exchange(&server, &app, "GET /poll", &[]);
        let uploading = exchange(&server, &app, "POST /", &["Content-Length: 100"]);
        let mut listening = exchange(&server, &app, "GET /events", &[]);
        listening.1.send(reply(200, &[CHUNKED], chunk("event")));
        listening.0.read_head();
        listening.0.read_chunk();
        let upstreams = [waiting, uploading, listening].map(|(client, upstream)| {
            if is_reset {
                client.reset();
            }
            upstream
        });
        upstreams.into_iter().for_each(|mut upstream| upstream.expect_close());
    }
    assert!(app.try_accept().is_none(), "a request was sent again for a client that had gone");
}

#[test]
fn a_client_that_only_shut_its_sending_side_gets_its_response_however_late() {
    let app = App::listen();
    let server = Server::proxying(&app, "");
    // A second client really disconnects. By the time the server notices, it would also have dropped the half-closed
    // client if it confused the two.
    let disconnect_another_client = || exchange(&server, &app, "GET /", &[]).1;
    let (mut client, mut upstream) = exchange(&server, &app, "GET /", &[]);
    client.half_close();
    disconnect_another_client().expect_close();
    upstream.send(reply(200, &[CHUNKED], chunk("late ")));
    disconnect_another_client().expect_close();
    upstream.send([chunk("and later"), chunk("")].concat());
    let response = client.read_response();
    assert_eq!((response.status, response.text()), (200, "late and later"));
    client.expect_close();
}
