//! A peer that reads slowly is making progress, even if the socket is not reported writable for longer than the
//! timeout.

use std::{
    io::{Read, Write},
    thread,
    time::Duration,
};

use socket2::Socket;

use crate::harness::{App, Authority, Conn, Server, Setup, chunk, noise, reply, request};

/// A body length that exceeds the kernel's socket buffers.
const LENGTH: usize = 12 << 20;

/// Keeps the receive buffer from growing, so that the window opens in small steps.
fn limit_receive_buffer(socket: &Socket) -> std::io::Result<()> {
    socket.set_recv_buffer_size(64 << 10)
}

fn connect(server: &Server) -> Conn {
    Conn::open_with(&server.address(), limit_receive_buffer).unwrap()
}

/// Reads slowly for four seconds, twice the tests' timeout, and then reads the rest at once.
#[track_caller]
fn read_slowly(conn: &mut Conn<impl Read + Write>, length: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    for _ in 0..40 {
        thread::sleep(Duration::from_millis(100));
        bytes.extend(conn.read_bytes(32 << 10));
    }
    bytes.extend(conn.read_bytes(length - bytes.len()));
    bytes
}

#[track_caller]
fn download(client: &mut Conn<impl Read + Write>) {
    client.send_request("GET /big", &[], "");
    assert_eq!(client.read_head().status, 200);
    assert!(read_slowly(client, LENGTH) == noise(LENGTH));
}

#[test]
fn a_slow_client_gets_a_whole_file() {
    let server =
        Setup::new().file("www/big", noise(LENGTH)).start("[[site.route]]\nroot = 'www'\ntimeouts.send = '2s'");
    download(&mut server.connect());
}

#[test]
fn a_slow_client_that_stops_reading_is_reset() {
    let server =
        Setup::new().file("www/big", noise(LENGTH)).start("[[site.route]]\nroot = 'www'\ntimeouts.send = '500ms'");
    let mut client = connect(&server);
    client.send_request("GET /big", &[], "");
    client.read_bytes(256 << 10);
    server.wait_error("timeouts.send");
    assert!(client.read_to_close().len() < LENGTH / 2);
}

#[test]
fn a_slow_client_gets_a_whole_file_over_tls() {
    let authority = Authority::new("ca");
    let server = Setup::new().file("www/big", noise(LENGTH)).identity("site", &authority.issue(&["localhost"])).start(
        "[[site]]\nlisten_tls = '$ADDR'\nhosts = 'localhost'\ntls = { cert = 'site.crt', key = 'site.key' }\n\
         [[site.route]]\nroot = 'www'\ntimeouts.send = '2s'",
    );
    download(&mut authority.client().secure(connect(&server), "localhost").unwrap());
}

#[test]
fn a_slow_client_gets_a_whole_spliced_response() {
    let app = App::listen().answer(|_| reply(200, &[], noise(LENGTH)));
    let server = Server::proxying(&app, "timeouts.send = '2s'");
    download(&mut connect(&server));
}

#[test]
fn a_slow_client_keeps_its_tunnel() {
    let upgrade = ["Connection: upgrade", "Upgrade: websocket"];
    let app = App::listen().script(move |mut conn| {
        conn.read_head();
        conn.send([reply(101, &upgrade, ""), noise(LENGTH)].concat());
    });
    let server = Server::proxying(&app, "timeouts.send = '2s'");
    let mut client = connect(&server);
    assert_eq!(client.ask("GET /", &upgrade, "").status, 101);
    assert!(read_slowly(&mut client, LENGTH) == noise(LENGTH));
}

/// Sends an upload to an app that reads `length` bytes of it slowly, and then answers.
#[track_caller]
fn upload(keys: &str, bytes: Vec<u8>, length: usize) {
    let app = App::listen();
    let server = Server::proxying(&app, &format!("timeouts.upstream = '2s'\n{keys}"));
    let mut client = server.connect();
    let mut writer = client.writer();
    let sender = thread::spawn(move || writer.send(bytes));
    let mut upstream = app.accept();
    limit_receive_buffer(upstream.stream()).unwrap();
    upstream.read_head();
    read_slowly(&mut upstream, length);
    upstream.send(reply(200, &[], ""));
    assert_eq!(client.read_response().status, 200);
    sender.join().unwrap();
}

#[test]
fn a_slow_app_gets_a_whole_spooled_upload() {
    upload("", request("PUT /", &[], noise(LENGTH)), LENGTH);
}

#[test]
fn a_slow_app_gets_a_whole_streamed_upload() {
    let body = [chunk(noise(LENGTH)), chunk("")].concat();
    upload("buffer_request = false", request("PUT /", &["Transfer-Encoding: chunked"], body), LENGTH);
}

#[test]
fn a_slow_app_gets_the_end_of_an_upload_that_the_kernel_has_taken_whole() {
    upload("", request("PUT /", &[], noise(1280 << 10)), 1280 << 10);
}
