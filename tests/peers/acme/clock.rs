//! Jumps of the system's clock, which libfaketime makes for the server alone.

use std::fs;

use super::{BOTH_PORTS, NAME, config, pebble::Pebble, simple};
use crate::harness::{BINARY, Server, TlsClient, wait_until};

/// Starts a server whose clock is off by `offset`, such as `+3d`.
fn start(pebble: &Pebble, offset: &str, config: &str) -> Server {
    let library = format!("LD_PRELOAD=/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH);
    let clock = "FAKETIME_TIMESTAMP_FILE=$DIR/clock";
    let program = ["env", &library, clock, "FAKETIME_NO_CACHE=1", "FAKETIME_DONT_FAKE_MONOTONIC=1", BINARY];
    pebble.setup().file("clock", offset).program(&program).start(config)
}

fn set_clock(server: &Server, offset: &str) {
    fs::rename(server.write("next", offset), server.path("clock")).unwrap();
}

/// Returns the days to the next renewal, by the true clock.
fn days_to_renewal(server: &Server) -> i64 {
    (server.certificate(NAME)["renew_at"].as_i64().unwrap() - jiff::Timestamp::now().as_second()) / 86400
}

#[test]
fn a_jump_past_the_expiry_costs_one_renewal() {
    let pebble = Pebble::start();
    let server = start(&pebble, "+0", &simple());
    let first = pebble.wait_certificate(NAME);
    // A reload makes the helper look at the clock at once.
    set_clock(&server, "+400d");
    server.reload(&simple());
    server.wait_error("set the clock");
    wait_until("the renewal", || pebble.wait_certificate(NAME) != first);
    assert!(days_to_renewal(&server) > 450);
    set_clock(&server, "+0");
    server.reload(&simple());
    wait_until("a renewal that is due in time", || (50..80).contains(&days_to_renewal(&server)));
    assert_eq!(pebble.gateway.issued(), 2);
}

#[test]
fn a_clock_that_is_past_the_window_of_every_new_certificate_starts_no_loop() {
    let pebble = Pebble::start();
    let server = start(&pebble, "+80d", &simple());
    pebble.wait_certificate(NAME);
    wait_until("the window to be followed", || days_to_renewal(&server) == 83);
    assert_eq!(pebble.gateway.issued(), 1);
}

#[test]
fn local_certificates_from_the_future_are_replaced_when_the_clock_is_corrected() {
    let pebble = Pebble::start();
    let server = start(&pebble, "+2d", &config("'a.test'", BOTH_PORTS));
    server.wait_error("got a certificate");
    let early_root = server.local_root();
    assert!(TlsClient::trusting(&early_root).certificate(&pebble.tls, "a.test").is_none());
    set_clock(&server, "+0");
    TlsClient::trusting(&early_root).wait_certificate(&pebble.tls, "a.test");
    assert_ne!(server.local_root(), early_root);
}
