//! `buffer_response`, which is on by default for `php`.

use std::thread;

use super::{site, start_script};
use crate::harness::{App, Cgi, h2::H2Conn, noise};

/// A body length that exceeds the socket buffers between a script and its client.
const LARGE: usize = 24 << 20;

fn large_response(headers: &str) -> Vec<u8> {
    let head = Cgi::stdout(format!("{headers}Content-Length: {LARGE}\n\n"));
    [head, noise(LARGE).chunks(50_000).map(Cgi::stdout).collect::<Vec<_>>().concat(), Cgi::end()].concat()
}

#[test]
fn a_client_cannot_hold_a_script_by_asking_for_an_upgrade() {
    let app = App::listen();
    let server = site(&app, "");
    let mut client = server.connect();
    client.send_request("GET /", &["Connection: upgrade", "Upgrade: websocket"], "");
    let mut script = app.accept();
    Cgi::read(&mut script);
    script.send(large_response(""));
    script.expect_close();
    assert!(client.read_response().body == noise(LARGE));
}

#[test]
fn a_stalled_http2_stream_holds_no_script() {
    let app = App::listen();
    let server = site(&app, "");
    let mut client = H2Conn::client(server.connect(), &[]);
    let stream = client.open("GET /", &[], true);
    let mut script = app.accept();
    Cgi::read(&mut script);
    script.send(large_response(""));
    script.expect_close();
    assert!(client.read_message(stream).body == noise(LARGE));
}

#[test]
fn the_setting_or_the_script_can_turn_spooling_off() {
    let app = App::listen();
    for (keys, headers) in [("buffer_response = false", ""), ("", "X-Accel-Buffering: No\n")] {
        let server = site(&app, keys);
        let (mut client, mut script) = start_script(&server, &app, "GET /");
        let output = large_response(headers);
        let sender = thread::spawn(move || script.send(output));
        let mut response = client.read_head();
        thread::sleep(std::time::Duration::from_millis(700));
        assert!(!sender.is_finished(), "the script ran ahead with {keys}{headers}");
        client.read_body(&mut response);
        assert!(response.body == noise(LARGE));
    }
}

#[test]
fn slow_downloads_leave_spool_space_for_uploads() {
    let app = App::listen();
    let server = site(&app, "[server]\nmax_spool = '8m'");
    let (mut reader, mut script) = start_script(&server, &app, "GET /");
    thread::spawn(move || script.send(large_response("")));
    server.wait_error("max_spool");

    let mut uploader = server.connect();
    uploader.send_request("PUT /", &[], noise(1 << 20));
    assert!(Cgi::read(&mut app.accept()).stdin == noise(1 << 20));
    assert!(reader.read_response().body == noise(LARGE));
}

#[test]
fn explain_shows_the_default_of_the_action() {
    let app = App::listen();
    let server = site(&app, "prefix = '/a.php'\n[[site.route]]\nproxy = 1");
    for (path, expected) in [("/a.php", "buffer_response = true"), ("/b", "buffer_response = false")] {
        let text = server.cli(&["explain", &format!("http://$ADDR{path}")]).stdout;
        assert!(text.contains(expected), "{text}");
    }
}
