//! Heavy but legitimate clients, which must not hit any limit.

use super::{HELLO, accept, connect, proxying_h2c};
use crate::harness::{
    App, Server,
    h2::{Event, code::*, frame, head_frames, request_fields},
    noise, reply,
};

#[test]
fn a_hundred_parallel_requests_with_12_kb_of_cookies_are_all_served() {
    let app = App::listen().answer(|request| reply(200, &[], request.header("cookie").unwrap().len().to_string()));
    let server = Server::proxying(&app, "");
    let crumbs: Vec<_> = (0..60).map(|index| format!("cookie: c{index:02}={}", "v".repeat(196))).collect();
    let fields = request_fields("GET /", &crumbs.iter().map(String::as_str).collect::<Vec<_>>());
    let mut client = connect(&server);
    let streams: Vec<_> = (0..100).map(|_| client.new_stream()).collect();
    client.send(streams.iter().flat_map(|&stream| head_frames(stream, &fields, true)).collect::<Vec<_>>());
    for stream in streams {
        assert_eq!(client.read_message(stream).text(), "12118");
    }
}

#[test]
fn an_upload_of_many_windows_arrives_whole() {
    let app = App::listen().saying("ok");
    let server = Server::proxying(&app, "buffer_request = false");
    let body = noise(1 << 20).repeat(40);
    assert_eq!(connect(&server).ask("POST /", &[], &body).text(), "ok");
    assert!(app.last_request().body == body);
}

/// gRPC peers measure their link with a PING for each message.
#[test]
fn a_long_call_with_a_ping_and_window_updates_for_each_message_goes_on() {
    const MESSAGE: &[u8] = b"\0\0\0\0\x02hi";
    let app = App::listen();
    let server = proxying_h2c(&app, "");
    let mut client = connect(&server);
    client.open("POST /", &["content-type: application/grpc"], false);
    let mut upstream = accept(&app);
    upstream.read_head(1);
    upstream.send_fields(1, &[":status: 200"], false);
    client.read_head(1);
    let mut sides = [client, upstream];
    for _ in 0..2 * 3000 {
        let [sender, receiver] = &mut sides;
        sender.send_data(1, MESSAGE, false);
        assert_eq!(receiver.event(1), Event::Data(MESSAGE.into(), false));
        receiver.send(frame(PING, 0, 0, &[0; 8]));
        sides.reverse();
    }
}

/// gRPC clients end a call in this way when its status comes while their side is open.
#[test]
fn resets_after_whole_responses_are_not_held_against_the_client() {
    let server = Server::start(HELLO);
    let mut client = connect(&server);
    for _ in 0..60 {
        let streams: Vec<_> = (0..50).map(|_| client.open("POST /", &[], false)).collect();
        for stream in streams {
            assert_eq!(client.read_message(stream).text(), "hello");
            client.reset(stream, NO_ERROR);
        }
    }
}
