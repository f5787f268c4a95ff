//! Scripts that keep running after their response.

use super::{site, start_script};
use crate::harness::{App, Cgi, noise, wait_gone};

#[test]
fn a_script_is_read_to_its_end_after_every_kind_of_complete_response() {
    let app = App::listen();
    for buffers in [true, false] {
        let server =
            site(&app, &format!("buffer_response = {buffers}\naccel_redirect = {{ prefix = '/x', root = 'www' }}"));
        for (number, (line, output)) in [
            ("GET /", "Content-Length: 2\n\nok"),
            ("GET /", "Content-Length: 0\n\n"),
            ("POST /", "Status: 204\n\n"),
            ("GET /", "Status: 304\n\n"),
            ("HEAD /", "Content-Length: 2\n\n"),
            ("GET /", "X-Accel-Redirect: /x/photo.jpg\n\n"),
        ]
        .into_iter()
        .enumerate()
        {
            let (mut client, mut script) = start_script(&server, &app, line);
            script.send(Cgi::stdout(output));
            let response = if line == "HEAD /" { client.read_head() } else { client.read_response() };
            assert!(response.status < 400, "{output}");
            // The connection is free for the next request, and closing it does not abort the script.
            assert_eq!(client.get("/photo.jpg").text(), "photo");
            client.reset();
            script.send([Cgi::stdout("more"), Cgi::stderr(&format!("late error {number}"))].concat());
            assert!(server.wait_error(&format!("late error {number}")).contains(&format!("for {line} request_id=")));
            script.send(Cgi::end());
            script.expect_close();
        }
    }
}

#[test]
fn a_script_that_is_silent_or_never_stops_writing_is_given_up() {
    let app = App::listen();
    let server = site(&app, "timeouts = { upstream = '1s' }");
    let (mut client, mut script) = start_script(&server, &app, "GET /");
    script.send(Cgi::stdout("Status: 204\n\n"));
    assert_eq!(client.read_response().status, 204);
    script.expect_close();
    server.wait_error("silent for timeouts.upstream");

    let server = site(&app, "");
    let (_client, mut script) = start_script(&server, &app, "GET /");
    script.send(Cgi::stdout("Status: 204\n\n"));
    let record = Cgi::stdout(noise(60_000));
    assert!((0..2000).any(|_| script.try_send(&record).is_err()));
    server.wait_error("16 MiB");
}

#[test]
fn a_script_that_streams_in_answer_to_head_is_aborted() {
    let app = App::listen();
    let server = site(&app, "");
    let (mut client, mut script) = start_script(&server, &app, "HEAD /");
    script.send(Cgi::stdout("Content-Type: text/event-stream\n\n"));
    assert_eq!(client.read_head().status, 200);
    script.expect_close();
}

#[test]
fn a_client_that_leaves_before_the_response_is_complete_aborts_the_script() {
    let app = App::listen();
    let server = site(&app, "");
    let (mut client, mut script) = start_script(&server, &app, "GET /");
    script.send(Cgi::stdout("Content-Length: 9\n\nhalf"));
    client.read_head();
    client.reset();
    script.expect_close();
}

#[test]
fn an_old_worker_waits_for_its_scripts() {
    let app = App::listen();
    let server = site(&app, "");
    let old = server.worker();
    let (mut client, mut script) = start_script(&server, &app, "GET /");
    script.send(Cgi::stdout("Status: 204\n\n"));
    client.read_response();
    drop(client);
    server.reload(&server.read("turnpike.toml"));
    std::thread::sleep(std::time::Duration::from_millis(300));
    script.send(Cgi::stderr("after the reload"));
    server.wait_error("after the reload");
    script.send(Cgi::end());
    wait_gone(&[old]);
}
