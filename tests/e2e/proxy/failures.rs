//! An app that is down, does not respond, or sends an invalid response.

use std::{net::SocketAddr, thread};

use socket2::{Domain, Socket, Type};

use super::{exchange, upstream};
use crate::harness::{App, Conn, Server, Setup, chunk, free_address, noise, reply, request};

#[test]
fn an_app_that_is_down_gives_502_and_a_line_that_names_it_and_the_cause() {
    let setup = Setup::new().var("DOWN", free_address());
    let server =
        setup.start("[[site.route]]\npath = '/unix'\nproxy = 'unix:$DIR/none.sock'\n[[site.route]]\nproxy = '$DOWN'");
    let mut client = server.connect();
    for (target, address, cause) in [("/", "$DOWN", "refused"), ("/unix", "$DIR/none.sock", "No such file")] {
        let (response, address) = (client.get(target), server.fill(address));
        assert_eq!(response.status, 502);
        assert!(!response.text().contains(&address), "{response:?}");
        assert!(server.wait_error(cause).contains(&address));
    }
}

#[test]
fn a_silent_app_gives_504_and_is_let_go() {
    let app = App::listen();
    let server = Server::proxying(&app, "timeouts = { upstream = '300ms' }");
    let (mut client, mut upstream) = exchange(&server, &app, "POST /", &["Content-Length: 0"]);
    assert_eq!(client.read_response().status, 504);
    upstream.expect_close();
    assert!(server.wait_error("timeouts.upstream").contains(app.address()));
}

#[test]
fn an_app_that_never_reads_the_body_gives_504() {
    let app = App::listen();
    for mode in ["buffer_request = true", "buffer_request = false"] {
        let server = Server::proxying(&app, &format!("timeouts = {{ upstream = '300ms' }}\n{mode}"));
        let mut client = server.connect();
        let mut writer = client.writer();
        let upload = thread::spawn(move || writer.try_send(request("POST /", &[], vec![0; 30 << 20])));
        assert_eq!(client.read_response().status, 504, "{mode}");
        drop(server);
        let _ = upload.join().unwrap();
    }
}

#[test]
fn a_connection_that_is_never_accepted_gives_504_at_the_connect_timeout() {
    // A listener whose accept queue is full drops each SYN, so a connect to it hangs.
    let address = free_address();
    let listener = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    listener.bind(&address.parse::<SocketAddr>().unwrap().into()).unwrap();
    listener.listen(0).unwrap();
    let _queued = Conn::open(&address);
    let [control, server] = ["1h", "200ms"].map(|timeout| {
        let config = format!("[[site.route]]\nproxy = '$APP'\ntimeouts = {{ connect = '{timeout}', upstream = '1h' }}");
        Setup::new().var("APP", &address).start(&config)
    });
    // If the default timeout applied to both servers, this earlier request would be answered first.
    let mut waiting = control.connect();
    waiting.send_request("GET /", &[], "");
    control.sync_workers();
    assert_eq!(server.get("/").status, 504);
    control.sync_workers();
    assert!(!waiting.is_readable());
    assert!(server.wait_error("timeouts.connect").contains(&address));
}

#[test]
fn a_malformed_or_doubtful_response_gives_502() {
    let app = App::listen();
    let server = Server::proxying(&app, "");
    let huge = format!("HTTP/1.1 200 OK\r\nA: {}\r\n\r\n", "a".repeat(70_000));
    for answer in [
        "",
        "HTTP/1.1 200 OK\r\nContent-Le",
        "SSH-2.0-OpenSSH\r\n\r\n",
        "HTTP/1.1 99 Low\r\n\r\n",
        "HTTP/1.1 099 Low\r\n\r\n",
        "HTTP/1.1 200 OK\r\nno colon\r\n\r\n",
        "HTTP/1.1 200 OK\r\nA: b\rSet-Cookie: c\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length : 2\r\n\r\nab",
        "HTTP/1.1 200 OK\r\nA: b\r\n Content-Length: 2\r\n\r\nab",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding:\r\n chunked\r\n\r\n0\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: -1\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip\r\n\r\nab",
        "HTTP/1.1 101 Unasked\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n",
        &huge,
    ] {
        let (mut client, mut upstream) = exchange(&server, &app, "POST /", &["Content-Length: 0"]);
        let _ = upstream.try_send(answer);
        drop(upstream);
        assert_eq!(client.read_response().status, 502, "{answer:.80?}");
    }
    server.wait_error("max_header_size");
}

#[test]
fn a_response_with_both_a_length_and_chunks_is_never_passed_on_with_both() {
    let app = App::listen();
    let server = Server::proxying(&app, "");
    let (mut client, mut upstream) = exchange(&server, &app, "POST /", &["Content-Length: 0"]);
    upstream.send(reply(200, &["Content-Length: 3", "Transfer-Encoding: chunked"], "5\r\nhello\r\n0\r\n\r\n"));
    let response = client.read_response();
    assert!(response.status == 502 || response.text() == "hello", "{response:?}");
}

#[test]
fn a_chunked_body_that_breaks_off_gets_no_last_chunk() {
    let app = App::listen();
    for mode in ["buffer_response = false", "buffer_response = true"] {
        let server = Server::proxying(&app, &format!("timeouts = {{ upstream = '2s' }}\n{mode}"));
        for ending in ["close", "reset", "garbage", "silence"] {
            let (mut client, mut upstream) = exchange(&server, &app, "GET /", &[]);
            upstream.send(reply(200, &["Transfer-Encoding: chunked"], chunk("half")));
            assert!(client.read_head().is_chunked());
            assert_eq!(client.read_chunk().unwrap(), b"half");
            match ending {
                "close" => upstream.half_close(),
                "reset" => upstream.reset(),
                "garbage" => upstream.send("\r\n\r\n"),
                _ => {}
            }
            client.expect_close();
        }
    }
}

#[test]
fn a_body_that_falls_short_of_its_length_ends_the_clients_connection() {
    let app = App::listen();
    let server = Server::proxying(&app, "");
    for length in [10, 3 << 20] {
        let (mut client, mut upstream) = exchange(&server, &app, "GET /", &[]);
        let announced = format!("Content-Length: {}", length + 1);
        let sender = thread::spawn(move || upstream.send(reply(200, &[&announced], noise(length))));
        assert_eq!(client.read_head().status, 200);
        assert!(noise(length).starts_with(&client.read_to_close()));
        sender.join().unwrap();
    }
    server.wait_error(app.address());
}

#[test]
fn a_reset_in_a_body_that_a_close_would_end_is_not_taken_for_its_end() {
    let app = App::listen();
    let server = Server::proxying(&app, "");
    let (mut client, mut upstream) = exchange(&server, &app, "GET /", &[]);
    upstream.send("HTTP/1.1 200 OK\r\n\r\nhalf");
    assert!(client.read_head().is_chunked());
    assert_eq!(client.read_chunk().unwrap(), b"half");
    upstream.reset();
    client.expect_close();
}

#[test]
fn an_apps_own_error_passes_as_it_is_and_is_no_failure() {
    let (broken, sound) = (App::listen().answer(|_| reply(500, &[], "its own page")), App::listen().saying("ok"));
    let server = upstream(&[broken.address(), sound.address()], "servers = ['$0', '$1']\nmax_fails = 1");
    let own =
        (0..10).map(|_| server.get("/")).filter(|response| (response.status, response.text()) == (500, "its own page"));
    assert_eq!(own.count(), 5);
}
