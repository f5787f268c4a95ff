//! TLS towards clients and upstreams.

mod client_ca;
mod compression;
mod files;
mod handshake;
mod policy;
mod relay;
mod reload;
mod transfer;
mod upstreams;

use std::sync::LazyLock;

use rustls::{
    HandshakeKind, SupportedProtocolVersion,
    crypto::aws_lc_rs::default_provider,
    version::{TLS12, TLS13},
};

use crate::harness::{Authority, Identity, Server, Setup, TlsClient, TlsConn};

static CA: LazyLock<Authority> = LazyLock::new(|| Authority::new("test root"));

const VERSIONS: [&SupportedProtocolVersion; 2] = [&TLS12, &TLS13];

/// The config of a default site on `$ADDR` with the certificate that [`setup`] writes. The caller appends the first
/// route's keys.
const SITE: &str = "[[site]]\nlisten_tls = '$ADDR'\ntls = { cert = 'site.crt', key = 'site.key' }\n[[site.route]]\n";
const OK: &str = "respond = { status = 200, body = 'ok' }\n";

fn setup() -> Setup {
    Setup::new().identity("site", &CA.issue(&["localhost"]))
}

fn client(version: &'static SupportedProtocolVersion, identity: Option<&Identity>) -> TlsClient {
    CA.client_with(identity, &[version], default_provider())
}

#[track_caller]
fn connect(server: &Server) -> TlsConn {
    CA.client().connect(&server.address(), "localhost")
}

fn is_resumed(conn: &TlsConn) -> bool {
    conn.stream().conn.handshake_kind() == Some(HandshakeKind::Resumed)
}

fn presents(conn: &TlsConn, identity: &Identity) -> bool {
    conn.stream().conn.peer_certificates() == Some(&identity.chain())
}
