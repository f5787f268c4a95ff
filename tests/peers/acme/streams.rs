//! Certificates for streams, on a machine that serves no site.

use super::{NAME, pebble::Pebble};
use crate::harness::App;

#[test]
fn a_stream_gets_its_certificate_although_the_port_of_the_challenge_passes_its_name_through() {
    for hosts in [format!("hosts = '{NAME}'"), "[[stream]]\nlisten = '$TLS'\nhosts = 'b.test'\nproxy = 1".into()] {
        let (pebble, app, other) = (Pebble::start(), App::listen(), App::listen());
        let server = pebble.setup().var("APP", app.address()).var("OTHER", other.address()).start(&format!(
            "[server]\nstate_dir = 'state'\n[acme]\ndirectory = '$DIRECTORY'\nca = 'acme.crt'
            [[stream]]\nlisten = '$ADDR'\nhosts = '{NAME}'\ntls = 'auto'\nproxy = '$APP'
            [[stream]]\nlisten = '$TLS'\nproxy = '$OTHER'\n{hosts}"
        ));
        server.wait_error("got a certificate");
        let mut client = pebble.client.connect(&server.address(), NAME);
        app.accept().send("hello");
        client.expect("hello");
        assert!(other.try_accept().is_none());
    }
}
