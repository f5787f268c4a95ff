//! Under high connection churn a listener uses `TCP_DEFER_ACCEPT`, so the kernel holds back clients that have
//! connected but sent nothing. A reload must not lose those clients.

use std::{
    fs,
    time::{Duration, Instant},
};

use crate::harness::*;

const HELLO: &str = "[[site.route]]\nrespond = 200\n[log]\naccess = false";

/// Churns connections until the listener defers, and returns the worker paused, so that the listener stays that way.
fn pause_while_deferring(server: &Server) -> Process {
    let worker = server.worker();
    wait_until("the listener to defer connections", || {
        // The worker measures churn over spans of 100 ms.
        let start = Instant::now();
        while start.elapsed() < Duration::from_millis(250) {
            let mut clients = silent_clients(server, 50);
            clients.iter_mut().for_each(|client| client.send_request("GET /", &["Connection: close"], ""));
            clients.iter_mut().for_each(|client| assert!(client.read_to_close().starts_with(b"HTTP/1.1 200")));
        }
        worker.pause();
        let defers = is_deferred(server, &server.connect());
        if !defers {
            worker.resume();
        }
        defers
    });
    worker
}

/// Whether the server's end of the connection is still in SYN_RECV, although the client has finished its handshake.
fn is_deferred(server: &Server, client: &Conn) -> bool {
    let port = client.stream().local_addr().unwrap().as_socket().unwrap().port();
    let row = format!(":{:04X} {:08X}:{port:04X} 03 ", server.port(), u32::from_ne_bytes([127, 0, 0, 1]));
    fs::read_to_string("/proc/net/tcp").unwrap().contains(&row)
}

fn silent_clients(server: &Server, count: usize) -> Vec<Conn> {
    (0..count).map(|_| server.connect()).collect()
}

fn assert_served(clients: Vec<Conn>) {
    clients.into_iter().for_each(|mut client| assert_eq!(client.get("/").status, 200));
}

#[test]
fn deferred_connections_survive_a_reload() {
    let server = Server::start(HELLO);
    let old = pause_while_deferring(&server);
    let deferred = silent_clients(&server, 20);
    old.resume();
    server.reload(HELLO);
    wait_gone(&[old]);
    assert_served(deferred);
}

#[test]
fn deferred_connections_survive_a_change_of_address() {
    let server = Server::start(HELLO);
    let old = pause_while_deferring(&server);
    server.configure(&format!("[[site]]\nlisten = ':$PORT'\n{HELLO}"));
    server.signal(Signal::SIGHUP);
    // The kernel defers a connection for only a second, so the clients connect once the new worker is serving.
    let mut to_new = wait_for("the new listener", || Conn::try_open(&server.fill("127.0.0.2:$PORT")).ok());
    assert_eq!(to_new.get("/").status, 200);
    let deferred = silent_clients(&server, 20);
    old.resume();
    wait_gone(&[old]);
    assert_served(deferred);
}
