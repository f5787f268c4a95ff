//! Flow control follows the pace of the other side, and one stream blocks no other.

use super::{HELLO, accept, connect, proxying_h2c};
use crate::harness::{
    App, Server,
    h2::{Event, H2Conn, code::*, frame},
    noise,
};

/// Sends until the server stops opening the window, and returns the bytes sent. `other` is the far end of the stream.
fn fill_window(sender: &mut H2Conn, stream: u32, other: &mut H2Conn) -> usize {
    let mut sent = 0;
    while sent < 16 << 20 {
        assert!(sender.ping() && other.ping() && sender.ping());
        let window = sender.window(stream);
        if window == 0 {
            break;
        }
        sender.send_data(stream, vec![b'x'; window], false);
        sent += window;
    }
    sent
}

#[test]
fn an_upload_is_held_to_the_pace_of_the_app() {
    let app = App::listen();
    let server = proxying_h2c(&app, "");
    let mut client = connect(&server);
    let stream = client.open("POST /", &[], false);
    let mut upstream = accept(&app);
    upstream.grants = false;
    let sent = fill_window(&mut client, stream, &mut upstream);
    assert!(sent < 1 << 20, "{sent} bytes were taken");

    client.send_data(stream, "", true);
    upstream.grants = true;
    [0, 1].into_iter().for_each(|id| upstream.grant(id, 65_535));
    assert_eq!(upstream.read_request().1.body.len(), sent);
}

#[test]
fn a_client_that_does_not_read_one_stream_holds_up_that_stream_alone() {
    let app = App::listen();
    let server = proxying_h2c(&app, "");
    let mut client = connect(&server);
    client.grants = false;
    client.grant(0, 1 << 30);
    let slow = client.open("GET /slow", &[], true);
    let mut upstream = accept(&app);
    let (theirs, _) = upstream.read_request();
    upstream.send_fields(theirs, &[":status: 200"], false);
    let sent = fill_window(&mut upstream, theirs, &mut client);
    assert!(sent < 1 << 20, "{sent} bytes were taken");

    let quick = client.open("GET /quick", &[], true);
    let (other, _) = upstream.read_request();
    upstream.reply(other, "quick");
    assert_eq!(client.read_message(quick).text(), "quick");

    upstream.send_data(theirs, "", true);
    client.grant(slow, 1 << 30);
    assert_eq!(client.read_message(slow).body.len(), sent);
}

#[test]
fn a_window_full_of_tiny_messages_waits_for_a_slow_reader_in_either_direction() {
    const COUNT: usize = 20_000;
    let app = App::listen();
    let server = proxying_h2c(&app, "");
    let shut = [(INITIAL_WINDOW_SIZE, 0)];
    let mut client = H2Conn::client(server.connect(), &shut);
    client.open("POST /", &[], false);
    let mut upstream = H2Conn::app(app.accept(), &shut);
    upstream.try_accept().unwrap();
    upstream.send_fields(1, &[":status: 200"], false);
    let messages = noise(3 * COUNT);
    for sender in [&mut client, &mut upstream] {
        sender.send(messages.chunks(3).flat_map(|message| frame(DATA, 0, 1, message)).collect::<Vec<_>>());
        sender.send_data(1, "", true);
        assert!(sender.ping());
    }
    for reader in [&mut upstream, &mut client] {
        reader.grant(1, 1 << 20);
        assert!(reader.read_message(1).body == messages);
    }
}

#[test]
fn a_window_that_opens_a_byte_at_a_time_gets_a_byte_at_a_time() {
    let server = Server::start(HELLO);
    let mut client = H2Conn::client(server.connect(), &[(INITIAL_WINDOW_SIZE, 1)]);
    let stream = client.open("GET /", &[], true);
    client.read_head(stream);
    for (index, byte) in b"hello".iter().enumerate() {
        assert_eq!(client.event(stream), Event::Data(vec![*byte], index == 4));
    }
}

#[test]
fn bytes_that_a_window_lets_through_one_by_one_are_joined_while_the_client_reads_nothing() {
    const BYTES: usize = 1000;
    let server =
        Server::start(&format!("[[site.route]]\nrespond = {{ status = 200, body = '{}' }}", "x".repeat(1 << 17)));
    let (mut client, mut other) = (H2Conn::client(server.connect(), &[(INITIAL_WINDOW_SIZE, 0)]), connect(&server));
    client.grants = false;
    client.grant(0, 1 << 30);
    // These requests fill the socket.
    for _ in 0..100 {
        let stream = client.open("GET /", &[], true);
        client.grant(stream, 1 << 17);
    }
    let stream = client.open("GET /", &[], true);
    for _ in 0..BYTES {
        client.grant(stream, 1);
        assert!(other.ping());
    }
    client.read_head(stream);
    let (mut bytes, mut frames) = (0, 0);
    while bytes < BYTES {
        let Event::Data(data, false) = client.event(stream) else { panic!("the stream has ended") };
        (bytes, frames) = (bytes + data.len(), frames + 1);
    }
    assert!(frames < BYTES / 4, "{frames} frames have waited");
}

#[test]
fn the_tiny_messages_of_a_refused_request_do_not_pile_up_while_its_answer_waits() {
    let server = Server::start(HELLO);
    let mut client = H2Conn::client(server.connect(), &[(INITIAL_WINDOW_SIZE, 0)]);
    let stream = client.open("POST /..", &[], false);
    client.send(frame(DATA, 0, stream, b"x").repeat(20_000));
    assert!(client.ping());
    client.grant(stream, 1 << 20);
    assert_eq!(client.read_message(stream).status, 400);
}
