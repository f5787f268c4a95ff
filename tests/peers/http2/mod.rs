//! HTTP/2 with other people's clients, servers and test suite.

mod clients;
mod conformance;
mod grpc;

use crate::{
    harness::{Server, Setup, free_address},
    tls::self_sign,
};

/// A directory with `site.crt` and `site.key`, for the name `localhost`.
fn certified() -> Setup {
    self_sign("ecparam -genkey -name prime256v1 -out site.key")
}

/// A site on `$TLS` with TLS and on `$ADDR` without. `routes` goes on with its first route's keys.
fn start(setup: Setup, routes: &str) -> Server {
    let tls = free_address();
    setup.var("TLS", &tls).var("NAMED", tls.replace("127.0.0.1", "localhost")).start(&format!(
        "[[site]]\nlisten = '$ADDR'\nlisten_tls = '$TLS'\nhttps_redirect = false
        tls = {{ cert = 'site.crt', key = 'site.key' }}\n[[site.route]]\n{routes}"
    ))
}
