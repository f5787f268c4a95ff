//! The reverse proxy, against apps that misbehave on purpose.

mod addresses;
mod balancing;
mod buffering;
mod drain;
mod failures;
mod forwarding;
mod grpc;
mod header_rules;
mod headers;
mod health;
mod logins;
mod loops;
mod overrides;
mod relay;
mod replacements;
mod retries;
mod retry_on;
mod slow_peers;
mod streams;
mod upgrades;
mod uploads;
mod uwsgi;

use crate::harness::{App, Conn, Server, Setup};

/// Starts a server with one route to `[upstream.app]`, which gets `keys`. `$0`, `$1` and so on stand for `addresses`.
#[track_caller]
fn upstream(addresses: &[&str], keys: &str) -> Server {
    let setup =
        addresses.iter().enumerate().fold(Setup::new(), |setup, (n, address)| setup.var(&n.to_string(), address));
    setup.start(&upstream_config(keys))
}

fn upstream_config(keys: &str) -> String {
    format!("[[site.route]]\nproxy = 'app'\n[upstream.app]\n{keys}")
}

/// Sends `count` GETs on one connection, and returns their bodies joined. Each must succeed.
#[track_caller]
fn answers(server: &Server, count: usize) -> String {
    let mut client = server.connect();
    let mut bodies = String::new();
    for _ in 0..count {
        let response = client.get("/");
        assert_eq!(response.status, 200, "after {bodies:?}");
        bodies += response.text();
    }
    bodies
}

/// Sends a request with no body, and returns the client and the app's end once the app has read it.
#[track_caller]
fn exchange(server: &Server, app: &App, line: &str, headers: &[&str]) -> (Conn, Conn) {
    let mut client = server.connect();
    client.send_request(line, headers, "");
    let mut upstream = app.accept();
    upstream.read_head();
    (client, upstream)
}
