//! A grpcio client and server with the proxy between them.

use std::process::Command;

use super::behind_proxy;
use crate::{
    harness::{BINARY, Group, Server},
    tls::shell,
};

/// The system's Python, for which Debian installs grpcio.
const PYTHON: &str = "/usr/bin/python3";
const PEER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/http2/grpc_peer.py");

fn proxied(scheme: &str) -> (Group, Server) {
    behind_proxy(scheme, |address| {
        let mut command = Command::new(PYTHON);
        command.args([PEER, "serve", address]).args((scheme == "https").then_some("tls"));
        command
    })
}

#[test]
fn every_kind_of_call_works_with_and_without_tls_on_either_side() {
    for scheme in ["h2c", "https"] {
        let (_app, server) = proxied(scheme);
        for front in ["$ADDR", "$TLS tls"] {
            shell(&server, &format!("{PYTHON} {PEER} call {front}"));
        }
    }
}

#[test]
fn calls_and_an_open_stream_go_on_across_reloads() {
    let (_app, server) = proxied("h2c");
    shell(&server, &format!("{PYTHON} {PEER} reload $ADDR {BINARY} reload -c turnpike.toml"));
}
