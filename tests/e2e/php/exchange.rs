//! Bodies to and from a script, and responders that misbehave.

use super::{site, start_script};
use crate::harness::{App, Cgi, chunk, noise};

#[test]
fn an_upload_arrives_whole_and_with_its_length_however_it_is_sent() {
    let app = App::listen().echoing_cgi();
    for keys in ["", "buffer_request = false"] {
        let server = site(&app, keys);
        let mut client = server.connect();
        for body in [1, 65_535, 65_536, 1 << 20].map(noise) {
            let chunks: Vec<_> = body.chunks(70_000).flat_map(chunk).chain(*b"0\r\nX-Sum: 1\r\n\r\n").collect();
            for (headers, sent) in [(&[][..], &body), (&["Transfer-Encoding: chunked"], &chunks)] {
                let response = client.ask("PUT /a.php", headers, sent);
                assert_eq!(response.param("CONTENT_LENGTH"), Some(&*body.len().to_string()));
                assert!(response.body == body && response.param("HTTP_TRANSFER_ENCODING").is_none());
            }
        }
    }
}

#[test]
fn an_empty_upload_has_a_length_too() {
    let app = App::listen().echoing_cgi();
    let server = site(&app, "");
    assert_eq!(server.ask("PUT /a.php", &["Content-Length: 0"], "").param("CONTENT_LENGTH"), Some("0"));
    assert_eq!(server.get("/a.php").param("CONTENT_LENGTH"), None);
}

#[test]
fn output_streams_and_standard_error_goes_to_the_log() {
    let app = App::listen();
    let server = site(&app, "");
    let (mut client, mut script) = start_script(&server, &app, "GET /a.php?token=1");
    script.send(
        [Cgi::stdout("Status: 404 Not"), Cgi::stderr("PHP Warning: a\nb\n"), Cgi::stdout(" Found\r\nA: 1\r\n\r\none")]
            .concat(),
    );
    let head = client.read_head();
    assert_eq!((head.status, head.header("a"), head.header("status")), (404, Some("1"), None));
    assert_eq!(client.read_chunk().unwrap(), b"one");
    script.send([Cgi::stdout("two"), Cgi::end()].concat());
    assert_eq!((client.read_chunk().unwrap(), client.read_chunk()), (b"two".to_vec(), None));
    assert!(server.wait_error("PHP Warning").contains("PHP Warning: a\\nb, for GET /a.php request_id="));
    script.expect_close();
}

#[test]
fn the_client_gets_no_more_than_the_declared_length_and_waits_for_no_more() {
    let app = App::listen();
    let server = site(&app, "");
    let (mut client, mut script) = start_script(&server, &app, "GET /");
    script.send(Cgi::stdout("Content-Length: 2\n\nokHTTP/1.1 200 OK\r\n\r\n"));
    assert_eq!(client.read_response().text(), "ok");
    assert_eq!(client.get("/photo.jpg").text(), "photo");

    let (mut client, mut script) = start_script(&server, &app, "HEAD /");
    script.send([Cgi::stdout("Content-Length: 9\n\n"), Cgi::end()].concat());
    assert_eq!(client.read_head().header("content-length"), Some("9"));
    assert_eq!(client.get("/photo.jpg").text(), "photo");
}

#[test]
fn a_script_that_dies_in_its_body_leaves_the_response_unfinished() {
    let app = App::listen();
    let server = site(&app, "");
    let (mut client, mut script) = start_script(&server, &app, "GET /");
    script.send(Cgi::stdout("A: 1\n\nhalf"));
    client.read_head();
    assert_eq!(client.read_chunk().unwrap(), b"half");
    drop(script);
    assert_eq!(client.read_to_close(), b"");
}

#[test]
fn an_answer_that_is_no_response_gives_502_and_its_cause() {
    let app = App::listen();
    let server = site(&app, "");
    for (answer, cause) in [
        (b"HTTP/1.1 400 Bad Request\r\n\r\n".to_vec(), "not FastCGI"),
        (Cgi::end(), "ends in its head"),
        (Cgi::stdout("<html>\n\n"), "valid head"),
        (Cgi::stdout(format!("A: {}", "a".repeat(60_000))).repeat(2), "server.max_header_size"),
        (vec![1, 3, 0, 1, 0, 8, 0, 0, 0, 0, 0, 0, 2, 0, 0, 0], "overloaded"),
    ] {
        let (mut client, mut script) = start_script(&server, &app, "POST /");
        script.send(answer);
        assert_eq!(client.read_response().status, 502);
        server.wait_error(cause);
    }
}

#[test]
fn a_header_that_no_record_holds_is_the_clients_fault() {
    let app = App::listen();
    let server = site(&app, "[server]\nmax_header_size = '1m'");
    assert_eq!(server.ask("GET /", &[&format!("X-A: {}", "a".repeat(70_000))], "").status, 431);
}
