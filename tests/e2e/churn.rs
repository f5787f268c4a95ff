//! Clients that connect early, while so many others come and go that the kernel holds silent ones back.

use crate::harness::*;

const HELLO: &str = "[[site.route]]\nrespond = 200";

/// A machine that is too busy for 1,000 connections a second tests the same without the holding back.
fn early_clients(server: &Server) -> Vec<Conn> {
    (0..3000).for_each(|_| assert_eq!(server.ask("GET /", &["Connection: close"], "").status, 200));
    (0..20).map(|_| server.connect()).collect()
}

fn assert_served(clients: Vec<Conn>) {
    clients.into_iter().for_each(|mut client| assert_eq!(client.get("/").status, 200));
}

#[test]
fn they_outlive_a_reload() {
    let server = Server::start(HELLO);
    let (old, early) = (server.worker(), early_clients(&server));
    server.reload(HELLO);
    wait_until("the old worker to exit", || !old.is_alive());
    assert_served(early);
}

#[test]
fn they_outlive_a_change_of_address() {
    let server = Server::start(HELLO);
    let (old, early) = (server.worker(), early_clients(&server));
    server.reload(&format!("[[site]]\nlisten = ':$PORT'\n{HELLO}"));
    wait_until("the old worker to exit", || !old.is_alive());
    assert_served(early);
}
