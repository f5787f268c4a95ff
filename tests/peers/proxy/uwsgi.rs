//! A WSGI app on a real uWSGI, over the uwsgi protocol.

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{Conn, Group, Server, Setup, chunk, free_address, noise, wait_until};

const APP: &str = "
import json, uwsgi
from wsgiref.util import request_uri

def application(environ, start_response):
    path = environ['PATH_INFO']
    if path == '/socket':
        uwsgi.websocket_handshake()
        uwsgi.websocket_send(uwsgi.websocket_recv().upper())
        return []
    if path == '/stream':
        start_response('201 Created', [])
        return (b'x' * 1000 for _ in range(500))
    seen = {'url': request_uri(environ), 'mount': environ['SCRIPT_NAME'], 'path': path}
    body = environ['wsgi.input'].read() or json.dumps(seen).encode()
    start_response('200 OK', [('Content-Length', str(len(body)))])
    return [body]
";

fn start() -> (Group, Server) {
    let address = free_address();
    let setup = Setup::new().file("app.py", APP).var("APP", &address);
    let mut command = Command::new("uwsgi");
    command.args(["--plugin=python3", "--wsgi-file=app.py", "--need-app", "--logto=uwsgi.log", "--socket", &address]);
    let mut app = Group::spawn(command.current_dir(setup.dir()));
    wait_until("uWSGI to listen", || {
        assert_eq!(app.exit_status(), None, "uWSGI exited as it started");
        Conn::try_open(&address).is_ok()
    });
    let routes =
        "[[site.route]]\nprefix = '/shop'\nstrip_prefix = true\nuwsgi = '$APP'\n[[site.route]]\nuwsgi = '$APP'";
    (app, setup.start(routes))
}

#[test]
fn the_app_rebuilds_the_url_and_bodies_pass_both_ways() {
    let (_app, server) = start();
    let mut client = server.connect();
    for (target, mount, path) in [("/a%20b?c=d", "", "/a b"), ("/shop/cart", "/shop", "/cart"), ("/shop", "/shop", "")]
    {
        let response = client.ask(&format!("GET {target}"), &["Host: shop.test"], "");
        let expected = json!({ "url": format!("http://shop.test{target}"), "mount": mount, "path": path });
        assert_eq!(serde_json::from_slice::<Value>(&response.body).unwrap(), expected);
    }
    let body = noise(2 << 20);
    assert!(client.ask("PUT /", &[], &body).body == body);
    assert!(client.ask("POST /", &["Transfer-Encoding: chunked"], [chunk(&body), chunk("")].concat()).body == body);
    assert!(client.ask("HEAD /stream", &[], "").body.is_empty());
    let streamed = client.get("/stream");
    assert_eq!((streamed.status, streamed.body.len()), (201, 500_000));
}

#[test]
fn uwsgi_answers_a_request_that_came_over_http2() {
    let (_app, server) = start();
    let outcome = server.shell(&format!("curl -sS --http2-prior-knowledge -d hello http://{}/", server.address()));
    assert_eq!(outcome.stdout, "hello", "{outcome:?}");
}

#[test]
fn a_websocket_of_uwsgi_works() {
    let (_app, server) = start();
    let mut client = server.connect();
    let key = "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==";
    client.send_request("GET /socket", &["Connection: upgrade", "Upgrade: websocket", key], "");
    assert_eq!(client.read_head().status, 101);
    client.send(b"\x81\x82\0\0\0\0hi");
    client.expect(b"\x81\x02HI");
}

#[test]
fn the_log_names_the_buffer_that_a_large_cookie_overflows() {
    let (_app, server) = start();
    assert_eq!(server.ask("GET /", &[&format!("Cookie: a={}", "b".repeat(5000))], "").status, 502);
    server.wait_error("uWSGI's buffer-size");
    assert_eq!(server.get("/").status, 200);
}
