//! The limits of a gRPC call, which may be quiet for long and carry any number of messages.

use std::{thread, time::Duration};

use crate::harness::{App, Server, Setup, h2::H2Conn};

const GRPC: &str = "content-type: application/grpc+proto";

fn proxy(app: &App, scheme: &str, keys: &str) -> (Server, H2Conn) {
    let config = format!("[[site.route]]\nproxy = '{scheme}://$APP'\n{keys}");
    let server = Setup::new().var("APP", app.address()).start(&config);
    let client = H2Conn::client(server.connect(), &[]);
    (server, client)
}

fn message(length: u32) -> Vec<u8> {
    [&[0][..], &length.to_be_bytes(), &vec![b'x'; length as usize]].concat()
}

#[test]
fn a_quiet_call_outlasts_the_timeouts_of_a_request() {
    let app = App::listen();
    let (_server, mut client) = proxy(&app, "h2c", "timeouts = { body = '100ms', upstream = '100ms' }");
    let call = client.open("POST /", &[GRPC], false);
    let mut upstream = H2Conn::app(app.accept(), &[]);
    thread::sleep(Duration::from_millis(400));
    client.send_data(call, message(1), true);
    let (stream, request) = upstream.read_request();
    assert_eq!(request.body, message(1));
    thread::sleep(Duration::from_millis(400));
    upstream.reply(stream, "ok");
    assert_eq!(client.read_message(call).text(), "ok");
}

#[test]
fn a_call_ends_after_the_tunnel_timeout() {
    for (ends, status) in [(true, 504), (false, 408)] {
        let app = App::listen();
        let (server, mut client) = proxy(&app, "h2c", "timeouts = { tunnel = '200ms', body = '1h', upstream = '1h' }");
        let call = client.open("POST /", &[GRPC], ends);
        let _upstream = H2Conn::app(app.accept(), &[]);
        assert_eq!(client.read_head(call).0.status, status);
        server.wait_error("timeouts.tunnel");
    }
}

#[test]
fn max_body_holds_for_each_message_and_not_for_their_sum() {
    let app = App::listen();
    let (_server, mut client) = proxy(&app, "h2c", "max_body = '1k'");
    let (call, body) = (client.open("POST /", &[GRPC], false), message(1000).repeat(20));
    client.send_data(call, &body, true);
    let mut upstream = H2Conn::app(app.accept(), &[]);
    let (stream, request) = upstream.read_request();
    upstream.reply(stream, "ok");
    assert!(request.body == body && client.read_message(call).status == 200);

    for (header, sent) in [(GRPC, message(2000)), (GRPC, vec![b'x'; 2000]), ("content-type: application/grpcx", body)] {
        let app = App::listen();
        let (_server, mut client) = proxy(&app, "h2c", "max_body = '1k'");
        let call = client.open("POST /", &[header], false);
        let _upstream = H2Conn::app(app.accept(), &[]);
        client.send_data(call, sent, true);
        assert_eq!(client.read_head(call).0.status, 413);
    }
}

#[test]
fn the_content_type_lifts_no_limit_towards_an_http1_app() {
    let app = App::listen();
    let (_server, mut client) =
        proxy(&app, "http", "max_body = '1k'\nbuffer_request = false\ntimeouts.upstream = '200ms'");
    let call = client.open("POST /", &[GRPC], false);
    client.send_data(call, message(100).repeat(20), true);
    assert_eq!(client.read_head(call).0.status, 413);
    let call = client.open("POST /", &[GRPC], true);
    assert_eq!(client.read_head(call).0.status, 504);
}
