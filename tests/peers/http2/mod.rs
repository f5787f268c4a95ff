//! HTTP/2 with third-party clients, servers and a conformance suite.

mod chromium;
mod clients;
mod conformance;
mod grpc;
mod node;
mod slow_link;

use std::process::Command;

use crate::{
    harness::{Conn, Group, Server, Setup, free_address, wait_until},
    tls::self_sign,
};

/// Returns a setup with `site.crt` and `site.key` for the name `localhost`.
fn setup_with_certificate() -> Setup {
    self_sign("ecparam -genkey -name prime256v1 -out site.key")
}

/// Starts a site on `$TLS` with TLS and on `$ADDR` without. `routes` begins with the keys of its first route.
fn start(setup: Setup, routes: &str) -> Server {
    let tls = free_address();
    setup.var("TLS", &tls).var("NAMED", tls.replace("127.0.0.1", "localhost")).start(&format!(
        "[[site]]\nlisten = '$ADDR'\nlisten_tls = '$TLS'\nhttps_redirect = false
        tls = {{ cert = 'site.crt', key = 'site.key' }}\n[[site.route]]\n{routes}"
    ))
}

/// Starts an app on the address that `command` is given, and a site with one route to it. `scheme` is `h2c` or `https`.
fn behind_proxy(scheme: &str, command: impl FnOnce(&str) -> Command) -> (Group, Server) {
    let (setup, address) = (setup_with_certificate(), free_address());
    let mut app = Group::spawn(command(&address).current_dir(setup.dir()));
    wait_until("the app to listen", || {
        assert_eq!(app.exit_status(), None, "the app exited as it started");
        Conn::try_open(&address).is_ok()
    });
    let trust = if scheme == "https" { "tls = { ca = 'site.crt', name = 'localhost' }" } else { "" };
    (app, start(setup, &format!("proxy = 'app'\n[upstream.app]\nservers = '{scheme}://{address}'\n{trust}")))
}
