//! Spooled bodies, and large bodies that pass in constant memory.

use std::{fs, sync::mpsc, thread, time::Duration};

use super::exchange;
use crate::harness::{App, Conn, Message, Server, Setup, chunk, noise, reply, request, wait_until};

/// Starts a proxy that spools into `$DIR/spool`.
fn spooling(app: &App, server_keys: &str, route_keys: &str) -> Server {
    let setup = Setup::new().var("APP", app.address());
    setup.open_dir("spool");
    setup.start(&format!("[server]\ntemp_dir = 'spool'\n{server_keys}\n[[site.route]]\nproxy = '$APP'\n{route_keys}"))
}

fn spool_files(server: &Server) -> usize {
    server.worker().descriptors().iter().filter(|path| path.starts_with(server.path("spool"))).count()
}

#[test]
fn the_app_is_not_troubled_until_the_whole_body_is_there() {
    let app = App::listen();
    let server = spooling(&app, "", "");
    let body = noise(5 << 20);
    let mut client = server.connect();
    client.send_request("POST /", &["Transfer-Encoding: chunked"], chunk(&body));
    wait_until("a spool file", || spool_files(&server) == 1);
    assert_eq!(fs::read_dir(server.path("spool")).unwrap().count(), 0, "the spool file has a name");
    assert!(app.try_accept().is_none());

    client.send(chunk(""));
    let mut upstream = app.accept();
    let request = upstream.read_request();
    assert_eq!(request.header("content-length"), Some(&*body.len().to_string()), "many apps cannot read chunks");
    assert!(request.body == body);
    upstream.send(reply(200, &[], ""));
    client.read_response();
    wait_until("the spool file to go", || spool_files(&server) == 0);
}

#[test]
fn past_max_spool_an_upload_is_streamed_until_room_is_given_back() {
    let app = App::listen();
    let server = spooling(&app, "max_spool = '4m'", "");
    let upload = request("POST /", &[], noise(3 << 20));
    let mut first = server.connect();
    first.send(&upload);
    let mut held = app.accept();

    let mut second = server.connect();
    second.send(&upload[..1000]);
    app.accept().read_head();
    server.wait_error("max_spool");

    held.read_request();
    held.send(reply(200, &["Connection: close"], ""));
    assert_eq!(first.read_response().status, 200);
    let mut abandoned = server.connect();
    abandoned.send(&upload[..2 << 20]);
    abandoned.half_close();
    abandoned.read_to_close();
    wait_until("the spool files to go", || spool_files(&server) == 0);

    for _ in 0..3 {
        let mut client = server.connect();
        client.send(&upload[..2 << 20]);
        wait_until("a spool file", || spool_files(&server) == 1);
        drop(client);
        wait_until("the spool file to go", || spool_files(&server) == 0);
    }
}

#[test]
fn spool_files_go_to_var_tmp_unless_tmpdir_names_a_place() {
    for (tmpdir, expected) in [("", "/var/tmp"), ("/tmp", "/tmp")] {
        let server = Setup::new().env("TMPDIR", tmpdir).start("[[site.route]]\nproxy = 1");
        let mut client = server.connect();
        client.send_request("POST /", &["Transfer-Encoding: chunked"], chunk(noise(300_000)));
        wait_until(expected, || {
            server.worker().descriptors().iter().any(|path| path.parent() == Some(expected.as_ref()))
        });
    }
}

#[test]
fn check_warns_of_a_missing_temp_dir_where_a_body_may_need_it() {
    let setup = Setup::new();
    for (action, warns) in [("proxy = 3000", true), ("respond = 200", false)] {
        setup.configure(&format!("[server]\ntemp_dir = 'missing'\n[[site.route]]\n{action}"));
        let outcome = setup.cli(&["check"]);
        assert_eq!((outcome.code, outcome.stderr.contains("server.temp_dir")), (Some(0), warns), "{outcome:?}");
    }
}

#[test]
fn a_spooled_body_leaves_even_when_no_descriptor_is_left() {
    let app = App::listen();
    let setup = Setup::new().ulimit("-n 64");
    setup.open_dir("spool");
    let server = setup.var("APP", app.address()).start(
        "[server]\nmax_connections = 1000\nheader_timeout = '1h'\ntemp_dir = 'spool'\n\
         [upstream.app]\nservers = '$APP'\nkeepalive = { idle = '1h' }\n\
         [[site.route]]\nproxy = 'app'\ntimeouts = { upstream = '1h' }",
    );
    let (mut client, mut pooled) = exchange(&server, &app, "GET /", &[]);
    pooled.send(reply(200, &[], ""));
    client.read_response();

    let open = || server.worker().descriptors().len();
    let before = open();
    client.send_request("POST /", &["Transfer-Encoding: chunked"], chunk(noise(1 << 20)));
    wait_until("a spool file", || open() > before);
    let _crowd: Vec<_> = (open()..64).map(|_| server.connect()).collect();
    wait_until("the last descriptor to be taken", || open() == 64);
    client.send(chunk(""));
    assert!(pooled.read_request().body == noise(1 << 20));
    pooled.send(reply(200, &[], ""));
    assert_eq!(client.read_response().status, 200);
}

#[test]
fn buffer_response_frees_the_app_before_a_slow_client_has_read() {
    let app = App::listen();
    let server = spooling(&app, "", "buffer_response = true");
    let body = noise(40 << 20);
    let (mut client, mut upstream) = exchange(&server, &app, "GET /", &[]);
    upstream.send(reply(200, &["Connection: close"], &body));
    upstream.expect_close();
    assert!(spool_files(&server) > 0);
    assert!(client.read_response().body == body);
    wait_until("the spool file to go", || spool_files(&server) == 0);
}

#[test]
fn a_response_past_max_spool_goes_on_at_the_clients_pace() {
    let app = App::listen();
    let server = spooling(&app, "max_spool = '1m'", "buffer_response = true");
    let (mut client, mut upstream) = exchange(&server, &app, "GET /", &[]);
    let sender = thread::spawn(move || upstream.send(reply(200, &[], noise(40 << 20))));
    server.wait_error("max_spool");
    assert!(client.read_response().body == noise(40 << 20));
    sender.join().unwrap();
}

/// How many megabytes pass each way. `TURNPIKE_TEST_MEGABYTES=5120` makes it 5 GB.
fn megabytes() -> usize {
    std::env::var("TURNPIKE_TEST_MEGABYTES").map_or(128, |value| value.parse().unwrap())
}

const BLOCK: usize = 1 << 20;

/// Marks a block as the `n`th of a large body, so that a lost or repeated block shows.
fn number_block(block: &mut [u8], n: usize) {
    for page in block.chunks_mut(4096) {
        page[..8].copy_from_slice(&(n as u64).to_le_bytes());
    }
}

/// Sends the large body.
fn send_large_body(conn: &mut Conn, is_chunked: bool) {
    let mut block = noise(BLOCK);
    for n in 0..megabytes() {
        number_block(&mut block, n);
        if is_chunked { conn.send(chunk(&block)) } else { conn.send(&block) }
    }
    if is_chunked {
        conn.send(chunk(""));
    }
}

/// Checks each byte of the large body. It first pauses, so that a proxy without backpressure would grow.
fn check_large_body(conn: &mut Conn, mut head: Message) {
    thread::sleep(Duration::from_millis(500));
    let (mut block, mut unchecked, mut n) = (noise(BLOCK), Vec::new(), 0);
    conn.stream_body(&mut head, |piece| {
        unchecked.extend_from_slice(piece);
        while unchecked.len() >= BLOCK {
            number_block(&mut block, n);
            assert!(unchecked.starts_with(&block), "megabyte {n} has changed");
            unchecked = unchecked.split_off(BLOCK);
            n += 1;
        }
    });
    assert_eq!((n, unchecked.len()), (megabytes(), 0));
}

fn assert_large_bodies_pass_in_flat_memory(route_keys: &str, is_chunked: bool) {
    let app = App::listen();
    let server = spooling(&app, "max_spool = '16g'", &format!("max_body = false\n{route_keys}"));
    let (mut client, mut upstream) = exchange(&server, &app, "GET /", &[]);
    upstream.send(reply(200, &["Connection: close"], ""));
    client.read_response();
    let before = server.worker().rss();

    let length = format!("Content-Length: {}", megabytes() << 20);
    let framing = if is_chunked { "Transfer-Encoding: chunked" } else { &length };
    thread::scope(|scope| {
        let (has_read_all, app_has_read_all) = mpsc::channel();
        let client_side = scope.spawn(move || {
            client.send_request("POST /", &[framing], "");
            send_large_body(&mut client, is_chunked);
            // With a spooled body, the app may take longer to read it all than the harness's read timeout.
            app_has_read_all.recv().unwrap();
            let head = client.read_head();
            assert_eq!(head.status, 200);
            check_large_body(&mut client, head);
        });
        // Spooling has no fixed duration, so this wait has no deadline. The client's write timeout catches a stall.
        let mut upstream = loop {
            assert!(!client_side.is_finished(), "the app was never asked");
            match app.try_accept() {
                Some(upstream) => break upstream,
                None => thread::sleep(Duration::from_millis(10)),
            }
        };
        let head = upstream.read_head();
        check_large_body(&mut upstream, head);
        has_read_all.send(()).unwrap();
        upstream.send(reply(200, &[framing], ""));
        send_large_body(&mut upstream, is_chunked);
    });
    let growth = server.worker().peak_rss().saturating_sub(before);
    assert!(growth < 16 << 20, "the worker grew by {growth} bytes");
}

#[test]
fn large_counted_bodies_stream_in_flat_memory() {
    assert_large_bodies_pass_in_flat_memory("buffer_request = false", false);
}

#[test]
fn large_chunked_bodies_stream_in_flat_memory() {
    assert_large_bodies_pass_in_flat_memory("buffer_request = false", true);
}

#[test]
fn large_bodies_are_spooled_in_flat_memory() {
    assert_large_bodies_pass_in_flat_memory("buffer_response = true", false);
}

#[test]
fn no_content_type_turns_buffering_off() {
    let app = App::listen().saying("ok");
    let headers = ["Content-Type: application/grpc-web", "Transfer-Encoding: chunked"];
    Server::proxying(&app, "").ask("POST /", &headers, [chunk("body"), chunk("")].concat());
    assert_eq!(app.last_request().header("content-length"), Some("4"));
}
