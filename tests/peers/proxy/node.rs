//! A Node app with WebSockets and an event stream.

use std::process::Command;

use super::behind_proxy;
use crate::harness::{Group, Server, wait_for, wait_until};

fn node(script: &str, address: &str) -> Command {
    let mut command = Command::new("node");
    command.arg(format!("{}/tests/peers/proxy/{script}", env!("CARGO_MANIFEST_DIR"))).arg(address);
    // Debian installs node-ws here.
    command.env("NODE_PATH", "/usr/share/nodejs");
    command
}

fn app() -> (Group, Server) {
    behind_proxy(|address| node("app.js", address))
}

#[test]
fn a_websocket_client_talks_to_the_app() {
    let (_app, server) = app();
    let mut client = Group::spawn(&mut node("websocket_client.js", &server.address()));
    assert!(wait_for("the client to finish", || client.exit_status()).success());
}

#[test]
fn events_arrive_as_they_are_published_and_the_app_learns_when_a_listener_goes() {
    let (_app, server) = app();
    let mut listener = server.connect();
    listener.send_request("GET /events", &[], "");
    assert_eq!(listener.read_head().header("content-type"), Some("text/event-stream"));
    for news in ["one", "two", "three"] {
        assert_eq!(server.ask("POST /publish", &[], news).status, 204);
        assert_eq!(listener.read_chunk().unwrap(), format!("data: {news}\n\n").as_bytes());
    }
    assert_eq!(server.get("/listeners").text(), "1");
    drop(listener);
    wait_until("the app to lose its listener", || server.get("/listeners").text() == "0");
}

#[test]
fn early_hints_and_trailers_pass() {
    let (_app, server) = app();
    let response = server.ask("GET /page", &["TE: trailers"], "");
    assert_eq!((response.interim[0].status, response.interim[0].header("link")), (103, Some("</a.css>; rel=preload")));
    assert_eq!((response.text(), response.trailer("server-timing")), ("page", Some("total;dur=1")));
}
