//! One worker serves many clients at once, whatever any one of them does.

use super::MIRROR;
use crate::harness::{App, Conn, Server, Setup, noise, reply, request, wait_until};

#[test]
fn a_hundred_requests_to_a_slow_app_overlap_on_one_worker() {
    let app = App::listen();
    let server = Server::proxying(&app, "");
    let mut clients: Vec<_> = (0..100).map(|_| server.connect()).collect();
    for (n, client) in clients.iter_mut().enumerate() {
        client.send_request(&format!("GET /{n}"), &[], "");
    }
    // The app answers no request until it has received them all.
    let mut upstreams: Vec<_> = (0..100).map(|_| app.accept()).collect();
    let requests: Vec<_> = upstreams.iter_mut().map(Conn::read_request).collect();
    for (upstream, request) in upstreams.iter_mut().zip(requests).rev() {
        upstream.send(reply(200, &[], request.target));
    }
    for (n, client) in clients.iter_mut().enumerate() {
        assert_eq!(client.read_response().text(), format!("/{n}"));
    }
}

/// Queues `count` pipelined requests for `/greedy` and then another client's request, all while the worker is paused.
/// The access log must show that the other client was served before the last of them had finished.
///
/// The responses must fit the socket buffers. A worker that meets a full socket moves on to other clients anyway, and
/// the test would pass without the budget that limits each task's turn.
fn assert_worker_takes_turns(server: &Server, count: usize) {
    let (mut greedy, mut other) = (server.connect(), server.connect());
    // The first requests fill the file cache and make the kernel grow the socket buffers.
    (0..3).for_each(|_| assert_eq!(greedy.get("/greedy?warm").status, 200));
    assert_eq!(other.get("/").status, 200);
    let worker = server.worker();
    worker.pause();
    greedy.send(request("GET /greedy?queued", &[], "").repeat(count));
    other.send_request("GET /other", &[], "");
    worker.resume();

    assert_eq!(other.read_response().status, 200);
    (0..count).for_each(|_| assert_eq!(greedy.read_response().status, 200));
    wait_until("all requests to be logged", || server.access_log().matches("/greedy?queued").count() == count);
    server.wait_access("/other");
    let log = server.access_log();
    assert!(log.find("/other") < log.rfind("/greedy?queued"), "the other client had to wait until the end");
}

#[test]
fn a_download_whose_socket_never_fills_starves_nobody() {
    let file = "[[site.route]]\npath = '/greedy'\nroot = 'www'";
    let config = format!("[server]\nfile_cache = {{ check_every = '1h' }}\n{file}\n{MIRROR}");
    // The file is longer than the 2 MiB that one call of sendfile may move.
    assert_worker_takes_turns(&Setup::new().file("www/greedy", noise(2200 << 10)).start(&config), 1);
}

#[test]
fn a_client_that_pipelines_without_pause_starves_nobody() {
    assert_worker_takes_turns(&Server::start(MIRROR), 500);
}

#[test]
fn a_client_that_pipelines_and_never_reads_is_held_back() {
    let server = Server::start(&format!("[log]\naccess = false\n{MIRROR}"));
    server.get("/");
    let before = server.worker().rss();
    let mut non_reader = server.connect();
    non_reader.stream().set_write_timeout(Some(std::time::Duration::from_secs(1))).unwrap();
    let batch = request(&format!("GET /{}", "a".repeat(1000)), &[], "").repeat(1000);
    assert!((0..200).any(|_| non_reader.try_send(&batch).is_err()), "200 MB of requests were taken in");
    assert_eq!(server.get("/").status, 200);
    assert!(server.worker().peak_rss() < before + (16 << 20));
}

#[test]
fn clients_that_stall_in_their_heads_hold_up_nobody() {
    let server = Server::start(&format!("[server]\nheader_timeout = '1h'\n{MIRROR}"));
    let mut stalled: Vec<_> = (0..300).map(|_| server.connect()).collect();
    for client in &mut stalled {
        client.send("GET / HTTP/1.1\r\nHo");
    }
    assert_eq!(server.get("/").status, 200);
    for client in &mut stalled {
        client.send("st: x\r\n\r\n");
        assert_eq!(client.read_response().status, 200);
    }
}
