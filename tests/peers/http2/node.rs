//! Node's `http2` module as the client and as the app, with the proxy between them.

use std::process::Command;

use super::behind_proxy;
use crate::tls::shell;

const PEER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/http2/node_peer.js");

#[test]
fn bodies_trailers_early_answers_and_goaways_work_with_and_without_tls_on_either_side() {
    for scheme in ["h2c", "https"] {
        let (_app, server) = behind_proxy(scheme, |address| {
            let mut command = Command::new("node");
            command.args([PEER, "serve", &format!("{scheme}://{address}")]);
            command
        });
        for url in ["http://$ADDR", "https://$TLS"] {
            assert_eq!(shell(&server, &format!("timeout 120 node {PEER} call {url}")), "done\n");
        }
    }
}
